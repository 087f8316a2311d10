/** The seam for a device's side of each way of summing. As it stands, a report goes in the clear. */

import { joined } from "../bytes";
import type { Answer, Entry, Request } from "../connection";
import { compressed } from "./compression";
import type { Update } from "./grid";
import { type Task, checked } from "./protocol";

/** Makes one of an assignment's requests. */
export type Call = (method: string, path: string, request?: Request) => Promise<Answer>;

export class Sender {
  readonly largestSum: number = 1e38;

  constructor(
    readonly call: Call,
    protected readonly task: Task,
  ) {}

  /** `upload` is the algorithm's own. */
  async update({ delta, examples, loss, key }: Update, upload: Float32Array): Promise<void> {
    const settings = checked(this.task.compression, "bits subsampling rotation");
    await this.call("GET", "report"); // Saves the upload if the round has closed.
    const content = { round: this.task.round, examples, loss, weights: delta.length };
    await this.call("PUT", "report", {
      body: joined(compressed(delta, settings, key), upload),
      headers: { "X-Examples": String(examples), "X-Loss": String(loss) },
      entry: { kind: "update", content },
    });
  }

  /** Of an evaluation, or of a survey. */
  async sums(values: number[], entry: Entry): Promise<void> {
    await this.call("PUT", "report", { body: joined(Float64Array.from(values)), entry });
  }

  /** Its place goes to another device. */
  async withdraw(cause: string, isLastWord = false): Promise<void> {
    const entry = { kind: "withdrawal", content: { cause } };
    await this.call("DELETE", "report", { headers: { "X-Cause": cause }, entry, isLastWord });
  }
}
