/** Which examples are held out of training. holding_out.py has the same rule. */

import { clip, count, filled, mapDistinct, range, ranks } from "./arrays";
import { draw, keyOf } from "./randomness";
import { LEAST_ROWS } from "./tables/options";

export const RULES = ["rows", "group", "time", "client"] as const;
type By = (typeof RULES)[number];

const MOST_BATCHES = { rows: 20, group: 20, time: 5, client: 1 };
const ASKED = {
  rows: "new rows of known clients",
  group: "new people or things",
  time: "later times",
  client: "new sites",
};

export interface Rule {
  by: By;
  column?: string;
  groups?: string[];
  times?: number[];
}

/** What a score under this rule is a score on. */
export const question = ({ by, column }: Rule): string =>
  ASKED[by] + (column ? `, by '${column}'` : "");

const asLot = (bits: bigint): number => Number(bits >> 11n) / 2 ** 53;

/** Of a group or a client. A person who is at two sites draws the same lot at both. */
export const lotOf = (seed: number, name: string): number =>
  asLot(keyOf({ seed, round: 0, clientId: name }, 1));

export function lots(rule: Rule, seed: number, clientId: string, size: number): number[] {
  if (rule.by === "client") return filled(size, lotOf(seed, clientId));
  if (rule.times) {
    const earlier = ranks(rule.times.map((time) => (Number.isNaN(time) ? -Infinity : time)));
    return earlier.map((rank) => (size - rank - 0.5) / size);
  }
  const key = keyOf({ seed, round: 0, clientId }, 0);
  const shared = mapDistinct(rule.groups ?? [], (name) => lotOf(seed, name));
  return range(size).map((at) => (rule.groups?.[at] ? shared[at] : asLot(draw(key, at))));
}

/** Numbers a client's held-out examples, so that those of two batches are independent. */
export function inBatches(by: By, drawn: number[]): number[] {
  const batches = clip(Math.floor(drawn.length / LEAST_ROWS), 1, MOST_BATCHES[by]);
  return ranks(drawn).map((rank) => Math.floor((rank * batches) / drawn.length));
}

export type Parts = Record<"train" | "test" | "choosing", boolean[]>;

/** With `guardsFew`, no sum that is sent, nor a difference of two, rests on too few rows. */
export function parts(
  by: By,
  drawn: number[],
  [cut, validation]: number[],
  ownLot: number,
  guardsFew: boolean,
): Parts {
  const least = guardsFew ? LEAST_ROWS : Number(by !== "rows");
  const isTooFew = (...sizes: number[]) => by !== "client" && Math.min(...sizes) < least;
  const below = (limit: number) => drawn.map((lot) => lot < limit);
  const tested = count(below(cut));
  const test = below(isTooFew(tested, drawn.length - tested) ? -1 : cut);
  if (validation) {
    const next = below(cut + validation * (1 - cut)).map((is, at) => is && !test[at]);
    const isKept = !isTooFew(count(next), drawn.length - count(test) - count(next));
    const choosing = next.map((is) => is && isKept);
    return { train: test.map((is, at) => !is && !choosing[at]), test, choosing };
  }
  const half = below(cut / 2).map((is, at) => is && test[at]);
  const isWhole = isTooFew(count(half), count(test) - count(half));
  const choosing = isWhole ? test.map((is) => is && ownLot < 0.5) : half;
  return { train: test.map((is) => !is), test, choosing };
}
