/** A device's work on one assignment: training, or evaluation. */

import { among, distinct } from "./arrays";
import type { Answer } from "./connection";
import type { Dataset } from "./datasets";
import { FedAvgError, LeftOutError } from "./errors";
import type { Example } from "./examples";
import { whole } from "./format";
import { type Parts, inBatches, lotOf, lots, parts } from "./holding-out";
import { describe, scoresOf } from "./own-scores";
import { tell } from "./progress";
import { noiseKey } from "./randomness";
import { KeptState } from "./store";
import type { Trainer } from "./trainer";
import { type Sums, added, bounded, inOrder, spread } from "./wire/metric-reports";
import { type Final, type Task, checked } from "./wire/protocol";
import type { Sender } from "./wire/sending";

const FINAL_KEYS = "bundle round epochs batch_size learning_rate seed last_counted admitted";

export function floatsIn({ body }: Answer, count: number): Float32Array {
  if (body.length !== 4 * count) {
    const [found, wanted] = [body.length, 4 * count].map(whole);
    throw new FedAvgError(`The server sent ${found} bytes of weights, not ${wanted}.`);
  }
  return new Float32Array(body.buffer);
}

/** Adds the device's local layers and fine-tuning to the shared weights that `trainer` holds. */
export async function personalise(trainer: Trainer, final: Final, own: Example[], id: string) {
  const last = checked(checked(final, FINAL_KEYS).last_counted, "run round");
  await trainer.begin({ kept: last ? await new KeptState(id, last).load() : undefined });
  if (final.epochs) await trainer.clientUpdate(own, final, id);
}

export class Round {
  private readonly lots: number[];
  private readonly parts: Parts;
  private readonly training: Example[];

  /** With `guardsFew`, nothing may rest on fewer than five examples. */
  constructor(
    private readonly task: Task,
    private readonly sender: Sender,
    private readonly trainer: Trainer,
    private readonly data: Dataset,
    private readonly clientId: string,
    guardsFew: boolean,
  ) {
    const shares = [task.held_out ?? 0, task.split?.validation ?? 0];
    this.lots = lots(data.rule, task.seed, clientId, data.examples.length);
    this.parts = parts(data.rule.by, this.lots, shares, lotOf(task.seed, clientId), guardsFew);
    this.training = task.held_out ? among(data.examples, this.parts.train) : data.examples;
  }

  /** Puts the round's weights into the model. Returns them, and the algorithm's own broadcast. */
  private async receive(): Promise<Float32Array[]> {
    const { numWeights, manifest } = this.trainer;
    const size = numWeights + (manifest.exchange?.broadcast ?? 0);
    const values = floatsIn(await this.sender.call("GET", "weights"), size);
    await this.trainer.setWeights(values.subarray(0, numWeights));
    return [values.subarray(0, numWeights), values.subarray(numWeights)];
  }

  private async giveUp(reason: string): Promise<never> {
    await this.sender.withdraw("diverged");
    throw new LeftOutError(reason);
  }

  async train(): Promise<void> {
    const { task, trainer, training, clientId } = this;
    const [weights, broadcast] = await this.receive();
    const last = trainer.manifest.exchange && checked(task.last_counted, "run round");
    const state = last ? new KeptState(clientId, last) : undefined;
    const exchange = { broadcast, kept: await state?.load() };
    const loss = await trainer.clientUpdate(training, task, clientId, exchange);
    let upload: Float32Array = new Float32Array();
    if (state) {
      const finished = await trainer.finish(task, training.length);
      await state.save(task.round, finished.kept); // First, since the report's answer may be lost.
      upload = finished.upload;
    }
    const delta = await trainer.changeSince(weights);
    if (![delta, upload, [loss]].every((values) => values.every(Number.isFinite))) {
      await this.giveUp("its training diverged");
    }
    const key = noiseKey({ seed: task.seed, round: task.round, clientId });
    await this.sender.update({ delta, examples: training.length, loss, key }, upload);
  }

  async evaluate(): Promise<void> {
    const { task, trainer, data } = this;
    await this.receive();
    await personalise(trainer, task.own_model, this.training, this.clientId);
    const tested = among(data.examples, this.parts.test);
    const numbers = inBatches(data.rule.by, among(this.lots, this.parts.test));
    const each: Sums[] = [];
    for (const batch of distinct(numbers)) {
      each.push(await trainer.metricSums(tested.filter((_, at) => numbers[at] === batch)));
    }
    const sums = added(each);
    tell("scores", `Round ${task.round}: ${describe(scoresOf(sums), data.rule)}.`, task.round);
    let values: number[], shown: object;
    if (task.bounds) {
      values = bounded(sums, task.bounds);
      shown = { bounds: task.bounds, values };
    } else {
      const choosing = await trainer.metricSums(among(data.examples, this.parts.choosing));
      const products = spread(each, task.split!.unit, data.rule.by);
      values = [...inOrder(sums, task.sums), ...inOrder(choosing, task.sums), ...products];
      shown = { test: sums, choosing, split_by: data.rule.by, spread: products };
    }
    if (!values.every((value) => Math.abs(value) < this.sender.largestSum)) {
      await this.giveUp("the model's loss is not finite on its examples");
    }
    const content = { round: task.round, ...shown };
    await this.sender.sums(values, { kind: "evaluation", content });
  }
}
