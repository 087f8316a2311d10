/** A table that has no schema yet, with each column read as its own kind. */

import { FedAvgError } from "../errors";
import { type Values, columnOf, isKind } from "./columns";
import { findGroup } from "./groups";
import { kindsOf, statedKinds } from "./kinds";
import { areClasses, spellings, targetsOf } from "./labels";
import { isSumOfTheRest } from "./margins";
import { USUAL_MARKS } from "./numbers";
import { headerKey } from "./options";
import type { Sheet } from "./sheet";
import { otherColumns, seeksGroups, stated } from "./splitting";
import { type Numeric, refuseCodes } from "./value-checks";

export class Parsed {
  readonly kinds: Map<string, string>;
  readonly values = new Map<string, Values>();
  /** Each row's. */
  readonly classes?: string[];
  readonly targets?: number[][];
  readonly group?: string;

  constructor(private readonly rows: Sheet) {
    this.kinds = kindsOf(rows);
    for (const [name, kind] of this.kinds) {
      if (isKind(kind)) this.values.set(name, columnOf({ name, kind }).parse(rows, name));
    }
    const { targets } = rows.options;
    if (targets !== "inputs" && areClasses(rows)) this.classes = spellings(rows);
    else if (targets !== "inputs") this.targets = targetsOf(rows);
    rows.reader.checkDecimalMark();
    this.group = this.findGroup();
    if (this.group) {
      this.kinds.set(this.group, "group");
      this.values.delete(this.group);
    }
    // Where labels are classes, a row of totals shows by lacking one.
    const hasNumbers = this.targets && (targets === "numbers" || targets === "any");
    if (hasNumbers && isSumOfTheRest(this.numbers.map(({ values }) => values))) {
      const problem = "the last row is the total of the others. Remove it";
      throw new FedAvgError(`${rows.table.path}: ${problem}.`);
    }
    refuseCodes(rows, this.numbers);
  }

  get labels(): Values[] {
    return this.classes ? [this.classes] : (this.targets ?? []);
  }

  /** The numeric features and targets. */
  private get numbers(): Numeric[] {
    const features = [...this.values].filter(([name]) => this.kinds.get(name) === "number");
    const names = this.rows.options.label_columns;
    return [
      ...features.map(([name, values]) => ({ name, values: values as number[] })),
      ...(this.targets ?? []).map((values, at) => ({ name: names[at], values })),
    ];
  }

  /** A column that a flag names as a feature stays one, and so does the only feature. */
  private findGroup(): string | undefined {
    const { rows } = this;
    if (rows.options.group_column || !seeksGroups(rows.options))
      return stated(rows, "group_column");
    const named = statedKinds(rows);
    const ofKind = (...kinds: string[]) =>
      otherColumns(rows).filter((name) => kinds.includes(this.kinds.get(name)!));
    const isFree = (name: string) => this.values.size > 1 && !named.has(headerKey(name));
    const free = ofKind("number", "category").filter(isFree);
    return findGroup(rows, ofKind("identifier", "ignored"), this.values, free, this.labels);
  }

  /** The decimal mark, and a separator that goes against it. */
  spelling(): { decimal_mark?: string; separator?: string } {
    const [{ marks }, { delimiter }] = [this.rows.reader, this.rows.table];
    if (!marks.length) {
      const isWhole = this.numbers.every(({ values }) => !values.some((value) => value % 1));
      return isWhole ? { decimal_mark: "none" } : {};
    }
    const isUnusual = (USUAL_MARKS[delimiter] ?? marks[0]) !== marks[0];
    if (marks.length > 1) return {};
    return { decimal_mark: marks[0], ...(isUnusual && { separator: delimiter }) };
  }
}
