/** The seam for a kind of column: how it is read, summed up, and made a model's inputs. */

import { filled } from "../../arrays";
import type { Sheet } from "../sheet";

/** A column's entry in a schema. Each kind has some of the keys. */
export interface ColumnEntry {
  name: string;
  kind: string;
  mean?: number | null;
  scale?: number | null;
  marks_missing?: boolean;
  usual?: number[] | null;
  has_time?: boolean;
  date_order?: string | null;
  categories?: string[];
  codes?: string[];
  length?: number;
  tokenizer?: string;
}

export const ENTRY_KEYS =
  "name kind mean scale marks_missing usual quantiles has_time date_order categories codes " +
  "length vocabulary tokenizer";

/** A missing value is NaN among numbers, and empty among keys. */
export type Values = (number | string)[];

export abstract class Column<Value extends number | string = number | string> {
  readonly name: string;
  readonly kind: string;
  readonly differsIn: string = "";
  /** Whether it gives ids and their weights, which lie after the other columns' features. */
  readonly isEmbedded: boolean = false;

  constructor(readonly entry: ColumnEntry) {
    ({ name: this.name, kind: this.kind } = entry);
  }

  abstract parse(rows: Sheet, name: string): Value[];
  abstract blank(count: number): Value[];

  /** Each row's inputs, not yet scaled. */
  abstract encode(values: Value[], rows: Sheet): number[][];

  /** For a survey: zeros and ones, which say roughly what the site's values are like. */
  abstract votes(values: Value[]): number[];

  /** Of one length, whatever the values. None rests on fewer than five of them. */
  abstract sums(values: Value[]): number[];

  /** How a site's values are plainly unlike the others', if they are. */
  abstract difference(values: Value[]): string | undefined;

  /** Whether the model can make something of it. */
  abstract isValue(cell: string): boolean;

  areKnown(values: Value[]): boolean[] {
    return values.map((value) => value !== "" && !Number.isNaN(value));
  }
}

export abstract class KeyColumn extends Column<string> {
  parse(rows: Sheet, name: string): string[] {
    return rows.keys(name);
  }

  blank(count: number): string[] {
    return filled(count, "");
  }
}
