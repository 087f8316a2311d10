/** ClientUpdate(k, w) on a device. It takes the same steps as the simulator. */

import { count, sizeOf, sum } from "./arrays";
import { FedAvgError } from "./errors";
import { type Example, PADDING } from "./examples";
import type { Manifest } from "./manifest";
import type { LiteModel } from "./model";
import { type Place, batchOrder, noiseKey } from "./randomness";
import { type Sums, added, rowsOf } from "./wire/metric-reports";
import type { Schedule } from "./wire/protocol";

/** For a bundle with an `exchange`. Each defaults to zeros, which for `kept` is a first round. */
export interface State {
  broadcast?: Float32Array;
  kept?: Float32Array;
}

function* batches(examples: Example[], size: number, schedule: Schedule, place: Place) {
  const perEpoch = Math.ceil(examples.length / size);
  const steps = perEpoch && (schedule.steps || schedule.epochs * perEpoch);
  let order: number[] = [];
  for (let step = 0; step < steps; step++) {
    const first = (step % perEpoch) * size;
    if (!first) order = batchOrder(place, step / perEpoch, examples.length);
    yield order.slice(first, first + size).map((at) => examples[at]);
  }
}

export class Trainer {
  readonly manifest: Manifest;
  readonly numWeights: number;

  constructor(readonly model: LiteModel) {
    this.manifest = model.manifest;
    this.numWeights = sum(this.manifest.tensors.map(({ shape }) => sizeOf(shape)));
  }

  async getWeights(): Promise<Float32Array> {
    return (await this.model.call("get_weights")).weights;
  }

  async setWeights(weights: Float32Array): Promise<void> {
    await this.model.call("set_weights", { weights });
  }

  /** Takes up a round's state, and puts the kept local layers into the model. */
  async begin({ broadcast, kept }: State): Promise<void> {
    if (this.manifest.format_version === 1) return;
    await this.model.call("begin", { broadcast: broadcast ?? [], kept: kept ?? [] });
  }

  /** What may be sent: local layers count as unchanged. */
  async changeSince(start: Float32Array): Promise<Float32Array> {
    const change = (await this.getWeights()).map((weight, at) => weight - start[at]);
    let first = 0;
    for (const { shape, local } of this.manifest.tensors) {
      if (local) change.fill(0, first, first + sizeOf(shape));
      first += sizeOf(shape);
    }
    return change;
  }

  /** From the present weights. Returns the mean loss, each batch's measured before its step. */
  async clientUpdate(examples: Example[], schedule: Schedule, clientId: string, state: State = {}) {
    const { model, manifest } = this;
    const size = Math.min(schedule.batch_size ?? Infinity, Math.max(examples.length, 1));
    if (size > manifest.batch_size && manifest.has_batch_statistics) {
      throw new FedAvgError(
        `Batch normalisation needs a batch of ${size} at once, but this bundle takes ` +
          `${manifest.batch_size}. Export it with a --batch_size of at least ${size}.`,
      );
    }
    const place = { seed: schedule.seed, round: schedule.round, clientId };
    const mu = Math.fround(schedule.proximal_mu ?? 0);
    const anchor = mu ? await this.getWeights() : undefined;
    await model.call("set_noise", { noise: [noiseKey(place), 0] });
    await this.begin(state);
    const learning_rate = [schedule.learning_rate];
    let [total, seen] = [0, 0];
    for (const batch of batches(examples, size, schedule, place)) {
      if (!anchor && batch.length <= manifest.batch_size) {
        for await (const chunk of model.chunks(batch)) {
          total += batch.length * (await model.call("train", { ...chunk, learning_rate })).loss[0];
        }
      } else {
        const { gradient, loss } = await this.gradient(batch);
        const change = anchor && (await this.changeSince(anchor));
        change?.forEach((one, at) => (gradient[at] += Math.fround(mu * one)));
        await model.call("apply_gradient", { gradient, learning_rate });
        total += batch.length * loss;
      }
      seen += batch.length;
    }
    return total / Math.max(seen, 1);
  }

  /** After `clientUpdate` on a bundle with an `exchange`: what to `upload`, and what is `kept`. */
  finish(schedule: Schedule, examples: number): Promise<Record<string, Float32Array>> {
    const inputs = { learning_rate: [schedule.learning_rate], examples: [examples] };
    return this.model.call("finish", inputs);
  }

  private async countLabels(batch: Example[]): Promise<number> {
    if (this.manifest.format_version === 1) {
      return sum(batch.map(({ y }) => count(y, (label) => label !== PADDING)));
    }
    let labels = 0;
    for await (const chunk of this.model.chunks(batch)) {
      labels += (await this.model.call("count", chunk)).count[0];
    }
    return labels;
  }

  private async gradient(batch: Example[]): Promise<{ gradient: Float32Array; loss: number }> {
    const totals = [batch.length, await this.countLabels(batch)];
    const gradient = new Float32Array(this.numWeights);
    let [loss, first] = [0, 0];
    for await (const chunk of this.model.chunks(batch)) {
      const outputs = await this.model.call("gradient", { ...chunk, totals, first_row: [first] });
      outputs.gradient.forEach((one, at) => (gradient[at] += one));
      loss += outputs.loss[0];
      first += this.manifest.batch_size;
    }
    return { gradient, loss };
  }

  /** The sums `loss` and `count`, and the task's own, with the present weights. */
  async metricSums(examples: Example[]): Promise<Sums> {
    let sums: Sums = {};
    for await (const chunk of this.model.chunks(examples)) {
      const outputs = Object.entries(await this.model.call("evaluate", chunk));
      sums = added([sums, Object.fromEntries(outputs.map(([name, one]) => [name, [...one]]))]);
    }
    return sums;
  }

  /** Each example's outputs, flattened. */
  async infer(examples: Example[]): Promise<number[][]> {
    const rows: number[][] = [];
    for await (const chunk of this.model.chunks(examples)) {
      const { logits } = await this.model.call("infer", chunk);
      for (const row of rowsOf([...logits], this.manifest.batch_size)) rows.push(row);
    }
    return rows.slice(0, examples.length);
  }
}
