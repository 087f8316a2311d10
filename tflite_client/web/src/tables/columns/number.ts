/** A column of numbers. */

import { count, filled, known, median, sum } from "../../arrays";
import { general } from "../../format";
import { notice } from "../../progress";
import { quartiles, sizeVotes, vary } from "../magnitudes";
import { looksNumeric } from "../numbers";
import { LEAST_ROWS } from "../options";
import type { Sheet } from "../sheet";
import { Column } from "./column";

const LARGEST_SUM = 2 ** 59;

export class NumberColumn extends Column<number> {
  override readonly differsIn = "units";

  parse(rows: Sheet, name: string): number[] {
    return rows.numbers(name);
  }

  blank(count: number): number[] {
    return filled(count, NaN);
  }

  isValue(cell: string): boolean {
    return looksNumeric(cell);
  }

  encode(values: number[], rows: Sheet): number[][] {
    const { mean, marks_missing: marks } = this.entry;
    const gaps = count(values, Number.isNaN);
    if (gaps && typeof mean !== "number") {
      const problem = "the value is missing, and the model knows no mean to put in its place";
      throw rows.error(values.findIndex(Number.isNaN), this.name, problem);
    }
    if (gaps && !marks && gaps < values.length) {
      notice(`Column '${this.name}': the mean stands in for ${gaps} missing values.`);
    }
    return values.map((v) => (Number.isNaN(v) ? [mean!, 1] : [v, 0]).slice(0, marks ? 2 : 1));
  }

  votes(values: number[]): number[] {
    return sizeVotes(values);
  }

  /** Whether it has gaps, and only 0 and 1; then the count, the sum and the squares. */
  sums(values: number[]): number[] {
    const own = known(values);
    const units = own.map((value) => value / (this.entry.scale || 1));
    const [gaps, squares] = [values.length - own.length, sum(units.map((unit) => unit * unit))];
    const isSwitch = +(own.length >= LEAST_ROWS && own.every((one) => one === 0 || one === 1));
    return vary(own) && squares < LARGEST_SUM
      ? [+(gaps > 0), isSwitch, own.length, sum(units), squares]
      : [+(gaps >= LEAST_ROWS), isSwitch, 0, 0, 0];
  }

  difference(values: number[]): string | undefined {
    const { mean, scale } = this.entry;
    let { usual } = this.entry;
    if (!usual && typeof mean === "number" && scale) {
      usual = [Math.max(Math.abs(mean) - 2 * scale, 0) / 2, 2 * (Math.abs(mean) + 5 * scale)];
    }
    const own = quartiles(values);
    if (!usual || !own || (own[0] <= usual[1] && own[1] >= usual[0])) return undefined;
    return (
      `its values are near ${general(median(known(values)), 4)} here, and elsewhere between ` +
      `${general(usual[0], 3)} and ${general(usual[1], 3)} in size, so it seems to have other units`
    );
  }
}
