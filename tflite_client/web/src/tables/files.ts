/** A table's cells as text, row by row, in each way that its file might be read. */

import { CsvError, type Options, parse } from "csv-parse/browser/esm/sync";
import { chardet } from "jschardet";
import { distinct } from "../arrays";
import { FedAvgError } from "../errors";

const MAX_BYTES = 2 ** 28;
const DELIMITERS = [",", ";", "\t", "|", " "];
const SEARCHED_CHARACTERS = 2 ** 21;
const ENCODINGS: Record<string, string> = {
  "utf-8": "utf-8",
  "utf-8-sig": "utf-8",
  "utf-16": "utf-16le",
  "utf-16-le": "utf-16le",
  "utf-16-be": "utf-16be",
  cp1252: "windows-1252",
};

export type Cell = string | number | boolean | Date | null | undefined;
export type Rows = Record<string, Cell>[];

/** A row's number, as a spreadsheet shows it, and its cells. */
export type Line = [number, string[]];

export interface Grid {
  /** Empty for rows that were given as values. */
  delimiter: string;
  /** The first hundred filled rows, among which the header is. */
  first(): Line[];
  all(): Line[];
}

export interface TableSource {
  path: string;
  grids: Grid[];
  /** Columns that held numbers as values, and so have a decimal point in any country. */
  typed: number[];
}

/** Tab-separated text is often written without quoting, so its quotes need not pair up. */
function hasPlainQuotes(text: string): boolean {
  try {
    const rows = text.includes('"')
      ? parse(text, { delimiter: "\t", relax_column_count: true })
      : [];
    return rows.flat().some((cell) => cell.includes("\t") && /[\n\r]/.test(cell));
  } catch {
    return true;
  }
}

/** With a `limit`, broken quotes only end the reading. */
function linesOf(path: string, text: string, delimiter: string, limit?: number): Line[] {
  const lines: Line[] = [];
  let number = 0;
  const syntax: Options = {
    delimiter,
    quote: delimiter === "\t" && hasPlainQuotes(text) ? null : '"',
    record_delimiter: ["\r\n", "\n", "\r"],
    ltrim: true,
    relax_quotes: true,
    relax_column_count: true,
    to: limit && 10 * limit,
    on_record: (cells) => {
      number++;
      // A run of spaces is one separator.
      const own = delimiter === " " ? cells.filter(Boolean) : cells;
      if (cells.join("").trim()) lines.push([number, own]);
      return cells;
    },
  };
  try {
    parse(text, syntax);
  } catch (error) {
    if (!(error instanceof CsvError)) throw error;
    if (!limit) throw new FedAvgError(`${path}, row ${number + 1}: broken quotes.`);
  }
  return lines.slice(0, limit);
}

async function textOf(file: File): Promise<string> {
  if (file.size > MAX_BYTES) {
    throw new FedAvgError(`${file.name} is over a browser's limit of 256 MiB for a table.`);
  }
  const bytes = new Uint8Array(await file.arrayBuffer());
  const { encoding } = chardet.detect(bytes, {
    includeEncodings: Object.keys(ENCODINGS),
    maxBytes: file.size + 1,
    compatNames: false,
  });
  if (!encoding) {
    throw new FedAvgError(
      `${file.name} is a workbook, an archive or otherwise not text. Save it as CSV.`,
    );
  }
  return new TextDecoder(bytes[0] === 0xfe ? "utf-16be" : ENCODINGS[encoding]).decode(bytes);
}

function asText(cell: Cell): string {
  if (cell instanceof Date) return cell.toISOString();
  return Number.isNaN(cell) ? "" : String(cell ?? "");
}

function ofRows(rows: Rows): TableSource {
  const names = distinct(rows.flatMap((row) => Object.keys(row)));
  const lines = rows.map((row, at): Line => [at + 1, names.map((name) => asText(row[name]))]);
  lines.unshift([0, names]);
  const isTyped = (name: string) => rows.some((row) => typeof row[name] === "number");
  const grid = { delimiter: "", first: () => lines.slice(0, 1), all: () => lines };
  const typed = names.flatMap((name, at) => (isTyped(name) ? [at] : []));
  return { path: "The table", grids: [grid], typed };
}

export async function tableSource(table: File | Rows): Promise<TableSource> {
  if (Array.isArray(table)) return ofRows(table);
  const [path, text] = [table.name, (await textOf(table)).replaceAll("\x1a", "")];
  const grids = DELIMITERS.map((delimiter) => ({
    delimiter,
    first: () => linesOf(path, text.slice(0, SEARCHED_CHARACTERS), delimiter, 100),
    all: () => linesOf(path, text, delimiter),
  }));
  return { path, grids, typed: [] };
}
