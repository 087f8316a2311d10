/** A column of free text, as the token ids of a pretrained encoder. */

import { Tokenizer } from "@huggingface/tokenizers";
import { gunzipSync } from "fflate";
import { fromBase64, parseJson } from "../../bytes";
import { mend } from "../normalizers";
import type { Sheet } from "../sheet";
import { TextColumn } from "./text";

let loaded: { packed: string; tokenizer: Tokenizer } | undefined;

function tokenizerOf(packed: string): Tokenizer {
  if (loaded?.packed !== packed) {
    const description = parseJson<object>(gunzipSync(fromBase64(packed)));
    loaded = { packed, tokenizer: new Tokenizer({ decoder: null, ...description }, {}) };
    mend(loaded.tokenizer.normalizer);
  }
  return loaded.tokenizer;
}

export class TokensColumn extends TextColumn {
  /** As it was written, since letter case and punctuation mean something to an encoder. */
  override parse(rows: Sheet, name: string): string[] {
    const keys = rows.keys(name);
    const trimmed = (cell: string) => cell.replace(/^[ \t\r\n]+|(?<![ \t\r\n])[ \t\r\n]+$/g, "");
    return rows.cells(name).map((cell, at) => keys[at] && trimmed(cell));
  }

  override encode(values: string[]): number[][] {
    const tokenizer = tokenizerOf(this.entry.tokenizer!);
    // The tokens that mark the end stay when a text is cut.
    const [marks, sample] = ["", "a"].map((text) => tokenizer.encode(text).ids);
    const opening = sample.findIndex((id, at) => id !== marks[at]);
    const closing = marks.slice(opening);
    return values.map((text) => {
      const { ids } = tokenizer.encode(text);
      const kept = Math.min(ids.length, this.length) - closing.length;
      return this.padded([...ids.slice(0, kept), ...closing], 1);
    });
  }
}
