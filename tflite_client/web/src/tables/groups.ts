/** Finds the column that says whose row it is, where a person or a thing has several rows. */

import { among, best, count, distinct, max, mean, sum, tally, variance } from "../arrays";
import type { Values } from "./columns";
import { namesIds, namesPeople } from "./kinds";
import { headerKey } from "./options";
import type { Sheet } from "./sheet";

const PEOPLE = new RegExp(
  "^((patient|subject|participant|person|respondent|speaker|individual|customer|employee|student" +
    "|member|user)[ _.-]?(id|no\\.?|nr|nbr|num|number|code|name|#)?|(full[ _.-]?)?name|mrn|ssn|pid)$",
);
const [LEAST_GROUPS, MOST_DISTINCT, LARGEST_SHARE, NEARLY_ALL] = [10, 0.98, 0.25, 0.9];
const [ALIKE, UNRELATED, MOST_ROWS, MOST_TRAITS] = [0.85, 0.5, 20_000, 50];

type Columns = Map<string, Values>;

const namesAPerson = (name: string): boolean => PEOPLE.test(headerKey(name));
const areNumbers = (values: Values): values is number[] => typeof values[0] === "number";
const isWhole = (values: Values) =>
  !areNumbers(values) || values.slice(0, 100).every(Number.isInteger);
const squares = (values: Iterable<number>) => sum([...values].map((value) => value * value));

/** In the values' own order, with NaN last. */
function codesOf(values: Values): number[] {
  const isAfter = (a: number | string, b: number | string) => a > b || Number.isNaN(a);
  const ordered = distinct(values).sort((a, b) => (isAfter(a, b) ? 1 : -1));
  const places = new Map(ordered.map((value, at) => [value, at]));
  return values.map((value) => places.get(value)!);
}

function lieWithin(codes: Values, owners: string[]): boolean {
  const pairs = distinct(codes.map((code, at) => `${code}\0${owners[at]}`));
  return NEARLY_ALL * pairs.length <= distinct(codes).length;
}

/** A person's, or else the id of a thing that belongs to one client. Of several, the finest. */
function byName(keys: Map<string, string[]>, owners?: string[]): string | undefined {
  const found = [...keys].flatMap(([name, all]) => {
    const own = all.filter(Boolean);
    const [sizes, isPerson] = [[...tally(own).values()], namesAPerson(name)];
    const least = isPerson && namesPeople(name, own) ? 2 : LEAST_GROUPS;
    const isThing =
      namesIds(name) &&
      max(sizes) <= LARGEST_SHARE * own.length &&
      (!owners || lieWithin(own, among(owners, all.map(Boolean))));
    const repeats = least <= sizes.length && sizes.length <= MOST_DISTINCT * own.length;
    return repeats && (isPerson || isThing)
      ? [{ name, rank: [+isPerson, sizes.length, name] }]
      : [];
  });
  return best(found, ({ rank }) => rank)?.name;
}

/** The sum of squares around the mean. Classes count as one-hot. */
const scatter = (trait: Values): number =>
  areNumbers(trait)
    ? variance(trait) * trait.length
    : trait.length - squares(tally(trait).values()) / trait.length;

/** The intraclass correlation. */
function between(codes: number[], trait: Values): number {
  const groups: Values[] = [];
  codes.forEach((code, at) => (groups[code] ??= []).push(trait[at]));
  const within = sum(groups.map(scatter)) / (codes.length - groups.length);
  return 1 - within / (scatter(trait) / (codes.length - 1));
}

/** Between each of some rows and the next: 0 if none, and 1 if as much as between any two. */
function difference(trait: Values, rows: number[]): number {
  const apart = areNumbers(trait)
    ? (a: number, b: number) => (trait[a] - trait[b]) ** 2 / 2
    : (a: number, b: number) => Number(trait[a] !== trait[b]);
  const gaps = rows.slice(1).map((row, at) => apart(rows[at], row));
  return mean(gaps) / (scatter(trait) / trait.length);
}

function asTraits(columns: Values[], rows = MOST_ROWS): Values[] {
  const traits = columns.slice(0, MOST_TRAITS).map((column): Values => {
    const values = column.slice(0, rows);
    if (!areNumbers(values)) return values;
    const centre = mean(values.filter(Number.isFinite));
    return values.map((value) => (Number.isFinite(value) ? value : centre));
  });
  return traits.filter((trait) => distinct(trait).length > 1);
}

/** Rows that share its value are alike in ways that the value does not explain, as age would. */
function byContent(candidates: Columns, features: Columns, labels: Values[], owners?: string[]) {
  const targets = asTraits(labels);
  const traits = [...features]
    .slice(0, MOST_TRAITS)
    .map(([name, v]) => ({ name, own: asTraits([v]) }));
  const found = [...candidates].slice(0, MOST_TRAITS).flatMap(([name, values]) => {
    const codes = isWhole(values) ? codesOf(values.slice(0, MOST_ROWS)) : [];
    const groups = max(codes) + 1;
    if (!(LEAST_GROUPS <= groups && groups <= codes.length / 2)) return [];
    const others = traits.filter((one) => one.name !== name).flatMap((one) => one.own);
    const firsts: number[] = [];
    codes.forEach((code, at) => (firsts[code] ??= at));
    const fixed = [...targets, ...others].map(
      (trait) => difference(trait, firsts) > UNRELATED && between(codes, trait) > ALIKE,
    );
    const hasLabel = fixed.slice(0, targets.length).includes(true);
    const share = count(fixed) / fixed.length;
    const changes = count(codes, (code, at) => at && code !== codes[at - 1]);
    const hasOwners = owners && distinct(owners.slice(0, MOST_ROWS)).length > 1;
    const isTogether = NEARLY_ALL * changes < groups || (hasOwners && lieWithin(codes, owners));
    const isGroup = isTogether ? hasLabel || share >= 1 / 3 : hasLabel && share >= 1 / 2;
    return count(fixed) >= 2 && isGroup ? [{ name, rank: [count(fixed), groups, name] }] : [];
  });
  return best(found, ({ rank }) => rank)?.name;
}

/** Among the `unused` columns, and those `features` that are `free` to be given up. */
export function findGroup(
  rows: Sheet,
  unused: string[],
  features: Columns,
  free: string[],
  labels: Values[],
): string | undefined {
  const withKeys = (names: string[]) => names.map((name) => [name, rows.keys(name)] as const);
  const whole = [...unused, ...free.filter((name) => isWhole(features.get(name)!))];
  const named = whole.filter((name) => namesAPerson(name) || namesIds(name));
  const given = free.map((name) => [name, features.get(name)!] as const);
  return (
    byName(new Map(withKeys(named)), rows.owners()) ??
    byContent(new Map([...given, ...withKeys(unused)]), features, labels, rows.owners())
  );
}

/** How many independent rows these are worth: Kish's formula, with the correlation squared. */
export function effectiveRows(keys: string[], labels: Values[]): number {
  const isKnown = keys.map(Boolean);
  const codes = codesOf(among(keys, isKnown));
  const own = labels.map((column) => among(column, isKnown));
  const [targets, size] = [asTraits(own, Infinity), codes.length / (max(codes) + 1)];
  if (!targets.length || size === 1) return keys.length;
  const likeness = Math.max(mean(targets.map((target) => between(codes, target))), 0);
  return keys.length / (1 + (size - 1) * likeness ** 2);
}
