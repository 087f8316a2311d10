/** The few operations on lists of numbers that NumPy gives the Python client. */

type Numbers = Iterable<number>;

export const range = (count: number): number[] => Array.from({ length: count }, (_, at) => at);
export const filled = <T>(count: number, value: T): T[] => new Array<T>(count).fill(value);
export const distinct = <T>(values: Iterable<T>): T[] => [...new Set(values)];
export const sorted = (values: Numbers): number[] => [...values].sort((a, b) => a - b);
export const known = (values: number[]): number[] => values.filter((one) => !Number.isNaN(one));
export const among = <T>(values: T[], chosen: boolean[]): T[] => values.filter((_, i) => chosen[i]);
export const sizeOf = (shape: number[]): number => shape.reduce((a, b) => a * b, 1);
export const clip = (value: number, low: number, high: number): number =>
  Math.min(Math.max(value, low), high);
export const modulo = (value: number, by: number): number => value - Math.floor(value / by) * by;

export function sum(values: Numbers): number {
  let total = 0;
  for (const value of values) total += value;
  return total;
}

/** Math.max takes its values on the stack, which a long column overflows. */
export function max(values: Numbers): number {
  let most = -Infinity;
  for (const value of values) most = Math.max(most, value);
  return most;
}

export const count = <T>(values: T[], test: (value: T, at: number) => unknown = Boolean): number =>
  values.filter(test).length;
export const mean = (values: number[]): number => sum(values) / values.length;

export function variance(values: number[]): number {
  const centre = mean(values);
  return mean(values.map((one) => (one - centre) ** 2));
}

export function median(values: number[]): number {
  const ordered = sorted(values);
  return (ordered[(values.length - 1) >> 1] + ordered[values.length >> 1]) / 2;
}

/** How often each value occurs, in order of first appearance. */
export function tally<T>(values: Iterable<T>): Map<T, number> {
  const counts = new Map<T, number>();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return counts;
}

/** `values.map`, which looks at each distinct value once. */
export function mapDistinct<T, U>(values: T[], convert: (value: T) => U): U[] {
  const results = new Map(distinct(values).map((value) => [value, convert(value)]));
  return values.map((value) => results.get(value)!);
}

/** For each value, how many are lower. */
export function ranks(values: number[]): number[] {
  const firsts = new Map<number, number>();
  sorted(values).forEach((value, at) => firsts.has(value) || firsts.set(value, at));
  return values.map((value) => firsts.get(value)!);
}

/** The first of the items whose keys, compared in order, are the largest. */
export function best<T>(items: T[], keys: (item: T) => (number | string)[]): T | undefined {
  return items.toSorted((a, b) => {
    const [first, second] = [keys(a), keys(b)];
    const at = first.findIndex((key, place) => key !== second[place]);
    return at < 0 ? 0 : first[at] > second[at] ? -1 : 1;
  })[0];
}
