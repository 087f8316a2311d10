/** A client's randomness, as a function of (seed, round, client). docs/bundle.md specifies it. */

import { range } from "./arrays";
import { utf8 } from "./bytes";

const wrapped = (value: bigint): bigint => BigInt.asUintN(64, value);
const NOISE_STREAM = wrapped(-1n);
const UPLOAD_STEP = 2 ** 31 - 2;

export interface Place {
  seed: number;
  round: number;
  clientId: string;
}

function fnv1a(text: string): bigint {
  const step = (value: bigint, byte: number) => wrapped((value ^ BigInt(byte)) * 0x100000001b3n);
  return utf8(text).reduce(step, 0xcbf29ce484222325n);
}

/** An output of SplitMix64. */
export function draw(state: bigint, index: number): bigint {
  let z = wrapped(state + BigInt(index + 1) * 0x9e3779b97f4a7c15n);
  z = wrapped((z ^ (z >> 30n)) * 0xbf58476d1ce4e5b9n);
  z = wrapped((z ^ (z >> 27n)) * 0x94d049bb133111ebn);
  return z ^ (z >> 31n);
}

export function keyOf({ seed, round, clientId }: Place, epoch: number | bigint): bigint {
  const parts = [seed, round, fnv1a(clientId), epoch].map(BigInt);
  return parts.reduce((key, part) => draw(key ^ part, 0), 0n);
}

export function batchOrder(place: Place, epoch: number, size: number): number[] {
  const key = keyOf(place, epoch);
  const draws = range(size).map((index) => draw(key, index));
  return range(size).sort((a, b) => (draws[a] < draws[b] ? -1 : 1));
}

export const noiseKey = (place: Place): number => Number(keyOf(place, NOISE_STREAM) >> 33n);

function mix(value: number): number {
  value = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  value = Math.imul(value ^ (value >>> 13), 0xc2b2ae35);
  return value ^ (value >>> 16);
}

/** For each index, a float32 between 0 and 1. */
export function uploadNoise(key: number, stream: number): (index: number) => number {
  const step = (state: number, part: number) => mix(state ^ Math.imul(part + 1, 0x9e3779b9));
  const state = [UPLOAD_STEP, stream, 0].reduce(step, mix(key));
  return (index) => ((step(state, index) >>> 9) + 0.5) / 2 ** 23;
}
