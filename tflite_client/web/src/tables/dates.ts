/** Reads dates however they are spelled, by the grammar of dates.py. No browser's guess is used. */

import { modulo } from "../arrays";
import { headerKey } from "./options";

/** From a cell and its problem to an error that names its place. */
export type Fault = (cell: string, problem: string) => Error;

const ORDER_IN_DOUBT = "is ambiguous; give --date_order=day_first or month_first";
const NOT_A_DATE = "is not a date (see --date_order, --missing_values or --ignore_columns)";
/** Of the hundred that two digits stand for. */
const FIRST_YEAR = 1940;
const MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split(" ");
const { raw } = String;
const MONTH =
  "(?<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?" +
  raw`|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?`;
const [DAY, YEAR] = [raw`(?<day>\d\d?)(?:st|nd|rd|th)?`, raw`(?<year>\d{4}|\d\d)`];
const WEEKDAY = "(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?";
const THEN_A_TIME = raw`(?:[ ,t]+(?<time>\d\d?:.*))?`;
const SPELLINGS = [
  raw`${WEEKDAY}(?<year>\d{4})[/.-](?<month>\d\d?)[/.-](?<day>\d\d?)${THEN_A_TIME}`,
  raw`${WEEKDAY}(?<day>\d\d?)(?<mark>[/.-])(?<month>\d\d?)\k<mark>${YEAR}${THEN_A_TIME}`,
  `${WEEKDAY}${DAY}[ .-]*${MONTH}[ ,-]*${YEAR}${THEN_A_TIME}`,
  `${WEEKDAY}${MONTH}[ -]*${DAY}[ ,-]+${YEAR}${THEN_A_TIME}`,
  `${MONTH}[ -]*${YEAR}`,
  raw`(?<year>\d{4})-(?<month>\d\d)`,
].map((spelling) => new RegExp(`^${spelling}$`));
const PACKED = /^((?:19|20)\d\d)(\d\d)(\d\d)(?:t?([01]\d|2[0-3])([0-5]\d)([0-5]\d)?z?|\.0+)?$/;
const DAY_NUMBER = /^[1-6]\d{4}([.,]\d+)?$/;
const DAY_NUMBER_OF_EPOCH = 36526;
const DATE_NAME = new RegExp(
  "(?<![a-z])(?<!to )(dates?|datetime|timestamp|day|month|dob|born|birthday|birthdate" +
    "|datum|fecha)(?![a-z])| (at|on)$",
);
const TIME = new RegExp(
  raw`^(\d\d?):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)? ?` +
    raw`(?:(?:utc|gmt)? ?([+-])(1[0-4]|0?\d)(?::?([0-5]\d))?(?: [a-z]+)?|([a-z]+))?(?: ?\(.*\))?$`,
);
/** Hours ahead of UTC. The American ones are as in RFC 5322; IST and BST each stand for several. */
const ZONES: Record<string, number> = {
  ...{ z: 0, ut: 0, utc: 0, gmt: 0, wet: 0, west: 1, cet: 1, cest: 2, eet: 2, eest: 3, msk: 3 },
  ...{ jst: 9, kst: 9, aest: 10, aedt: 11, nzst: 12, nzdt: 13 },
  ...{ est: -5, edt: -4, cst: -6, cdt: -5, mst: -7, mdt: -6, pst: -8, pdt: -7 },
};

function partsOf(cell: string): Record<string, string | undefined> | undefined {
  const text = headerKey(cell);
  return SPELLINGS.find((spelling) => spelling.test(text))?.exec(text)?.groups;
}

/** Since 2000 began. NaN if there is no such day. */
function days(year: number, month: number, day: number, seconds = 0): number {
  const date = new Date(0);
  date.setUTCFullYear(year, month - 1, day);
  if (!year || date.getUTCMonth() !== month - 1 || date.getUTCDate() !== day) return NaN;
  return ((date.getTime() - Date.UTC(2000, 0)) / 1000 + seconds) / 86400;
}

