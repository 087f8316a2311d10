/** Decides how to take each column: as a number, a date, a category or text, or not at all. */

import { count, distinct, sum, tally } from "../arrays";
import { FedAvgError } from "../errors";
import { quoted } from "../format";
import { notice } from "../progress";
import { isKind } from "./columns";
import { isDateInDigits, looksLikeDate, namesDates } from "./dates";
import { isNoNumber, looksNumeric } from "./numbers";
import { SWITCHES, headerKey, valueKey, words } from "./options";
import type { Sheet } from "./sheet";

const [SAMPLE, FEW] = [2000, 20];
const COUNTER_NAME =
  /^(unnamed: ?\d+(\.\d+)?|(row|case|record)?[ _.]?(id|index|idx|no\.?|nr|number)|row|#|level_0)$/;
const ID_NAME = /([ _.-](id|Id|ID)|[a-z](Id|ID))$/;
const ROLES = "patient|doctor|physician|clinician|surgeon";
const PEOPLE = `${ROLES}|subject|participant|person|customer|employee|student|member`;
const PERSONAL = new RegExp(
  `^(((${PEOPLE}|full|first|last|given|family|middle|user)[ _.-]?)?name|${ROLES}` +
    `|(${PEOPLE})[ _.-]?(id|no\\.?|nr|number|code|#)|surname|address|mrn|ssn)$`,
);

export const namesIds = (name: string): boolean => ID_NAME.test(name) || headerKey(name) === "id";

/** A column `patient` of yes and no names nobody. */
export const namesPeople = (name: string, cells: string[]): boolean =>
  PERSONAL.test(headerKey(name)) && !cells.every((cell) => SWITCHES.has(valueKey(cell)));

/** About `size` of them, from all over. */
export const spreadOver = <T>(cells: T[], size: number): T[] =>
  cells.filter((_, at) => at % (Math.floor(cells.length / size) + 1) === 0);

function sample(rows: Sheet, name: string): string[] {
  const hasValue = (cell: string) => !rows.missing.has(valueKey(cell));
  const found = spreadOver(rows.cells(name), SAMPLE).filter(hasValue);
  return spreadOver(found.length > SAMPLE / 10 ? found : rows.cells(name).filter(hasValue), SAMPLE);
}

/** In a sorted file a counter gives the label away, and it means nothing for new rows. */
function countsRows(rows: Sheet, name: string, isFirst: boolean): boolean {
  const isUnnamed = rows.table.unnamed.includes(rows.table.column(name));
  const isNamed = COUNTER_NAME.test(headerKey(name)) || ID_NAME.test(name) || isUnnamed;
  const cells = rows.cells(name);
  if (rows.size < (isNamed ? 3 : FEW) || !(isNamed || /^[01]$/.test(cells[0]))) return false;
  const keys = cells.map(valueKey);
  if (distinct(keys).length <= 0.9 * rows.size || !keys.every((key) => /^\d{1,18}$/.test(key))) {
    return false;
  }
  if (isNamed) return true;
  const steps = keys.slice(1).map((key, at) => Number(key) - Number(keys[at]));
  const counts =
    steps.every((step) => step > 0) && count(steps, (s) => s === 1) > 0.9 * steps.length;
  if (counts && (rows.options.header || !isFirst)) {
    notice(`Column '${name}' seems to count the rows. If so, give --ignore_columns.`);
    return false;
  }
  return counts;
}

function inferred(rows: Sheet, name: string, isFirst: boolean): string {
  const sampled = sample(rows, name);
  const cells = sampled.filter((cell) => !isNoNumber(cell));
  const [values, total] = [distinct(cells), cells.length];
  if (!total) return distinct(sampled).length > 1 ? "category" : "empty";
  if (namesPeople(name, values)) return "identifier";
  const texts = cells.filter((cell) => !looksNumeric(cell));
  const [spelled, isNamed] = [count(texts, looksLikeDate), namesDates(name)];
  const inDigits = count(cells, (cell) => isDateInDigits(cell, isNamed));
  if (spelled >= total / 2 || spelled + inDigits >= 0.9 * total) return "date";
  if (texts.length <= total / 2) {
    // As in 2, 3, 4 and "5more". A word that is rare is a typo, and reading it will say so.
    const areCommon = [...tally(texts).values()].every((n) => n >= Math.max(5, total / FEW));
    if (texts.length && values.length <= FEW && areCommon) return "category";
    if (countsRows(rows, name, isFirst)) return "row counter";
    return namesIds(name) ? "identifier" : "number";
  }
  const wordCount = sum(values.map((cell) => words(cell).length));
  if (values.length > total / 4 && wordCount >= 2.5 * values.length) return "text";
  if (values.length > FEW && values.every((cell) => /^\s*[<>~]?[+-]?[.,]?\d/.test(cell))) {
    notice(`Column '${name}' is taken as categories, for ${quoted(texts[0])} is no number.`);
  }
  const isUnique = values.length > Math.max(FEW, 0.95 * total);
  return isUnique && distinct(rows.keys(name)).length > 0.95 * rows.size
    ? "identifier"
    : "category";
}

/** By `headerKey`. */
export function statedKinds({ options }: Sheet): Map<string, string> {
  const stated = new Map<string, string>();
  const labels = options.label_columns.map(headerKey);
  if (options.client_column && labels.includes(headerKey(options.client_column))) {
    throw new FedAvgError("--client_column and --label_column must differ.");
  }
  for (const [kind, names] of Object.entries({
    number: options.numeric_columns,
    category: options.category_columns,
    text: options.text_columns,
    ignored: options.ignore_columns,
  })) {
    for (const name of names) {
      if (labels.includes(headerKey(name)) && (kind === "category" || kind === "text")) {
        throw new FedAvgError(`'${name}' is the label, so it cannot be a feature too.`);
      }
      if (stated.has(headerKey(name))) {
        throw new FedAvgError(`The column '${name}' is named by two of the --…_columns flags.`);
      }
      stated.set(headerKey(name), kind);
    }
  }
  return stated;
}

/** For each column but the labels, and the client's unless it is named as a feature. */
export function kindsOf(rows: Sheet): Map<string, string> {
  const [stated, kinds] = [statedKinds(rows), new Map<string, string>()];
  const labels = rows.options.label_columns.map(headerKey);
  const client = headerKey(rows.options.client_column ?? "");
  rows.table.names.forEach((name, place) => {
    const key = headerKey(name);
    if (labels.includes(key) || (key === client && !stated.has(key))) return;
    const kind = stated.get(key) ?? inferred(rows, name, place === 0);
    if (!stated.has(key) && isKind(kind) && rows.table.unnamed.includes(place)) {
      const problem = `the column has no name; name it, or give --ignore_columns='${name}'`;
      throw rows.error(rows.keys(name).findIndex(Boolean), name, problem);
    }
    kinds.set(name, kind);
  });
  return kinds;
}
