/** What has been said about a table, and how names and cells compare. */

import { distinct, tally } from "../arrays";

/** No statistic rests on fewer rows, and fewer show nothing of a column. */
export const LEAST_ROWS = 5;
export const DECIMAL = /^[+-]?\d+([.,]\d+)?$/;
export const SWITCHES = new Map(Object.entries({ 0: 0, 1: 1, false: 0, true: 1, no: 0, yes: 1 }));
const USUAL_MISSING = [
  ...["", "?", "na", "n/a", "nan", "null", "<na>", "nat"],
  ...["#n/a", "#null!", "#ref!", "#value!", "#div/0!", "#name?", "#num!"],
];

const DEFAULTS = {
  label_columns: [] as string[],
  client_column: null as string | null,
  targets: null as string | null,
  header: true,
  ignore_columns: [] as string[],
  numeric_columns: [] as string[],
  category_columns: [] as string[],
  text_columns: [] as string[],
  missing_values: [] as string[],
  decimal: null as string | null,
  date_order: null as string | null,
  split_by: "auto",
  group_column: null as string | null,
  time_column: null as string | null,
  weight_column: null as string | null,
  window: null as number | null,
  horizon: 1,
};

/** The run's table flags. */
export type Options = typeof DEFAULTS;
export const OPTION_KEYS = Object.keys(DEFAULTS).join(" ");

/** How a site's table differs from the model's own. These are the Python client's flags. */
export interface Spelling {
  labelColumn?: string;
  header?: boolean;
  decimal?: "point" | "comma";
  dateOrder?: "day_first" | "month_first";
  missingValues?: string[];
  /** Those whose values are right, however strange. */
  numericColumns?: string[];
  /** Those to take as missing in every row. */
  ignoreColumns?: string[];
}

export function optionsOf(given: Partial<Options>, own: Spelling = {}): Options {
  const run = { ...DEFAULTS, ...given };
  return {
    ...run,
    label_columns: own.labelColumn ? [own.labelColumn] : run.label_columns,
    header: own.header ?? run.header,
    decimal: own.decimal ?? run.decimal,
    date_order: own.dateOrder ?? run.date_order,
    missing_values: distinct([...run.missing_values, ...(own.missingValues ?? [])]),
    numeric_columns: distinct([...run.numeric_columns, ...(own.numericColumns ?? [])]),
    ignore_columns: distinct([...run.ignore_columns, ...(own.ignoreColumns ?? [])]),
  };
}

/** Of every column that is mentioned. */
export function namesIn(options: Options): string[] {
  const { label_columns, ignore_columns, numeric_columns, category_columns, text_columns } =
    options;
  const roles = [options.client_column, options.group_column, options.time_column];
  const lists = [label_columns, ignore_columns, numeric_columns, category_columns, text_columns];
  return [...lists.flat(), ...roles].filter((name) => name !== null);
}

/** The `valueKey` of each cell that holds no value. */
export const missingIn = (options: Options): Set<string> =>
  new Set([...USUAL_MISSING, ...options.missing_values.map(valueKey)]);

export const words = (text: string): string[] => text.split(/[\s\x85]+/).filter(Boolean);

/** Headers match whatever their letter case and spacing. */
export function headerKey(name: string): string {
  const lower = name.normalize("NFKC").replaceAll("\ufeff", "").toLowerCase();
  // Unicode's case folding, as of ß to ss. The dotless i has none.
  const folded = lower.replace(/[^\p{ASCII}ı]/gu, (one) => one.toUpperCase().toLowerCase());
  return words(folded).join(" ");
}

/** So do categories, with or without a full stop. 3.0 is 3. */
export function valueKey(cell: string): string {
  const spaced = headerKey(cell);
  const key = spaced.replace(/(?<!\.)\.+$/, "") || spaced;
  const whole = /^([+-]?\d+)[.,]0{1,2}$/.exec(key);
  return whole?.[1] ?? (DECIMAL.test(key) ? key.replace(",", ".") : key);
}

function joinedWords(name: string): string {
  const spaced = headerKey(name).replace(/[ _.-]+/g, " ");
  return spaced.trim().replace(/(?<!\d) | (?!\d)/g, "");
}

/** `Visit Date` becomes a known `visit_date`, unless another name could be meant as well. */
export function respelled(names: string[], known: string[]): string[] {
  const present = new Set(names.map(headerKey));
  const spellings = new Map(known.map((name) => [headerKey(name), name]));
  const absent = [...spellings].filter(([key]) => !present.has(key)).map(([, name]) => name);
  const wanted = absent.map(joinedWords);
  const own = names.map((name) => (spellings.has(headerKey(name)) ? "" : joinedWords(name)));
  const [ofOwn, ofWanted] = [tally(own), tally(wanted)];
  const isMeant = (key: string) => key && ofOwn.get(key) === 1 && ofWanted.get(key) === 1;
  return names.map((name, at) => (isMeant(own[at]) ? absent[wanted.indexOf(own[at])] : name));
}

/** Those of the `names` that a flag lists. */
export function namedAmong(names: string[], given: string[]): string[] {
  const keys = new Set(given.length ? respelled(given, names).map(headerKey) : []);
  return names.filter((name) => keys.has(headerKey(name)));
}
