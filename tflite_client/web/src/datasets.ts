/** Examples for a model that exists: from a table, images or arrays. */

import { among, distinct } from "./arrays";
import { FedAvgError } from "./errors";
import { type Arrays, type Example, fromArrays } from "./examples";
import type { Rule } from "./holding-out";
import { type LabelledImage, pixels } from "./images";
import type { Manifest } from "./manifest";
import { notice } from "./progress";
import { type Rows, type TableSource, tableSource } from "./tables/files";
import type { Spelling } from "./tables/options";
import { Preprocessing, type Standing } from "./tables/preprocessing";
import { ruleFor } from "./tables/splitting";
import type { Split } from "./wire/protocol";

/** A CSV file, or rows of cells by their columns' names. Free text is a cell like any other. */
export interface Table extends Spelling {
  table: File | Rows;
}

export interface Images {
  images: LabelledImage[];
}

export type Data = Table | Images | Arrays;

export type ReadTable = Spelling & { table: TableSource };

/** Data whose file, if it is a table's, has been read. */
export type Source = ReadTable | Images | Arrays;

export interface Reading {
  isLabelled: boolean;
  /** For a site's own examples. */
  site?: { clientId: string; standing: Standing; split?: Split };
}

export interface Dataset {
  examples: Example[];
  rule: Rule;
  /** Where each example came from: its `row` or its `file`. */
  places?: Record<string, string | number>[];
}

export async function sourceOf(data: Data): Promise<Source> {
  return "table" in data ? { ...data, table: await tableSource(data.table) } : data;
}

function fromTable(source: ReadTable, manifest: Manifest, { isLabelled, site }: Reading) {
  const table = Preprocessing.of(manifest, source);
  const rows = table.read(source.table, isLabelled);
  const examples = table.examples(rows, isLabelled, site?.standing);
  const owners = site ? (rows.owners() ?? []) : [];
  const isShared = site && owners.includes(site.clientId) && distinct(owners).length > 1;
  const own = examples.map((_, at) => !isShared || owners[at] === site.clientId);
  const chosen = among(examples, own);
  if (isShared) {
    const share = `${chosen.length} of ${own.length} examples`;
    notice(`Using the ${share} that belong to '${site.clientId}'.`);
  }
  const rule: Rule = site?.split ? ruleFor(table, rows, examples, site.split, own) : { by: "rows" };
  return { examples: chosen, rule, places: among(rows.rowNumbers, own).map((row) => ({ row })) };
}

function ruleWithoutColumns(split?: Split): Rule {
  if (split?.split_by === "client") return { by: "client" };
  if (!split || (/auto|rows/.test(split.split_by) && !split.group_column && !split.time_column)) {
    return { by: "rows" };
  }
  throw new FedAvgError("The run holds rows out by a column, and this client has arrays.");
}

export async function readDataset(
  source: Source,
  manifest: Manifest,
  reading: Reading,
): Promise<Dataset> {
  if ("table" in source) return fromTable(source, manifest, reading);
  const [spec, rule] = [manifest.data, ruleWithoutColumns(reading.site?.split)];
  if ("x" in source) return { examples: fromArrays(source, spec, reading.isLabelled), rule };
  const x: Uint8Array[] = [];
  for (const image of source.images) x.push(await pixels(image, spec));
  const y = source.images.map(({ label }) => label ?? "");
  const places = source.images.map(({ name }, at) => ({ file: name ?? at }));
  return { examples: fromArrays({ x, y }, spec, reading.isLabelled), rule, places };
}
