/** What a run asks of a site, for a person to read before anything leaves. */

import { takesImages } from "./images";
import type { Manifest } from "./manifest";
import { describeProtection } from "./policy";
import { Preprocessing, isTabular } from "./tables/preprocessing";
import type { RunTerms } from "./wire/protocol";

export interface Terms {
  takes: "table" | "images" | "arrays";
  labels: string[];
  /** Undefined while the run has no schema, and the site has given no table. */
  columns?: string[];
  classes?: string[];
  /** How many examples the site's data gives. */
  examples?: number;
  /** A sentence for each thing that leaves. */
  leaves: string[];
  protection: string;
  /** In a survey, the table's form exactly as it is sent. */
  form?: object;
}

export function termsOf(run: RunTerms, manifest?: Manifest): Terms {
  const how = run.protection?.hidden
    ? `only as part of a ${run.protection.hidden} sum`
    : "readable";
  const leaves = ["This device's name, and what this client can do."];
  if (!manifest) {
    leaves.push("The table's form: its columns' names and kinds, and the label's classes.");
    leaves.push(`Each column's counts, sums and categories' short codes, ${how}.`);
  }
  leaves.push(`In each round, ${how}: the change in the weights, the loss and the count.`);
  if (run.held_out) leaves.push(`In each evaluation, ${how}: the scores on held-out examples.`);
  const common = { leaves, protection: describeProtection(run.protection ?? {}) };
  if (!manifest) return { ...common, takes: "table", labels: run.options?.label_columns ?? [] };
  const classes = manifest.data.class_names ?? undefined;
  if (!isTabular(manifest)) {
    const takes = takesImages(manifest.data) ? "images" : "arrays";
    return { ...common, takes, labels: [], classes };
  }
  const { options, names } = Preprocessing.of(manifest);
  return { ...common, takes: "table", labels: options.label_columns, columns: names, classes };
}
