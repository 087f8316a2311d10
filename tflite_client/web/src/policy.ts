/** A site's own rules for what may leave it. They hold whatever the server asks. */

import { FedAvgError, UnfitError } from "./errors";
import { general, plural } from "./format";
import { LEAST_ROWS, namedAmong } from "./tables/options";
import type { Protection } from "./wire/protocol";

/** A plain update from fewer rows comes close to being those rows. */
export const SMALL_TABLE = 2 * LEAST_ROWS;
const LARGEST_DELTA = 1e-3;

/** The keys of a policy file. docs/sites.md explains them. */
export interface PolicyKeys {
  columns?: string[];
  label_columns?: string[];
  share_values?: string[];
  min_rows?: number;
  max_epsilon?: number;
  require_hidden_updates?: boolean;
}

const isList = (value: unknown) =>
  Array.isArray(value) && value.every((one) => typeof one === "string");
const isPositive = (value: unknown) => Number.isFinite(value) && Number(value) > 0;
const WANTED: Record<string, [string, (value: unknown) => boolean]> = {
  columns: ["a list of names", isList],
  label_columns: ["a list of names", isList],
  share_values: ["a list of names", isList],
  min_rows: ["a whole number from 1", (value) => Number.isInteger(value) && isPositive(value)],
  max_epsilon: ["a number above 0", isPositive],
  require_hidden_updates: ["true or false", (value) => typeof value === "boolean"],
};

export function describeProtection({ hidden, epsilon, delta }: Protection): string {
  const way = hidden === "masked" ? "secure aggregation" : "homomorphic encryption";
  const seen = hidden ? `${way}, so the server reads only the sum` : "the server reads each update";
  if (typeof epsilon !== "number") return `${seen}; no differential privacy`;
  const spent = `epsilon ${general(epsilon, 3)} at delta ${general(delta ?? 0)}`;
  return `${seen}; differential privacy, ${spent}`;
}

export class Policy {
  constructor(readonly keys: PolicyKeys = {}) {
    for (const [key, value] of Object.entries(keys)) {
      if (!Object.hasOwn(WANTED, key)) {
        const known = Object.keys(WANTED).join(", ");
        throw new FedAvgError(`The policy has the key '${key}', which is none of ${known}.`);
      }
      const [wanted, isSound] = WANTED[key];
      if (value !== undefined && !isSound(value)) {
        throw new FedAvgError(`The policy's \`${key}\` must be ${wanted}.`);
      }
    }
  }

  refusal(problem: string): UnfitError {
    return new UnfitError(`This site's policy ${problem}, so nothing was sent.`, "policy");
  }

  get listsColumns(): boolean {
    return Boolean(this.keys.columns ?? this.keys.label_columns);
  }

  forbiddenAmong(names: string[]): string[] {
    const allowed = new Set(this.keys.columns ? namedAmong(names, this.keys.columns) : names);
    return names.filter((name) => !allowed.has(name));
  }

  listsLabel(name: string): boolean {
    return namedAmong([name], this.keys.label_columns ?? this.keys.columns ?? []).length > 0;
  }

  checkLabels(names: string[]): void {
    const name = names.find((one) => this.listsColumns && !this.listsLabel(one));
    if (name) throw this.refusal(`does not have '${name}' among its \`label_columns\``);
  }

  checkProtection({ hidden, epsilon, delta }: Protection): void {
    if (this.keys.require_hidden_updates && !hidden) {
      throw this.refusal("requires hidden updates, and the server does not use secure aggregation");
    }
    const most = this.keys.max_epsilon;
    if (most === undefined) return;
    const has = `has \`max_epsilon\` ${general(most)}`;
    if (typeof epsilon !== "number") {
      throw this.refusal(`${has}, and this has no differential privacy`);
    }
    if (!(epsilon <= most && (delta ?? 0) <= LARGEST_DELTA)) {
      throw this.refusal(
        `${has}, at a delta of ${LARGEST_DELTA} or less, and the run would spend ` +
          `${general(epsilon, 4)} at ${general(delta ?? 0)}`,
      );
    }
  }

  needsHiding(rows: number, isTable: boolean): boolean {
    const isSmall = isTable && this.keys.min_rows === undefined && rows < SMALL_TABLE;
    return Boolean(this.keys.require_hidden_updates) || isSmall;
  }

  checkRows(rows: number, isTable: boolean, protection: Protection): void {
    if (rows < (this.keys.min_rows ?? 0)) {
      throw this.refusal(`has \`min_rows\` ${this.keys.min_rows}, and there are ${rows}`);
    }
    if (this.needsHiding(rows, isTable) && !protection.hidden) {
      throw new UnfitError(
        `This table has ${plural(rows, "row")}. An update from fewer than ${SMALL_TABLE} can ` +
          "give them away, so nothing was sent. Join a run with --secure_aggregation, or accept " +
          "that with `min_rows` in a --policy.",
        "few_rows",
      );
    }
  }
}
