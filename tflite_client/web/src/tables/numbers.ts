/** Reads a table's numbers, with a decimal point or a decimal comma, and never guesses wrongly. */

import { mapDistinct, median, range } from "../arrays";
import { quoted } from "../format";
import type { Table } from "./header";
import { valueKey } from "./options";

const MARKS: Record<string, string | undefined> = { point: ".", comma: "," };
/** By a file's separator. */
export const USUAL_MARKS: Record<string, string | undefined> = { ",": "point", ";": "comma" };
const IN_DOUBT = "is ambiguous: thousands or a fraction? Give --decimal=point or --decimal=comma";
const NUMBER = /^[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?$/;
const MAY_BE_THOUSANDS = /^[+-]?[1-9]\d{0,2}[.,]\d{3}$/;
const SPACED = /^[+-]?[1-9]\d{0,2}([ '\u2019]\d{3})+([.,]\d+)?$/;
const NO_NUMBER = ["none", "-", "--", ".", "\u2013", "\u2014"];
/** By the decimal mark: numbers that prove it, and the thousands that go with it. */
const SURELY_GROUPED: Record<string, RegExp> = {
  ".": /(?<![\d.,])\d{1,3}(,\d{3})+(,\d{3}|\.\d+)(?![\d.,])/,
  ",": /(?<![\d.,])\d{1,3}(\.\d{3})+(\.\d{3}|,\d+)(?![\d.,])/,
};
const THOUSANDS: Record<string, RegExp> = {
  ".": /(?<=^[+-]?)[1-9]\d{0,2}(,\d{3})+(?=\.|$)/,
  ",": /(?<=^[+-]?)[1-9]\d{0,2}(\.\d{3})+(?=,|$)/,
};

/** Without a currency, a percent sign, spaces between thousands, or an accountant's minus. */
function bare(cell: string): string {
  if (NUMBER.test(cell)) return cell;
  let text = cell.normalize("NFKC").trim().replaceAll("\u2212", "-");
  text = text
    .replace(/ *[$€£¥]\s*/, "")
    .replace(/%$/, "")
    .trim();
  const negative = /^\((\d[^()]*)\)$|^(\d[\d.,]*)-$/.exec(text);
  if (negative) text = `-${negative[1] ?? negative[2]}`;
  return SPACED.test(text) ? text.replace(/[^\d.,+-]/g, "") : text;
}

export function looksNumeric(cell: string): boolean {
  const text = bare(cell);
  return NUMBER.test(text) || /^[+-]?\d+([.,]\d{3})+([.,]\d+)?$/.test(text);
}

/** These mean a missing number, but could be a category or a class. */
export const isNoNumber = (cell: string): boolean => NO_NUMBER.includes(cell.trim().toLowerCase());

interface Use {
  row: number;
  column: number;
  cell: string;
}

const byPlace = (a: Use, b: Use): number => a.row - b.row || a.column - b.column;

/** Call `column` on every numeric column of a file, then `checkDecimalMark`. */
export class NumberReader {
  private readonly mark: string | undefined;
  private readonly firstUse = new Map<string, Use>();
  private readonly amongWhole = new Map<string, Use>();
  private readonly certain = new Set<string>();
  private readonly byGrouping = new Set<string>();

  constructor(
    private readonly table: Table,
    decimal?: string | null,
  ) {
    this.mark = MARKS[decimal ?? ""];
  }

  get isCertain(): boolean {
    return this.certain.size + this.byGrouping.size > 0;
  }

  /** The names of the decimal marks that what was read so far has, or implies. */
  get marks(): string[] {
    const isUsed = (mark = "") => this.byGrouping.has(mark) || this.firstUse.has(mark);
    return Object.keys(MARKS).filter((name) => isUsed(MARKS[name]));
  }

  private refusal({ row, column, cell }: Use, problem: string): Error {
    return this.table.error(row, column, `'${cell}' ${problem}`);
  }

  /** A new reader for the same file, given the mark and any odd separator of the model's table. */
  following(usual: string, separator?: string | null): NumberReader {
    const { delimiter } = this.table;
    if (this.isCertain || !this.firstUse.size) {
      const isAlike = [...this.certain, ...this.byGrouping].includes(MARKS[usual] ?? "");
      return new NumberReader(this.table, isAlike ? usual : null);
    }
    const isAgainst = delimiter !== separator && (USUAL_MARKS[delimiter] ?? usual) !== usual;
    if (usual === "none" || isAgainst) {
      throw this.refusal([...this.firstUse.values()].sort(byPlace)[0], IN_DOUBT);
    }
    return new NumberReader(this.table, usual);
  }

  /** NaN stands for a cell whose `valueKey` is in `missing`. */
  column(index: number, cells: string[], rows: number[], missing: Set<string>, isTyped: boolean) {
    const fault = (cell: string, problem: string) =>
      this.table.error(rows[cells.indexOf(cell)], index, `${quoted(cell)} ${problem}`);
    let mark = isTyped ? undefined : this.mark;
    if (!mark) {
      mark = [".", ","].find((one) => cells.some((cell) => SURELY_GROUPED[one].test(cell)));
      if (mark) this.byGrouping.add(mark);
    }
    const cleaned = mapDistinct(cells, (cell) => {
      let number = bare(cell);
      if (mark) number = number.replace(THOUSANDS[mark], (whole) => whole.replace(/\D/g, ""));
      if (NUMBER.test(number)) return number;
      if (missing.has(valueKey(cell)) || isNoNumber(cell)) return "";
      const flags = "--missing_values, --category_columns or --ignore_columns";
      const hint = looksNumeric(cell) ? "--decimal" : flags;
      throw fault(cell, `is not a number (see ${hint})`);
    });
    const codes = [...missing].filter((key) => NUMBER.test(key)).map(Number);
    const values = cleaned.map((text, at) => {
      const value = parseFloat(text.replace(",", ".")) / (cells[at].includes("%") ? 100 : 1);
      return codes.includes(value) ? NaN : value;
    });
    const large = values.findIndex((value) => Math.abs(Math.fround(value)) === Infinity);
    if (large >= 0) throw fault(cells[large], "is too large for float32");
    for (const used of isTyped ? "," : ".,") {
      if (!this.certain.has(used)) this.noteMark(used, index, cleaned, rows, values);
    }
    return values;
  }

  private noteMark(
    mark: string,
    column: number,
    cells: string[],
    rows: number[],
    values: number[],
  ) {
    const marked = range(cells.length).filter((at) => cells[at].includes(mark));
    if (!marked.length) return;
    const first = { row: rows[marked[0]], column, cell: cells[marked[0]] };
    this.firstUse.set(mark, [first, this.firstUse.get(mark) ?? first].sort(byPlace)[0]);
    if (!marked.every((at) => MAY_BE_THOUSANDS.test(cells[at]))) {
      this.certain.add(mark);
      return;
    }
    const whole = values.filter((value, at) => value && !cells[at].includes(mark)).map(Math.abs);
    const isDwarfed = median(whole) > 10 * median(marked.map((at) => Math.abs(values[at])));
    if (whole.length && (mark === "," || isDwarfed) && !this.amongWhole.has(mark)) {
      this.amongWhole.set(mark, first);
    }
  }

  checkDecimalMark(): void {
    const uses = [...this.firstUse].sort(([, a], [, b]) => byPlace(a, b));
    if (this.mark) {
      const wrong = uses.find(([mark]) => mark !== this.mark);
      const problem = `does not have the decimal mark '${this.mark}' (see --decimal)`;
      if (wrong) throw this.refusal(wrong[1], problem);
      return;
    }
    const doubtful = uses.find(([mark]) => !this.certain.has(mark));
    if (uses.length === 2) {
      const problem = "is ambiguous, as the file has both points and commas; give --decimal";
      throw this.refusal((doubtful ?? uses[1])[1], problem);
    }
    if (!doubtful) return;
    const [[mark, use], usual] = [doubtful, this.table.delimiter === ";" ? "," : "."];
    if (mark !== usual || this.amongWhole.has(mark)) {
      throw this.refusal(this.amongWhole.get(mark) ?? use, IN_DOUBT);
    }
  }
}
