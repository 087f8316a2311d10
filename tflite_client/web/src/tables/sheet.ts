/** A table's columns, as text, keys, numbers or days. */

import { among, count, distinct, known, mapDistinct, max, mean } from "../arrays";
import { FedAvgError, type UnfitError } from "../errors";
import { plural, quoted } from "../format";
import { notice } from "../progress";
import { checkCenturies, daysOf, orderIn } from "./dates";
import type { TableSource } from "./files";
import { type Layout, Table } from "./header";
import { NumberReader, isNoNumber } from "./numbers";
import { type Options, missingIn, namesIn, valueKey } from "./options";

export interface Needs extends Layout {
  /** A row may end before these labels, and then has none. */
  needed: string[];
  /** They are features instead, so that a row may end only after them. */
  isUnlabelled?: boolean;
  optional?: string[];
}

const withoutZeros = (cell: string): string =>
  cell.includes("\0") ? cell.replace(/^\0+|\0+$/g, "").replaceAll("\0", "\ufffd") : cell;

export class Sheet {
  rowNumbers: number[];
  reader: NumberReader;
  readonly missing: Set<string>;
  readonly dateOrders = new Map<string, string>();
  private columns: string[][];

  private constructor(
    readonly table: Table,
    public options: Options,
    private readonly typed: number[],
    mayEndAt: (count: number) => boolean,
  ) {
    const lines = table.body(mayEndAt);
    if (!lines.length) throw new FedAvgError(`${table.path} has no rows under its header.`);
    this.rowNumbers = lines.map(([row]) => row);
    this.columns = table.names.map((_, at) => lines.map(([, cells]) => withoutZeros(cells[at])));
    this.reader = new NumberReader(table, options.decimal);
    this.missing = missingIn(options);
  }

  static read(source: TableSource, options: Options, needs: Needs): Sheet {
    const known = [...namesIn(options), ...(needs.optional ?? [])];
    const table = new Table(source, options.header, needs, known);
    const last = max([-1, ...needs.needed.map((name) => table.column(name))]);
    const mayEndAt = (cells: number) => (needs.isUnlabelled ? cells > last : cells <= last);
    return new Sheet(table, options, source.typed, mayEndAt);
  }

  get size(): number {
    return this.rowNumbers.length;
  }

  cells(name: string): string[] {
    return this.columns[this.table.column(name)];
  }

  /** Each cell's `valueKey`, or nothing where it is missing. */
  keys(name: string): string[] {
    return mapDistinct(this.cells(name), valueKey).map((key) => (this.missing.has(key) ? "" : key));
  }

  numbers(name: string): number[] {
    const at = this.table.column(name);
    const isTyped = this.typed.includes(at);
    return this.reader.column(at, this.columns[at], this.rowNumbers, this.missing, isTyped);
  }

  /** Where these columns do not show their decimal mark, it is the `usual` one. */
  followDecimal(names: string[], usual: string, separator?: string | null): void {
    for (const name of names) if (!this.reader.isCertain) this.numbers(name);
    this.reader = this.reader.following(usual, separator);
  }

  /** `usualOrder` is for a file that shows none. */
  days(name: string, usualOrder?: string | null, centre?: number | null): number[] {
    const cells = this.cells(name);
    const fault = (cell: string, problem: string) =>
      this.error(cells.indexOf(cell), name, `${quoted(cell)} ${problem}`);
    const dates = distinct(cells).filter((c) => !this.missing.has(valueKey(c)) && !isNoNumber(c));
    const order = this.options.date_order ?? orderIn(dates, fault) ?? usualOrder;
    if (order && !this.dateOrders.has(name)) this.dateOrders.set(name, order);
    const values = new Map(dates.map((cell) => [cell, daysOf(cell, order, fault)]));
    const days = cells.map((cell) => values.get(cell) ?? NaN);
    checkCenturies(values, centre ?? mean(known(days)), fault);
    return days;
  }

  error(index: number, name: string, problem: string, reason = "cells"): UnfitError {
    return this.table.error(this.rowNumbers[index], this.table.column(name), problem, reason);
  }

  /** Says so if there is a reason. */
  leaveOut(unwanted: boolean[], reason = ""): void {
    if (!unwanted.includes(true)) return;
    const first = `${this.table.path}, row ${this.rowNumbers[unwanted.indexOf(true)]}`;
    const left = plural(count(unwanted), "row");
    if (reason) notice(`Left out ${left} ${reason}. The first is ${first}.`);
    const kept = unwanted.map((is) => !is);
    this.rowNumbers = among(this.rowNumbers, kept);
    this.columns = this.columns.map((cells) => among(cells, kept));
  }

  /** Each row's client, if the table has the run's client column. */
  owners(): string[] | undefined {
    const name = this.options.client_column;
    if (!name || !this.table.has(name)) return undefined;
    const ids = this.cells(name).map((cell) => cell.trim().normalize("NFC"));
    const blank = ids.findIndex((id) => !id || (id[0] === "#" && this.missing.has(valueKey(id))));
    if (blank >= 0) throw this.error(blank, name, "the value is missing");
    return ids;
  }
}
