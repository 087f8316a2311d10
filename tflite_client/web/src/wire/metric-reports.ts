/** Evaluation on a device: its metric sums as they are sent. */

import { clip, filled, mean, range, sum } from "../arrays";
import { RULES } from "../holding-out";

export type Sums = Record<string, number[]>;

export const LIMBS = 6;
export const LARGEST = 2 ** 60;
const UNIT_POWERS = [0, 0, 2, 0, 1, 2, 1, 2];

export function added(parts: Sums[]): Sums {
  const total: Sums = {};
  for (const [name, values] of parts.flatMap((part) => Object.entries(part))) {
    total[name] = values.map((value, at) => value + (total[name]?.[at] ?? 0));
  }
  return total;
}

export const inOrder = (sums: Sums, sizes: [string, number][]): number[] =>
  sizes.flatMap(([name, size]) => sums[name] ?? filled(size, 0));

export const rowsOf = (values: number[], count: number): number[][] =>
  range(count).map((row) =>
    values.slice((row * values.length) / count, ((row + 1) * values.length) / count),
  );

function statistics(sums: Sums, unit: number): number[] {
  const plain = ["count", "loss", "correct"].map((n) => (sums[n]?.length === 1 ? sums[n][0] : 0));
  const errors = sums.errors?.length % 4 === 0 ? rowsOf(sums.errors, 4).map(mean) : filled(4, 0);
  return [1, ...plain, ...errors].map((value, at) => value / unit ** UNIT_POWERS[at]);
}

/** For intervals: the products of each batch's statistics, added up. Then the rule used. */
export function spread(batches: Sums[], unit: number, by: string): number[] {
  const each = batches.map((batch) => statistics(batch, unit));
  const products = range(64).map((at) => sum(each.map((one) => one[at >> 3] * one[at % 8])));
  const fits = products.every((product) => Math.abs(product) < LARGEST);
  const rule = RULES.map((one) => Number(one === by && batches.length > 0));
  return [...(fits ? products : filled(64, 0)), ...rule];
}

/** Under DP: each mean as a share of its bound, less 1/2; then 1/2, which counts the client. */
export function bounded(sums: Sums, bounds: [string, number][]): number[] {
  const count = sums.count?.[0];
  if (!count) return filled(bounds.length + 1, 0);
  const shares = bounds.map(([name, top]) => sums[name][0] / count / top);
  return [...shares, 1].map((share) => (Number.isNaN(share) ? 1 : clip(share, 0, 1)) - 0.5);
}

/** For a secure sum: signed digits of 15 bits, down to 2⁻³⁰, then a 1 that counts the client. */
export function toLimbs(values: number[]): Uint32Array {
  const digits = range(LIMBS).flatMap((k) =>
    values.map((v) => Math.sign(v) * (Math.floor(Math.abs(v) * 2 ** (30 - 15 * k)) % 2 ** 15)),
  );
  return Uint32Array.from([...digits, 1]);
}
