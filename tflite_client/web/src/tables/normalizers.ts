/** Mends two steps in which Tokenizers.js only comes close to the reference tokeniser. */

import { fromBase64, utf8 } from "../bytes";

const LONGEST_CLUSTER = 5;
const RARE_CHINESE =
  /[\u{20000}-\u{2a6df}\u{2a700}-\u{2b81f}\u{2b920}-\u{2ceaf}\u{2f800}-\u{2fa1f}]/gu;

export interface Step {
  config: {
    type: string;
    lowercase?: boolean;
    handle_chinese_chars?: boolean;
    precompiled_charsmap?: string;
  };
  normalizers?: Step[];
  normalize: (text: string) => string;
}

/** SentencePiece's replacements: a double-array trie over UTF-8, then the new texts. */
function characterMap(packed: string): Step["normalize"] {
  const bytes = fromBase64(packed);
  const view = new DataView(bytes.buffer);
  const unit = (node: number) => view.getUint32(4 + 4 * node, true);
  const offset = (one: number) => (one >>> 10) << ((one & 512) >> 6);

  /** That of the shortest prefix that has one. */
  function replacement(text: string): string | undefined {
    let node = offset(unit(0));
    for (const part of utf8(text)) {
      const next = unit((node ^= part));
      if (!part || (next & 0x800000ff) !== part) break;
      node ^= offset(next);
      if (next & 256) {
        const first = 4 + view.getUint32(0, true) + (unit(node) & 0x7fffffff);
        return new TextDecoder().decode(bytes.subarray(first, bytes.indexOf(0, first)));
      }
    }
    return undefined;
  }

  const clusters = new Intl.Segmenter("en");
  const replaced = ({ segment }: Intl.SegmentData) =>
    (utf8(segment).length > LONGEST_CLUSTER ? undefined : replacement(segment)) ??
    Array.from(segment, (one) => replacement(one) ?? one).join("");
  return (text) => Array.from(clusters.segment(text), replaced).join("");
}

export function mend(step: Step | null): void {
  if (!step) return;
  step.normalizers?.forEach(mend);
  const { type, lowercase, handle_chinese_chars, precompiled_charsmap } = step.config;
  if (precompiled_charsmap) step.normalize = characterMap(precompiled_charsmap);
  if (type !== "BertNormalizer") return;
  const own = step.normalize.bind(step);
  step.normalize = (text) => {
    const spaced = handle_chinese_chars ? text.replace(RARE_CHINESE, " $& ") : text;
    return own(lowercase ? spaced.replaceAll("Σ", "σ") : spaced); // Wherever it stands in a word.
  };
}
