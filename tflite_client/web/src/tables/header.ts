/** Finds a table's header and separator, and reads the rows under it as text. */

import { best, distinct, filled, range, sorted, tally } from "../arrays";
import { FedAvgError, UnfitError } from "../errors";
import { listed } from "../format";
import type { Grid, Line, TableSource } from "./files";
import { headerKey, respelled, words } from "./options";

const RAREST_FIRST = "\t;|, ";

export interface Layout {
  /** The header is the first row that holds these names. Rows above it are a title. */
  wanted: string[];
  /** Whether there may be only one column. */
  mayBeAlone?: boolean;
  /** Without a header: the ways in which the columns may be named. Default: by number. */
  layouts?: string[][];
}

type Found = [Grid, number, string[]];

const filledIn = (cells: string[]): string[] => cells.map((cell) => cell.trim()).filter(Boolean);

/** The commonest number of cells, or the larger of two, and the share of rows that have it. */
function usualWidth(lines: Line[]): [number, number] {
  const counts = [...tally(lines.map(([, cells]) => cells.length))];
  const [width, count] = best(counts, (pair) => pair.toReversed()) ?? [0, 0];
  return [width, count / Math.max(lines.length, 1)];
}

function findHeader({ path, grids }: TableSource, { wanted, mayBeAlone }: Layout): Found {
  const lacking = (names: string[]) => {
    const keys = new Set(names.map(headerKey));
    return wanted.filter((name) => !keys.has(headerKey(name)));
  };
  let widest: string[] = [];
  for (const grid of grids) {
    const [lines, isSpaced] = [grid.first(), grid.delimiter === " "];
    const [width] = usualWidth(lines);
    for (const [number, cells] of lines) {
      const named = respelled(filledIn(cells), wanted);
      const isWhole = named.length > 1 && (wanted.length || (cells.length >= width && width > 1));
      if (isWhole && !lacking(named).length) {
        const fits = cells.length >= width - 1 && width >= named.length;
        if (!isSpaced || fits) return [grid, number, cells];
      } else if (!isSpaced && !named.some((cell) => /^\d/.test(cell))) {
        widest = named.length > widest.length ? named : widest;
      }
    }
  }
  // A lone column's commas separate nothing.
  for (const grid of grids.filter((one) => mayBeAlone && "\t".includes(one.delimiter))) {
    for (const [number, cells] of grid.first()) {
      const named = respelled(filledIn(cells), wanted);
      if (named.length === 1 && !lacking(named).length) return [grid, number, cells];
    }
  }
  const missing = lacking(widest);
  const problem = missing.length ? `has no column '${missing[0]}'` : "has no feature columns";
  let found = widest.length ? ` Its columns seem to be: ${listed(widest).slice(0, 500)}.` : "";
  if (!widest.length || missing.some((name) => /^\d+$/.test(name))) {
    found += " If it has no header, give --noheader, and columns by number from 1.";
  }
  throw new UnfitError(`${path} ${problem}.${found}`, "column", missing[0]);
}

/** The separator is the one that cuts the most rows alike. Spaces are the last resort. */
function findColumns({ path, grids }: TableSource, { layouts = [] }: Layout): Found {
  const widths = layouts.map((names) => names.length);
  const choices = grids.flatMap((grid) => {
    const lines = grid.first();
    const [usual, share] = usualWidth(lines);
    const endsBlank = (at: number) => !lines.some(([, cells]) => filledIn(cells.slice(at)).length);
    let width = usual;
    while (width > 1 && !widths.includes(width) && endsBlank(width - 1)) width--;
    if (widths.includes(1) && !"\t".includes(grid.delimiter)) {
      // A lone text has commas by chance.
      const hasWords = lines.some(([, cells]) => cells.some((cell) => cell.trim().includes(" ")));
      const isUneven = share < 0.9 || lines.length < 5;
      if (width === 1 || grid.delimiter === " " || (hasWords && isUneven)) return [];
    }
    if (!(widths.length ? widths.includes(width) : width > 1)) return [];
    const isMarked = width > 1 && grid.delimiter !== " " && share >= 0.5;
    const rank = [+isMarked, Math.round(10 * share), -RAREST_FIRST.indexOf(grid.delimiter)];
    const [first] = lines.find(([, cells]) => cells.length >= width)!;
    const names = layouts[widths.indexOf(width)] ?? range(width).map((at) => String(at + 1));
    return [{ rank, found: [grid, Math.max(first - 1, 0), names] as Found }];
  });
  const chosen = best(choices, ({ rank }) => rank);
  if (chosen) return chosen.found;
  const counts = sorted(distinct(widths)).join(" or ") || "2 or more";
  throw new FedAvgError(`${path} does not have ${counts} columns.`);
}

export class Table {
  readonly path: string;
  readonly delimiter: string;
  readonly headerRow: number;
  readonly names: string[];
  /** Margins, or a row index that must not pass for a feature. */
  readonly unnamed: number[];
  private readonly grid: Grid;
  private readonly places = new Map<string, number>();

  /** A column takes the spelling of a `known` name that it resembles. */
  constructor(source: TableSource, hasHeader: boolean, layout: Layout, known: string[]) {
    const [grid, row, cells] = (hasHeader ? findHeader : findColumns)(source, layout);
    [this.path, this.grid, this.headerRow] = [source.path, grid, row];
    this.delimiter = grid.delimiter;
    const names = cells.map((cell) => words(cell.replaceAll("\ufeff", "")).join(" "));
    while (!names.at(-1)) names.pop();
    this.unnamed = range(names.length).filter((at) => !names[at]);
    const spelled = respelled(names, [...known, ...layout.wanted]);
    this.names = spelled.map((name, at) => name || `column ${at + 1}`);
    this.names.forEach((name, at) => {
      if (this.has(name)) throw this.error(row, at, "two columns have this name");
      this.places.set(headerKey(name), at);
    });
  }

  has(name: string): boolean {
    return this.places.has(headerKey(name));
  }

  column(name: string): number {
    const place = this.places.get(headerKey(name));
    if (place !== undefined) return place;
    throw new UnfitError(`${this.path} has no column '${name}'.`, "column", name);
  }

  error(row: number, column: number, problem: string, reason = "cells"): UnfitError {
    const name = this.names[column] ?? "";
    const place = `row ${row}, column ${name ? `'${name}'` : column + 1}`;
    return new UnfitError(`${this.path}, ${place}: ${problem}.`, reason, name);
  }

  /** Whether what was skipped as a title is as wide as the header. */
  hasRowsAbove(): boolean {
    const width = this.names.length - this.unnamed.length;
    const isWide = ([row, cells]: Line) => row < this.headerRow && filledIn(cells).length >= width;
    return this.delimiter !== " " && this.grid.first().some(isWide);
  }

  /** A row that may end early is filled up with empty cells. */
  body(mayEndAt: (count: number) => boolean): Line[] {
    const width = this.names.length;
    const lines = this.grid.all().filter(([row]) => row > this.headerRow);
    return lines.map(([row, cells]) => {
      if (cells.length < width && !mayEndAt(cells.length)) {
        throw this.error(row, cells.length, "the row ends before it");
      }
      if (filledIn(cells.slice(width)).length) {
        throw this.error(row, width, "the row has more cells than the header");
      }
      return [row, cells.length < width ? [...cells, ...filled(width - cells.length, "")] : cells];
    });
  }
}
