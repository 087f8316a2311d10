/** A column of categories: one-hot, or embedded where there are many. */

import { sha256 } from "@noble/hashes/sha2.js";
import { count, distinct, mapDistinct, range, tally } from "../../arrays";
import { utf8 } from "../../bytes";
import { quoted } from "../../format";
import { notice } from "../../progress";
import { LEAST_ROWS, valueKey } from "../options";
import { KeyColumn } from "./column";

const [MOST_ONE_HOT, FEW, SHORTEST, LONGEST] = [256, 20, 2, 6];

/** So that its text need not leave. A value has each code that this begins with. */
function codeOf(key: string): string {
  const bits = new DataView(sha256(utf8(`tff-fedavg category\0${key}`)).buffer).getUint32(0) >>> 2;
  return bits.toString(32).padStart(LONGEST, "0");
}

export function common(keys: string[]): string[] {
  const found = [...tally(keys)].filter(([key, times]) => key && times >= LEAST_ROWS);
  return found.map(([key]) => key).sort();
}

/** A column's only value would say something of each row, or name the site's one person. */
export const commonAtASite = (keys: string[]): string[] =>
  count(distinct(keys)) > 1 ? common(keys) : [];

export class CategoryColumn extends KeyColumn {
  override readonly differsIn = "categories";
  private readonly texts = (this.entry.categories ?? []).map(valueKey);
  private readonly codes = this.entry.codes ?? [];
  private readonly size = this.texts.length + this.codes.length;
  override readonly isEmbedded = this.size > MOST_ONE_HOT;

  /** From 1, or 0 for a value that is missing or unknown. */
  private place(key: string): number {
    if (!key || this.texts.includes(key)) return this.texts.indexOf(key) + 1;
    const own = codeOf(key);
    const at = this.codes.findLastIndex((code) => own.startsWith(code));
    return at < 0 ? 0 : this.texts.length + at + 1;
  }

  isValue(cell: string): boolean {
    return this.place(valueKey(cell)) > 0;
  }

  override areKnown(values: string[]): boolean[] {
    return mapDistinct(values, (key) => this.place(key) > 0);
  }

  encode(values: string[]): number[][] {
    const places = mapDistinct(values, (key) => this.place(key));
    const unknown = values.filter((key, at) => key && !places[at]);
    if (unknown.length) {
      notice(
        `Column '${this.name}': ${unknown.length} of ${values.length} rows have a category that ` +
          `the model does not know, such as ${quoted(unknown[0])}. They count as missing.`,
      );
    }
    return mapDistinct(places, (place) =>
      this.isEmbedded ? [place, +(place > 0)] : range(this.size).map((at) => +(at + 1 === place)),
    );
  }

  votes(values: string[]): number[] {
    const own = commonAtASite(values).map((key) => parseInt(codeOf(key).slice(0, SHORTEST), 32));
    return range(32 ** SHORTEST).map((code) => +own.includes(code));
  }

  /** For each code that two of the site's values share, the next digits of those. */
  sums(values: string[]): number[] {
    const own = commonAtASite(values).map(codeOf);
    return this.codes.flatMap((code) => {
      const longer = own.filter((one) => one.startsWith(code) && one !== code);
      const digits = new Set(longer.map((one) => parseInt(one[code.length], 32)));
      return range(32).map((digit) => +(digits.size > 1 && digits.has(digit)));
    });
  }

  difference(values: string[]): string | undefined {
    if (!this.size || this.size > FEW || this.areKnown(values).includes(true)) return undefined;
    const [own] = commonAtASite(values); // A lone value may be a new site's own name.
    return own && `the model knows none of its values, such as ${quoted(own)}`;
  }
}
