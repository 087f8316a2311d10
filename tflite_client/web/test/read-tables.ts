// Reads the files that the jobs on stdin name, for test_web_tables.py to compare with Python's.

import { readFileSync } from "node:fs";
import { basename } from "node:path";
import { readDataset, sourceOf } from "../src/datasets";
import { FedAvgError } from "../src/errors";
import { lots } from "../src/holding-out";
import { scoresOf } from "../src/own-scores";
import { Policy } from "../src/policy";
import { inUsersTerms } from "../src/predictions";
import { Site } from "../src/site";

const jobs = JSON.parse(readFileSync(0, "utf8"));

async function answer({
  path,
  rows,
  manifest,
  options,
  questions,
  split,
  ...job
}: (typeof jobs)[0]) {
  if (job.sums) return scoresOf(job.sums);
  if (job.outputs)
    return inUsersTerms(job.outputs, manifest, { x: Float32Array.from(job.x), y: [] });
  const source = await sourceOf(
    job.arrays ?? { table: rows ?? new File([readFileSync(path)], basename(path)) },
  );
  const site = new Site(source, "site", new Policy(job.policy));
  if (options) {
    const respondent = site.respondent(options);
    const answers = questions.map((question: never) => respondent.answer(question, false).values);
    return { form: respondent.form(), answers };
  }
  const { examples, rule } = await (split
    ? site.dataset(manifest, false, split)
    : readDataset(source, manifest, { isLabelled: false }));
  return {
    x: examples.map(({ x }) => [...x]),
    y: examples.flatMap(({ y }) => y),
    lots: lots(rule, 0, "site", examples.length),
  };
}

for (const job of jobs) {
  const found = await answer(job).catch((error) => {
    if (error instanceof FedAvgError) return error.message;
    throw error;
  });
  console.log(JSON.stringify(found));
}
