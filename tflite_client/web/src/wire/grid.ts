/** A report as integers that add up while hidden, rounded without bias. */

import { clip, sum } from "../arrays";
import { type Bytes, joined, packed } from "../bytes";
import { uploadNoise } from "../randomness";
import { ROUNDING, rotated } from "./compression";
import { LARGEST, LIMBS, toLimbs } from "./metric-reports";

const TRAILER = 4 * LIMBS + 1;
export const GRID_KEYS = "scale low high offset width clip rotation_key measures base";

export interface Grid {
  scale: number;
  low: number;
  high: number;
  offset: number;
  width: number;
  clip: number | null;
  rotation_key: number | null;
  measures: boolean;
  base?: number;
}

export interface Update {
  delta: Float32Array;
  examples: number;
  loss: number;
  /** The client's noise key for the round. */
  key: number;
}

const squares = (values: Float64Array): number => sum(values.map((value) => value * value));

export function onGrid(grid: Grid, update: Update): Uint32Array {
  const { delta, key } = update;
  let { examples, loss } = update;
  let values = Float64Array.from(
    grid.rotation_key === null ? delta : rotated(delta, grid.rotation_key),
  );
  let factor = examples;
  if (grid.clip) {
    factor = grid.clip / Math.max(Math.sqrt(squares(values)), grid.clip);
    [examples, loss] = [1, 0];
  }
  values = values.map((value) => value * factor);
  const digits = new Uint32Array(values.length * (grid.base ? 2 : 1) + TRAILER);
  const noise = uploadNoise(key, ROUNDING);
  let cut = 0;
  values.forEach((value, i) => {
    const exact = value * grid.scale + grid.offset;
    if (!grid.clip && (exact < grid.low || exact > grid.high)) cut++;
    const whole = clip(Math.floor(exact + noise(i)), grid.low, grid.high);
    const quotient = Math.floor(whole / (grid.base || 1));
    digits[i] = quotient;
    if (grid.base) digits[values.length + i] = whole - quotient * grid.base;
  });
  const sums = [examples, examples * loss, cut, grid.measures ? squares(values) : 0];
  const limbs = toLimbs(sums.map((one) => clip(one, -LARGEST / 2, LARGEST / 2)));
  digits.set(limbs, digits.length - TRAILER);
  return digits;
}

export function packedFor(grid: Grid | undefined, masked: Uint32Array): Bytes {
  if (!grid || grid.width === 32) return joined(masked);
  return joined(packed(masked.subarray(0, -TRAILER), grid.width), masked.subarray(-TRAILER));
}