function packed(cell: string): number {
  const parts = PACKED.exec(cell.trim().toLowerCase());
  if (!parts) return NaN;
  const [, year, month, day, hour, minute, second] = parts.map((part) => Number(part ?? 0));
  return days(year, month, day, 60 * (60 * hour + minute) + second);
}

export const looksLikeDate = (cell: string): boolean => partsOf(cell) !== undefined;

export const namesDates = (name: string): boolean =>
  DATE_NAME.test(headerKey(name.replace(/(?<=[a-z])(?=[A-Z])|[_.-]/g, " ")));

/** 20240105; or a spreadsheet's 45296, which only the column's name can tell from a quantity. */
export const isDateInDigits = (cell: string, isNamed: boolean): boolean =>
  !Number.isNaN(packed(cell)) || (isNamed && DAY_NUMBER.test(cell.trim()));

/** What the cells themselves show. Dates with points have the day first, if that fits. */
export function orderIn(cells: string[], fault: Fault): string | undefined {
  let shown: { order: string; cell: string } | undefined;
  for (const cell of cells) {
    const { mark, day, month } = partsOf(cell) ?? {};
    if (!mark || !(Number(day) > 12 || Number(month) > 12 || mark === ".")) continue;
    const order = Number(month) > 12 ? "month_first" : "day_first";
    if ((shown ??= { order, cell }).order !== order) {
      throw fault(cell, `has its day and month in another order than '${shown.cell}'`);
    }
  }
  return shown?.order;
}

/** Since midnight in UTC. */
function secondsOf(cell: string, time: string, fault: Fault): number {
  const parts = TIME.exec(time);
  if (!parts || +parts[1] > (parts[4] ? 12 : 23)) {
    throw fault(cell, "has a time that does not exist");
  }
  const [, hour, minute, second = "0", half, sign, hours = 0, minutes = 0, zone = "utc"] = parts;
  if (!Object.hasOwn(ZONES, zone)) {
    throw fault(cell, "has a time zone that is unknown or ambiguous; write it as in +05:30");
  }
  const ahead = (sign === "-" ? -1 : 1) * (60 * +hours + +minutes) + 60 * ZONES[zone];
  const hourOfDay = half ? (+hour % 12) + (half === "p" ? 12 : 0) : +hour;
  return 60 * (60 * hourOfDay + +minute - ahead) + Number(second.replace(",", "."));
}

/** Since 2000 began. A time with a zone counts in UTC. */
export function daysOf(cell: string, order: string | null | undefined, fault: Fault): number {
  const text = cell.trim();
  if (!Number.isNaN(packed(text))) return packed(text);
  if (DAY_NUMBER.test(text)) return Number(text.replace(",", ".")) - DAY_NUMBER_OF_EPOCH;
  const parts = partsOf(text);
  if (!parts) throw fault(cell, NOT_A_DATE);
  let [year, day] = [Number(parts.year), Number(parts.day ?? 1)];
  let month = Number(parts.month) || MONTHS.indexOf(parts.month!.slice(0, 3)) + 1;
  if (parts.mark && day !== month) {
    if (!order) throw fault(cell, ORDER_IN_DOUBT);
    if (order !== "day_first") [day, month] = [month, day];
  }
  if (parts.year!.length === 2) year = FIRST_YEAR + modulo(year - FIRST_YEAR, 100);
  const found = days(year, month, day, parts.time ? secondsOf(cell, parts.time, fault) : 0);
  if (Number.isNaN(found)) throw fault(cell, NOT_A_DATE);
  return found;
}

/** Among births 38 is no 2038, and among this century's dates 41 is no 1941. */
export function checkCenturies(found: Map<string, number>, mean: number, fault: Fault): void {
  const first = mean < 0 ? FIRST_YEAR + 90 : FIRST_YEAR;
  const [start, end] = [days(first, 1, 1), days(first + 10, 1, 1)];
  for (const [cell, day] of found) {
    if (start <= day && day < end && partsOf(cell)?.year?.length === 2) {
      throw fault(cell, "may be of either century; write the years with four digits");
    }
  }
}
