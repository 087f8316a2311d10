/** Chooses how a table's rows are held out: by group, by time, by client or one by one. */

import { among, count, known, range } from "../arrays";
import { FedAvgError, UnfitError, unlessBad } from "../errors";
import type { Example } from "../examples";
import type { Rule } from "../holding-out";
import type { Split } from "../wire/protocol";
import type { Values } from "./columns";
import { isDateInDigits, looksLikeDate, namesDates } from "./dates";
import { findGroup } from "./groups";
import { spreadOver } from "./kinds";
import { type Options, headerKey, namedAmong, respelled } from "./options";
import type { Preprocessing } from "./preprocessing";
import type { Sheet } from "./sheet";

const TIME_NAME =
  /^((.*[ _.-])?(time|timestamp|datetime|date)|t|ts|day|hour|week|month|year|period|(time ?)?step)$/;
const BIRTH = /birth|born|\bdob\b/;
const [LEAST_MOMENTS, IN_ORDER, MOST_TRAITS] = [10, 0.95, 50];

/** All but the labels, the client's and the weights'. */
export function otherColumns({ options, table }: Sheet): string[] {
  const roles = [...options.label_columns, options.client_column, options.weight_column];
  const taken = roles.map((name) => headerKey(name ?? ""));
  return table.names.filter((name) => !taken.includes(headerKey(name)));
}

export function stated(rows: Sheet, flag: "group_column" | "time_column"): string | undefined {
  const name = rows.options[flag];
  if (!name) return undefined;
  const [found] = namedAmong(otherColumns(rows), [name]);
  if (found) return found;
  const problem = `has no column '${name}', beside its label and its client, for --${flag}`;
  throw new UnfitError(`${rows.table.path} ${problem}.`, "column", name);
}

export const seeksGroups = ({ split_by: by, time_column }: Options): boolean =>
  by === "group" || by === "client" || (by === "auto" && !time_column);

/** Days, or plain numbers under a name such as `time`. */
function timesIn(rows: Sheet, name: string, isStated = false): number[] | undefined {
  const cells = spreadOver(rows.cells(name), 50).filter((cell) => cell.trim());
  const dates = count(cells, (one) => looksLikeDate(one) || isDateInDigits(one, namesDates(name)));
  if (cells.length && 2 * dates >= cells.length) return rows.days(name);
  if (!isStated && !TIME_NAME.test(headerKey(name))) return undefined;
  const keys = rows.keys(name);
  return keys.some((key) => Number.isNaN(+key)) ? undefined : keys.map(parseFloat);
}

/** Whether the rows run from old to new, or from new to old. */
function isLog(column: number[]): boolean {
  const times = known(column);
  const steps = times.slice(1).map((time, at) => time - times[at]);
  const [rises, falls] = [count(steps, (step) => step > 0), count(steps, (step) => step < 0)];
  return Math.max(rises, falls) >= Math.max(IN_ORDER * (rises + falls), LEAST_MOMENTS - 1);
}

function groupOf(table: Preprocessing, rows: Sheet, examples: Example[], unused: string[]) {
  const named = stated(rows, "group_column") ?? namedAmong(otherColumns(rows), table.groups)[0];
  if (named || !unused.length || !seeksGroups(rows.options)) return named;
  const [{ x, y }] = examples;
  const width = Math.min(x.length - Number(Boolean(rows.options.weight_column)), MOST_TRAITS);
  const traits = range(width).map((at) => [`\0${at}`, examples.map((one) => one.x[at])] as const);
  const asLabel = table.schema.classes ? String : Number;
  const labels = y.map((_, at): Values => examples.map((one) => asLabel(one.y[at])));
  return findGroup(rows, unused, new Map(traits), [], labels);
}

/** For the rows that are the site's `own`, of those that have become the `examples`. */
export function ruleFor(
  table: Preprocessing,
  rows: Sheet,
  examples: Example[],
  { split_by: by, group_column, time_column }: Split,
  own: boolean[],
): Rule {
  if (by === "rows" || by === "client") return { by };
  rows.options = { ...rows.options, split_by: by, group_column, time_column };
  const names = otherColumns(rows);
  const keys = respelled(table.names, names).map(headerKey);
  const kindOf = (name: string) => table.columns[keys.indexOf(headerKey(name))]?.kind;
  const unused = names.filter((name) => !kindOf(name));
  const group = groupOf(table, rows, examples, unused);
  if (group && by !== "time" && (group_column || seeksGroups(rows.options))) {
    return { by: "group", column: group, groups: among(rows.keys(group), own) };
  }
  const time = stated(rows, "time_column");
  if (time) {
    const times = timesIn(rows, time, true);
    if (!times) throw rows.error(0, time, "--time_column needs dates or numbers");
    return { by: "time", column: time, times: among(times, own) };
  }
  const candidates = (by === "group" ? [] : names).flatMap((column) => {
    const key = headerKey(column);
    const mayBe =
      ((kindOf(column) ?? "date") === "date" || TIME_NAME.test(key)) && !BIRTH.test(key);
    const times = mayBe && unlessBad(() => timesIn(rows, column));
    return times ? [{ by: "time", column, times: among(times, own) } as const] : [];
  });
  const isMeant = by === "time" && candidates.length === 1;
  const found = candidates.find(({ times }) => isMeant || isLog(times));
  if (found || by === "auto") return found ?? { by: "rows" };
  throw new FedAvgError(`No one column of the table shows the ${by}. Give --${by}_column.`);
}
