/** The coordinator's messages. docs/protocol.md specifies them. */

import { FedAvgError } from "../errors";
import type { ColumnEntry } from "../tables/columns/column";
import type { Options } from "../tables/options";
import type { Compression } from "./compression";

export const CAPABILITIES = [
  ...["bundle_1", "bundle_2", "bundle_3", "bundle_4", "compression", "secure_aggregation"],
  ...["grid", "wide_grid", "split_evaluation", "local_steps"],
];
export const SURVEY = "summed_survey";
/** In a sum of two, each can work out the other's part. */
export const LEAST_HIDDEN = 3;

export interface Protection {
  hidden?: string | null;
  epsilon?: number | null;
  delta?: number | null;
}

export interface Split extends Pick<Options, "split_by" | "group_column" | "time_column"> {
  unit: number;
  validation?: number;
}

export interface RunTerms {
  protection?: Protection;
  held_out?: number;
  split?: Split;
  options?: Partial<Options>;
  bundle?: string;
}

export interface LastCounted {
  run: string;
  round: number;
}

export interface Schedule {
  round: number;
  seed: number;
  epochs: number;
  batch_size: number | null;
  learning_rate: number;
  proximal_mu?: number;
  steps?: number;
  last_counted?: LastCounted | null;
}

export interface Final extends Schedule {
  bundle: string;
  admitted?: boolean;
}

export interface Question {
  stage: "votes" | "sums";
  classes: string[] | null;
  columns: ColumnEntry[];
  targets: ColumnEntry[];
  compared: string[];
}

/** An answer to a check-in. Its `status` says which of the keys it has. */
export interface Task extends Final, Omit<RunTerms, "bundle"> {
  status: "wait" | "done" | "describe" | "summarise" | "train" | "evaluate";
  token: string;
  retry_after?: [number, number];
  final: Final;
  max_examples: number;
  compression: Compression;
  secure: object | null;
  encrypted?: object | null;
  own_model: Final;
  sums: [string, number][];
  bounds?: [string, number][];
  question: Question;
}

export const TASK_KEYS =
  "status token round seconds_left bundle epochs batch_size learning_rate proximal_mu seed " +
  "max_examples compression secure last_counted held_out sums bounds own_model options question " +
  "protection admitted split steps retry_after final";

/** An object's `required` lists the keys that must not be ignored. Any other may be. */
export function checked<T extends object | null | undefined>(message: T, known: string): T {
  const { required } = (message ?? {}) as { required?: string[] };
  const unknown = [required ?? []].flat().filter((key) => !known.split(" ").includes(key));
  if (unknown.length) {
    const keys = unknown.map((key) => `'${key}'`).join(", ");
    throw new FedAvgError(
      `The server requires ${keys}, which this client does not know. Upgrade the client.`,
    );
  }
  return message;
}
