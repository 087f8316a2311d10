/** Examples for a model that exists: from a table, images or arrays. */

import { among, count, distinct, median, variance } from "./arrays";
import { FedAvgError } from "./errors";
import { type Arrays, type Example, asFeatures, fromArrays } from "./examples";
import { general } from "./format";
import type { Rule } from "./holding-out";
import { type LabelledImage, pixels } from "./images";
import type { DataSpec, Manifest } from "./manifest";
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

const usualSize = (values: number[]): number => median(values.map(Math.abs));

function looksScaled(values: number[]): boolean {
  const deviation = Math.sqrt(variance(values));
  return usualSize(values) < 3 && deviation > 0.2 && deviation < 5;
}

/** Arrays count as scaled already. Refuses those that are plainly in the table's own units. */
function checkPrepared(examples: Example[], spec: DataSpec): void {
  if (!spec.feature_mean || spec.inputs || !examples.length) return;
  const rows = examples.map(({ x }) => asFeatures(x));
  const columns = spec.feature_mean.map((mean, at) => {
    const given = rows.map((row) => row[at]);
    const scaled = given.map((value) => (value - mean) / (spec.feature_scale?.[at] ?? 1));
    return { name: spec.feature_names?.[at] ?? at, given, scaled };
  });
  const raw = columns.filter(({ given, scaled }) => looksScaled(scaled) && !looksScaled(given));
  const prepared = count(
    columns,
    ({ given, scaled }) => looksScaled(given) && !looksScaled(scaled),
  );
  const areManyRaw = rows.length >= 10 && raw.length > Math.max(prepared, columns.length / 3);
  const far = columns.find(({ given, scaled }) => usualSize(given) > 15 && usualSize(scaled) < 4);
  if (!far && !areManyRaw) return;
  const { name, given } = far ?? raw[0];
  throw new FedAvgError(
    `The data is in the table's own units: '${name}' is near ${general(median(given))}, but ` +
      "arrays count as scaled already. Give the table itself.",
  );
}

export async function readDataset(
  source: Source,
  manifest: Manifest,
  reading: Reading,
): Promise<Dataset> {
  if ("table" in source) return fromTable(source, manifest, reading);
  const [spec, rule] = [manifest.data, ruleWithoutColumns(reading.site?.split)];
  if ("x" in source) {
    const examples = fromArrays(source, spec, reading.isLabelled);
    checkPrepared(examples, spec);
    return { examples, rule };
  }
  const x: Uint8Array[] = [];
  for (const image of source.images) x.push(await pixels(image, spec));
  const y = source.images.map(({ label }) => label ?? "");
  const places = source.images.map(({ name }, at) => ({ file: name ?? at }));
  return { examples: fromArrays({ x, y }, spec, reading.isLabelled), rule, places };
}
