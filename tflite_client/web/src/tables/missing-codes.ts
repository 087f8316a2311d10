/** Finds numbers such as -9999 that seem to stand for a missing value, as missing_codes.py does. */

import { count, distinct, known, median, sorted, sum, tally, variance } from "../arrays";

const NINES = /^(9+[78]?|77+|88+|3276[78]|65535|99925)$/;
const [MOST_AT_AN_END, MANY, FEW] = [4, 10, 50];

/** A column's mean and deviation in training. */
export type Known = [number, number];

const digits = (value: number) => Math.abs(value).toFixed(3).replace(/0+$/, "").replace(".", "");
const isNines = (value: number) => Math.abs(value) >= 9 && NINES.test(digits(value));
const isRound = (value: number) => Number.isInteger(value) && /^[1-9]0*$/.test(digits(value));
/** Other round values need more evidence. */
const isTelling = (value: number) => isNines(value) || value <= -100;
const mayBeLow = (value: number) => isNines(value) || (value < 0 && isRound(value));
const mayBeHigh = (value: number) => value >= 9 && (isNines(value) || isRound(value));

function isFarBelow(value: number, rest: number[]): boolean {
  const gap = rest[0] - value;
  if (gap > (isTelling(value) ? 1 : 3) * (rest.at(-1)! - rest[0])) return true;
  const isLoneNegative = value < 0 && rest[0] >= 0 && rest.length >= MANY;
  return isLoneNegative && gap > 5 * (rest[3] - rest[0]) && gap > Math.sqrt(variance(rest)) / 4;
}

function isFarAbove(value: number, rest: number[], trained?: Known): boolean {
  const top = rest.at(-1)!;
  if (value - top <= (isNines(value) ? 1 : 3) * (top - rest[0])) return false;
  if (top <= 0 || value > 10 * top) return true;
  const centre = trained && trained[0] > 0 ? trained[0] : median(rest.filter((one) => one > 0));
  return Math.log(value / top) > 2 * Math.log(top / centre);
}

/** `rest` holds the other distinct values, in order. */
function isCode(value: number, times: number, rest: number[], trained?: Known): boolean {
  const isLong = isNines(value) && Math.abs(value) >= 999;
  if (trained) {
    const [mean, reach] = [trained[0], 3 * trained[1]];
    if (Math.abs(value - mean) <= reach) return false;
    rest = sorted(distinct([...rest, mean - reach, mean + reach]));
  }
  const least = (trained && isTelling(value)) || (isLong && value < 0) ? 1 : isLong ? 2 : 3;
  if (times < least || rest.length < (isTelling(value) ? 2 : MANY)) {
    const isAboveOne = rest.length === 1 && value > 10 * Math.abs(rest[0]);
    return times >= least && isLong && (value < 0 || isAboveOne);
  }
  const large = rest.length <= FEW ? rest.filter((one) => one * Math.sign(value) >= 9) : [];
  const isLike = (other: number) => (isNines(value) ? digits(other).endsWith("9") : isRound(other));
  // As among doses of 10, 20 and 50, or prices that all end in 9.
  if (count(large, isLike) > Math.max(large.length / 2, 1)) return false;
  return value < rest[0] ? isFarBelow(value, rest) : isFarAbove(value, rest, trained);
}

/** In order. NaN is passed over. */
export function codesAmong(column: number[], trained?: Known): number[] {
  const counts = tally(known(column));
  const values = sorted(counts.keys());
  const times = (first: number, end?: number) =>
    sum(values.slice(first, end).map((value) => counts.get(value)!));
  const size = values.length;
  let [last, low, high] = [size, 0, size];
  // A code at the top must not hide one at the bottom.
  while (last > Math.max(size - MOST_AT_AN_END, 2) && isNines(values[last - 1])) last--;
  for (let at = 0; at < Math.min(MOST_AT_AN_END, last) && mayBeLow(values[at]); at++) {
    if (isCode(values[at], times(0, at + 1), values.slice(at + 1, last), trained)) low = at + 1;
  }
  const lowest = Math.max(size - MOST_AT_AN_END, low);
  for (let at = size - 1; at >= lowest && mayBeHigh(values[at]); at--) {
    if (isCode(values[at], times(at), values.slice(low, at), trained)) high = at;
  }
  return [...values.slice(0, low), ...values.slice(high)];
}
