/** An update as the bytes that are uploaded, after Konečný et al. (2016). */

import { type Bytes, joined, packed } from "../bytes";
import { uploadNoise } from "../randomness";

const BLOCK = 1024;
export const [SIGNS, CHOICES, ROUNDING] = [0, 1, 2];
const single = Math.fround;

export interface Compression {
  bits: number | null;
  subsampling: number;
  rotation: boolean;
}

/** Padded to whole blocks. */
export function rotated(delta: Float32Array, key: number): Float32Array {
  const values = new Float32Array(Math.ceil(delta.length / BLOCK) * BLOCK);
  const noise = uploadNoise(key, SIGNS);
  delta.forEach((value, i) => (values[i] = noise(i) < 0.5 ? -value : value));
  for (let half = 1; half < BLOCK; half *= 2) {
    for (let i = 0; i < values.length; i++) {
      if (i & half) continue;
      const [first, second] = [values[i], values[i + half]];
      values[i] = first + second;
      values[i + half] = first - second;
    }
  }
  return values.map((value) => value / 32);
}

function subsampled(values: Float32Array, step: number, key: number): Float32Array {
  const noise = uploadNoise(key, CHOICES);
  const kept = new Float32Array(Math.ceil(values.length / step));
  return kept.map((_, i) => values[i * step + Math.floor(single(noise(i) * step))] ?? 0);
}

function quantised(values: Float32Array, bits: number, key: number): Bytes {
  const [top, noise] = [2 ** bits - 1, uploadNoise(key, ROUNDING)];
  const ranges = new Float32Array(2 * Math.ceil(values.length / BLOCK));
  const codes = new Uint8Array(values.length);
  for (let first = 0; first < values.length; first += BLOCK) {
    const block = values.subarray(first, first + BLOCK);
    const [low, high] = [Math.min(...block), Math.max(...block)];
    const span = high > low ? single(high - low) : 1;
    ranges.set([low, high], (2 * first) / BLOCK);
    block.forEach((value, i) => {
      const exact = single(single(single(value - low) / span) * top);
      codes[first + i] = Math.min(single(exact + noise(first + i)), top);
    });
  }
  return joined(ranges, packed(codes, bits));
}

/** `key` is the client's noise key for the round, which the server knows too. */
export function compressed(delta: Float32Array, settings: Compression, key: number): Bytes {
  let values = settings.rotation ? rotated(delta, key) : delta;
  if (settings.subsampling > 1) values = subsampled(values, settings.subsampling, key);
  return settings.bits ? quantised(values, settings.bits, key) : joined(values);
}
