/** A column of free text, as a bag of hashed words. */

import crc32 from "crc-32";
import { distinct, filled, sorted } from "../../arrays";
import { LEAST_ROWS } from "../options";
import { KeyColumn } from "./column";

const BUCKETS = 2 ** 14;
const LENGTHS = [8, 16, 32, 64, 128, 256, 512];
// Chinese and Japanese have no spaces, so each of their characters is a word.
const WORD =
  /[\u3040-\u30ff\u4e00-\u9fff]|(?:(?![\u3040-\u30ff\u4e00-\u9fff])[\p{L}\p{N}_])+|[!?\u{1f300}-\u{1faff}]/gu;

function wordIds(key: string): number[] {
  const words = key.replace(/['\u2019]/g, "").match(WORD) ?? [];
  return distinct(words.map((word) => 1 + ((crc32.str(word) >>> 0) % (BUCKETS - 1))));
}

export class TextColumn extends KeyColumn {
  protected readonly length = this.entry.length ?? 0;
  override readonly isEmbedded = true;

  isValue(): boolean {
    return true;
  }

  /** The ids, and then how much each counts, both padded with zeros. */
  protected padded(ids: number[], weight: number): number[] {
    const zeros = filled(this.length - ids.length, 0);
    return [...ids, ...zeros, ...filled(ids.length, weight), ...zeros];
  }

  encode(values: string[]): number[][] {
    const rows = values.map((key) => wordIds(key).slice(0, this.length));
    return rows.map((ids) => this.padded(ids, 1 / Math.sqrt(ids.length)));
  }

  votes(): number[] {
    return [];
  }

  sums(values: string[]): number[] {
    const words = sorted(values.filter(Boolean).map((key) => wordIds(key).length)).at(-LEAST_ROWS);
    const needed =
      words === undefined ? 0 : (LENGTHS.find((one) => words <= one) ?? LENGTHS.at(-1));
    return LENGTHS.map((length) => +(length === needed));
  }

  difference(): undefined {}
}
