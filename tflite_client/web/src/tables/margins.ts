/** Rows that are not data: units under the header, and totals or a note at the foot. */

import { count, max, range, sum } from "../arrays";
import type { Column } from "./columns";
import { isNoNumber, looksNumeric } from "./numbers";
import { valueKey, words } from "./options";
import type { Sheet } from "./sheet";

export const TOTAL = /^(grand |sub-?)?(totals?|sum|summe|gesamt|average|mean):?$/;
const BRACKETED = /^[([].*[)\]]$/;
const MOST_AT_THE_FOOT = 5;

/** Whether each column's last number is the sum of those above it, or is absent. */
export function isSumOfTheRest(columns: number[][]): boolean {
  const ends = columns
    .filter((values) => values.at(-1))
    .map((values) => ({ last: values.at(-1)!, rest: values.slice(0, -1).map((one) => one || 0) }));
  return (
    ends.some(({ last, rest }) => rest.length > 2 && Math.abs(last) > max(rest.map(Math.abs))) &&
    ends.every(({ last, rest }) => Math.abs(sum(rest) - last) <= 1e-8 + 1e-3 * Math.abs(last))
  );
}

interface Filled {
  name: string;
  cell: string;
  column?: Column;
}

export class Margins {
  constructor(
    private readonly rows: Sheet,
    private readonly columns: Column[],
  ) {}

  leaveOut(kind: "units" | "summaries" | "sums"): void {
    const found = this.rows.size > 1 ? this[kind]() : [];
    const unwanted = range(this.rows.size).map((at) => found.includes(at));
    this.rows.leaveOut(unwanted, "of units, totals or notes");
  }

  private filled(index: number): Filled[] {
    const { table, missing } = this.rows;
    const columns = new Map(this.columns.map((column) => [table.column(column.name), column]));
    return table.names
      .map((name, at) => ({
        name,
        cell: this.rows.cells(name)[index].trim(),
        column: columns.get(at),
      }))
      .filter(({ cell }) => !missing.has(valueKey(cell)) && !isNoNumber(cell));
  }

  private units(): number[] {
    const cells = this.filled(0);
    const plain = cells.filter(({ cell }) => !BRACKETED.test(cell));
    const units = count(cells, ({ column }) => /number|date/.test(column?.kind ?? ""));
    if (cells.some(({ cell }) => looksNumeric(cell))) return [];
    if (plain.some(({ column, cell }) => column?.isValue(cell))) return [];
    // One word among numbers is a typo, unless the rest of its row is blank.
    const isAlone = units === cells.length && units < this.rows.table.names.length;
    return cells.length && (!plain.length || units > 1 || isAlone) ? [0] : [];
  }

  /** A client or a person may be called so too, but not at the foot alone. */
  private namesATotal({ name, cell, column }: Filled): boolean {
    if (!TOTAL.test(valueKey(cell)) || column?.isValue(cell)) return false;
    return count(this.rows.cells(name), (one) => one.trim() === cell) === 1;
  }

  private isSummary(index: number): boolean {
    const cells = this.filled(index);
    if (cells.some(({ column, cell }) => column?.kind !== "number" && column?.isValue(cell))) {
      return false;
    }
    const isSentence = ({ cell }: Filled) => words(cell).length > 2 && /^\p{L}/u.test(cell);
    const isNote = cells.length === 1 && this.columns.length > 1 && isSentence(cells[0]);
    return isNote || cells.some((one) => this.namesATotal(one));
  }

  private summaries(): number[] {
    const found: number[] = [];
    for (let at = this.rows.size - 1; at > 0 && found.length < MOST_AT_THE_FOOT; at--) {
      if (!this.isSummary(at)) break;
      found.push(at);
    }
    return found;
  }

  /** With no word to say so. One column may add up by chance, if the row is like the rest. */
  private sums(): number[] {
    const last = this.rows.size - 1;
    const cells = this.filled(last);
    const used = cells.filter(({ column }) => column);
    if (!used.every(({ column, cell }) => column?.kind === "number" && looksNumeric(cell)))
      return [];
    const names = used.filter(({ cell }) => /[1-9]/.test(cell)).map(({ name }) => name);
    const isOdd = names.length > 1 || (names.length && cells.length < this.filled(0).length);
    return isOdd && names.every((name) => isSumOfTheRest([this.rows.numbers(name)])) ? [last] : [];
  }
}
