/** A table's labels: classes by name, or numbers. */

import { count, distinct, mapDistinct, max, range, sum, tally } from "../arrays";
import { FedAvgError } from "../errors";
import { general, listed, start } from "../format";
import { TOTAL } from "./margins";
import { codesAmong } from "./missing-codes";
import { isNoNumber, looksNumeric } from "./numbers";
import { DECIMAL, SWITCHES, valueKey } from "./options";
import type { Sheet } from "./sheet";
import { isSettled } from "./value-checks";

const FEW_CLASSES = 20;
const NAMES_CLASSES = /(?<![a-z])(code|icd|id|class|category|zip|type)(?![a-z])/i;

/** Labels with the same key are one class wherever the classes are known already. */
function classKey(label: string): string {
  const key = valueKey(label);
  return DECIMAL.test(key) && key.length < 16 ? String(Number(key)) : key;
}

/** A compiled model takes numbers as they are, and text as classes. */
export function areClasses(rows: Sheet): boolean {
  const { targets, label_columns: names } = rows.options;
  if (targets === "any" && names.length === 1) {
    const keys = distinct(rows.keys(names[0])).filter((key) => key && !isNoNumber(key));
    return count(keys, looksNumeric) <= keys.length / 2;
  }
  return (targets ?? "classes") === "classes";
}

/** Whether labels that nobody has called classes are plainly measured or counted. */
export function areQuantities(rows: Sheet): boolean {
  const { targets, label_columns: names } = rows.options;
  if (targets || NAMES_CLASSES.test(names[0])) return false;
  const counts = tally(rows.keys(names[0]));
  const numbers = [...counts.keys()].filter(looksNumeric);
  if (numbers.length <= Math.max(FEW_CLASSES, 0.9 * counts.size)) return false;
  if (!numbers.every((key) => /^-*\d+$/.test(key))) return true;
  const startsLow = [0, 1].includes(-max(numbers.map((key) => -Number(key))));
  const isNumbering = startsLow && max(numbers.map(Number)) < 2 * numbers.length;
  return !isNumbering && count(numbers, (key) => counts.get(key)! <= 2) >= numbers.length / 10;
}

export function leaveOutUnlabelled(rows: Sheet): void {
  const [isClass, names] = [areClasses(rows), rows.options.label_columns];
  const columns = names.map((name) => rows.keys(name));
  const lacks = (key: string) => !key || (!isClass && isNoNumber(key));
  const lacking = range(rows.size).map((at) => columns.some((keys) => lacks(keys[at])));
  if (lacking.every(Boolean)) throw new FedAvgError(`${rows.table.path}: no row has a label.`);
  rows.leaveOut(lacking, "without a label");
}

function doubtLoneClasses(rows: Sheet, classes: string[]): void {
  const [counts, last, [name]] = [tally(classes), classes.at(-1)!, rows.options.label_columns];
  const saysTotal = (column: string) => TOTAL.test(valueKey(rows.cells(column).at(-1)!));
  if (counts.get(last) === 1 && looksNumeric(last) && rows.table.names.some(saysTotal)) {
    throw rows.error(rows.size - 1, name, "the last row is a total. Remove it");
  }
  if (rows.options.targets === "classes") return;
  const words = [...counts.keys()].filter((label) => !DECIMAL.test(label));
  const remedy = "list it in --missing_values. If it is a class, give --targets=classes";
  if (words.length && counts.size > 2 * words.length && words.every((w) => counts.get(w) === 1)) {
    const problem = `'${start(words[0])}' occurs once, and the other labels are numbers`;
    throw rows.error(classes.indexOf(words[0]), name, `${problem}. Mend it, or ${remedy}`);
  }
  if (words.length || isSettled(rows, name)) return;
  const values = classes.map((label) => Number(label.replace(",", ".")));
  const code = codesAmong(values).find((one) => one <= -9 || one >= 999);
  if (code !== undefined) {
    const problem = `${general(code, 12)} looks like a code for a missing label`;
    throw rows.error(values.indexOf(code), name, `${problem}. If so, ${remedy}`);
  }
}

/** Each row's class. Two spellings of one label may be two classes, so they are refused. */
export function spellings(rows: Sheet): string[] {
  const [name] = rows.options.label_columns;
  const labels = rows.cells(name).map((cell) => cell.trim().normalize("NFC"));
  const seen = new Map<string, string>();
  const classes = mapDistinct(labels, (label) => {
    const first = seen.get(classKey(label)) ?? label;
    seen.set(classKey(label), first);
    if (label === first || (DECIMAL.test(label) && valueKey(label) === valueKey(first)))
      return first;
    const row = rows.rowNumbers[labels.indexOf(first)];
    const problem = `'${label}' may be the same label as '${first}' in row ${row}`;
    throw rows.error(labels.indexOf(label), name, problem);
  });
  doubtLoneClasses(rows, classes);
  return classes;
}

/** −1 stands for a label that is none of the classes. */
export function classNumbers(labels: string[], classes: string[]): number[] {
  const keys = classes.map(classKey);
  return mapDistinct(labels, (label) =>
    classes.includes(label) ? classes.indexOf(label) : keys.lastIndexOf(classKey(label)),
  );
}

export const unknownClass = (label: string, classes: string[]): string =>
  `'${start(label)}' is not one of the model's classes, ${listed(classes)}`;

function switches(rows: Sheet, name: string, problem: string): number[] {
  const values = rows.keys(name).map((key) => SWITCHES.get(key) ?? -1);
  if (values.includes(-1)) throw rows.error(values.indexOf(-1), name, problem);
  return values;
}

/** A column for each target. */
export function targetsOf(rows: Sheet): number[][] {
  const { targets, label_columns: names } = rows.options;
  if (targets === "survival") {
    const times = rows.numbers(names[0]);
    const early = times.findIndex((time) => time < 0);
    if (early >= 0) throw rows.error(early, names[0], "a time cannot be negative");
    return [times, switches(rows, names[1], "it must be 1 if the event was seen, else 0")];
  }
  if (targets !== "multilabel" && targets !== "one_hot") return names.map((n) => rows.numbers(n));
  const columns = names.map((n) => switches(rows, n, "a label that is on or off must be 0 or 1"));
  const wrong = columns[0].findIndex((_, at) => sum(columns.map((one) => one[at])) !== 1);
  if (targets === "one_hot" && wrong >= 0) {
    throw rows.error(wrong, names[0], "one-hot labels need a single 1 a row");
  }
  return columns;
}
