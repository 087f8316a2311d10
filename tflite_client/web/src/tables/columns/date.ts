/** A column of dates: a number of days, and its place in the year, the week and the day. */

import { count } from "../../arrays";
import { isDateInDigits, looksLikeDate } from "../dates";
import { LEAST_ROWS } from "../options";
import type { Sheet } from "../sheet";
import { NumberColumn } from "./number";

const CYCLES = [365.2425, 7, 1];

export class DateColumn extends NumberColumn {
  override parse(rows: Sheet, name: string): number[] {
    return rows.days(name, this.entry.date_order, this.entry.mean);
  }

  override isValue(cell: string): boolean {
    return looksLikeDate(cell) || isDateInDigits(cell, true);
  }

  override encode(values: number[], rows: Sheet): number[][] {
    const cycles = CYCLES.slice(0, this.entry.has_time ? 3 : 2);
    return super.encode(values, rows).map(([days, ...mark], at) => {
      const angles = cycles.map((cycle) => (2 * Math.PI * values[at]) / cycle);
      return [days, ...angles.flatMap((one) => [Math.sin(one) || 0, Math.cos(one) || 0]), ...mark];
    });
  }

  override votes(): number[] {
    return [];
  }

  override sums(values: number[]): number[] {
    return [...super.sums(values), +(count(values, (days) => days % 1) >= LEAST_ROWS)];
  }

  /** Dates have no units, and sites may well cover other years. */
  override difference(): undefined {}
}
