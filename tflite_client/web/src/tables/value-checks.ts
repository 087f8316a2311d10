/** Stops at values that read without an error, and would give a wrong model or prediction. */

import { distinct, known, median } from "../arrays";
import { UnfitError } from "../errors";
import { general } from "../format";
import { notice } from "../progress";
import type { Column, Values } from "./columns";
import { type Known, codesAmong } from "./missing-codes";
import { LEAST_ROWS, namedAmong } from "./options";
import type { Sheet } from "./sheet";

export interface Numeric {
  name: string;
  values: number[];
  trained?: Known;
}

export const isSettled = (rows: Sheet, name: string): boolean =>
  namedAmong([name], rows.options.numeric_columns).length > 0;

export function refuseCodes(rows: Sheet, columns: Numeric[]): void {
  const found = columns
    .map((column) => ({ ...column, codes: codesAmong(column.values, column.trained) }))
    .filter(({ name, codes }) => codes.length && !isSettled(rows, name));
  if (!found.length) return;
  const [{ name, values, codes }] = found;
  const spelled = found.flatMap((one) => one.codes).map((code) => general(code, 12));
  const missing = distinct([...rows.options.missing_values, ...spelled]).join(",");
  const numeric = [...rows.options.numeric_columns, ...found.map((one) => one.name)].join(",");
  const problem =
    `${spelled[0]} lies far outside the column's other values, like a code for a missing one. ` +
    `If it is one, give --missing_values=${missing}. If it is a true value, give ` +
    `--numeric_columns='${numeric.slice(0, 500)}'`;
  throw rows.error(values.indexOf(codes[0]), name, problem);
}

export function refuseOtherUnits(rows: Sheet, { name, values, trained }: Numeric): void {
  const own = known(values);
  if (own.length < 2 * LEAST_ROWS || !trained || isSettled(rows, name)) return;
  const [middle, [mean, scale]] = [median(own), trained];
  if (Math.abs(middle - mean) > 10 * scale) {
    const problem =
      `the values are near ${general(middle)} here, and near ${general(mean)} in training. ` +
      `Convert their units, or if they are right, give --numeric_columns='${name}'`;
    throw rows.error(0, name, problem, "units");
  }
}

/** At a site. Only the operator can waive this, since the other sites bear the cost. */
export function refuseDifference(rows: Sheet, name: string, column: Column, values: Values): void {
  const problem = column.difference(values);
  if (!problem) return;
  const remedy = rows.options.label_columns.includes(name)
    ? "Convert it"
    : `Mend it, or take it as missing with --ignore_columns='${name}'`;
  throw new UnfitError(
    `${rows.table.path}, column '${name}': ${problem}. ${remedy}. If it is right as it is, the ` +
      "operator can take this site in with --admit.",
    column.differsIn,
    column.name,
  );
}

/** A column that training could rely on must not be wholly missing. */
export function checkBlank(rows: Sheet, column: Column, values: Values, wasFilled: boolean): void {
  const isBlank = values.every((value) => value === "" || Number.isNaN(value));
  const differs = wasFilled && column.kind === "category" && column.difference(values);
  const problem = isBlank ? "it is blank in every row" : differs;
  if (problem && wasFilled && values.length >= LEAST_ROWS) {
    const remedy = `To take it as missing, give --ignore_columns='${column.name}'`;
    const reason = isBlank ? "column" : column.differsIn;
    throw rows.error(0, column.name, `${problem}, unlike in training. ${remedy}`, reason);
  }
  if (isBlank && !column.entry.marks_missing) {
    notice(`${rows.table.path}: the column '${column.name}' is blank.`);
  }
}
