/** The one way from a table's rows to a model's inputs and labels. It comes with the bundle. */

import { count, distinct, range } from "../arrays";
import { FedAvgError } from "../errors";
import { type Example, withWeight } from "../examples";
import type { DataSpec, Manifest } from "../manifest";
import { checked } from "../wire/protocol";
import { type Column, type Values, columnOf } from "./columns";
import type { ColumnEntry } from "./columns/column";
import type { TableSource } from "./files";
import { classNumbers, leaveOutUnlabelled, targetsOf, unknownClass } from "./labels";
import { Margins } from "./margins";
import type { Known } from "./missing-codes";
import { LEAST_ROWS, OPTION_KEYS, type Options, type Spelling } from "./options";
import { namedAmong, optionsOf } from "./options";
import { Sheet } from "./sheet";
import { checkBlank, refuseCodes, refuseDifference, refuseOtherUnits } from "./value-checks";

const FORMAT_VERSION = 4;
const KEYS =
  `${OPTION_KEYS} format_version columns classes target_mean target_scale left_out width ` +
  "hides_rare decimal_mark separator filled_columns optional_columns target_usual checks_values";

/** Of rows that are trained on: they must be like the other sites', or are let off. */
export type Standing = "site" | "admitted";

/** docs/tables.md explains it. */
export interface Schema extends Partial<Options> {
  format_version?: number;
  columns: ColumnEntry[];
  classes?: string[] | null;
  target_mean?: number[];
  target_scale?: number[];
  target_usual?: (number[] | null)[];
  left_out?: [string, string][];
  width?: number;
  hides_rare?: boolean;
  decimal_mark?: string;
  separator?: string;
  filled_columns?: string[];
  optional_columns?: string[];
  checks_values?: boolean;
}

export const isTabular = ({ preprocessing, data }: Manifest): boolean =>
  Boolean(preprocessing ?? data.feature_names);

const trainedOn = (mean?: number | null, scale?: number | null): Known | undefined =>
  typeof mean === "number" && scale ? [mean, scale] : undefined;

/** A run of format version 1 has only the names and the scaling of its numeric columns. */
function schemaOf({ preprocessing, data }: Manifest): Schema {
  if (preprocessing) return preprocessing;
  if (!data.feature_names) throw new FedAvgError("The model was not made for a table.");
  const columns = data.feature_names.map((name, at) => ({
    name,
    kind: "number",
    mean: data.feature_mean?.[at],
    scale: data.feature_scale?.[at],
  }));
  return { columns, classes: data.class_names };
}

export class Preprocessing {
  readonly columns: Column[];
  readonly optional: string[];

  constructor(
    readonly schema: Schema,
    readonly options: Options,
    private readonly spec: Pick<DataSpec, "feature_mean" | "feature_scale" | "is_weighted">,
  ) {
    const version = checked(schema, KEYS).format_version ?? 1;
    if (version > FORMAT_VERSION) {
      throw new FedAvgError("The preprocessing is from a newer tff-fedavg. Upgrade to use it.");
    }
    if (version === 1 && schema.columns.some(({ kind }) => kind === "date")) {
      throw new FedAvgError("The model reads dates as version 1 did. Use the Python client.");
    }
    this.columns = schema.columns.map(columnOf);
    this.optional = schema.optional_columns ?? [];
  }

  static of(manifest: Manifest, spelling?: Spelling): Preprocessing {
    const schema = schemaOf(manifest);
    return new Preprocessing(schema, optionsOf(schema, spelling), manifest.data);
  }

  /** Of the columns that are read beside the labels. */
  get names(): string[] {
    const { weight_column } = this.options;
    return [...this.columns.map(({ name }) => name), ...(weight_column ? [weight_column] : [])];
  }

  get groups(): string[] {
    return (this.schema.left_out ?? []).filter(([, why]) => why === "group").map(([name]) => name);
  }

  /** Any other counts as missing in every row. */
  private readColumns(rows?: Sheet): Column[] {
    const absent = this.optional.filter((name) => !rows?.table.has(name));
    const ignored = [...namedAmong(this.names, this.options.ignore_columns), ...absent];
    return this.columns.filter(({ name }) => !ignored.includes(name));
  }

  /** Without a header, columns that are not needed may be there or not. */
  private layouts(isLabelled: boolean): string[][] {
    const { client_column: client, label_columns: labels } = this.options;
    const others = (this.schema.left_out ?? []).map(([name]) => name);
    const spare = [[], [client], [...others, client]];
    const absent = isLabelled ? spare : [[], ...spare.map((names) => [...labels, ...names])];
    const numbers = range(this.schema.width ?? 0).map((at) => String(at + 1));
    return absent.map((names) =>
      numbers.filter((n) => this.names.includes(n) || !names.includes(n)),
    );
  }

  read(source: TableSource, wantsLabels: boolean): Sheet {
    const { options, schema } = this;
    const isLabelled = wantsLabels && options.targets !== "inputs";
    const labels = isLabelled ? options.label_columns : [];
    if (isLabelled && !labels.length) {
      throw new FedAvgError("The model does not know its label column. Give --label_column.");
    }
    const features = this.readColumns().map(({ name }) => name);
    const wanted = [...features, ...labels];
    const rows = Sheet.read(source, options, {
      wanted,
      mayBeAlone: wanted.length === 1,
      layouts: schema.width ? this.layouts(isLabelled) : [wanted.map((_, at) => String(at + 1))],
      needed: isLabelled ? labels : features,
      isUnlabelled: !isLabelled,
      optional: this.optional,
    });
    const read = this.readColumns(rows);
    if (isLabelled) leaveOutUnlabelled(rows);
    const margins = new Margins(rows, read);
    margins.leaveOut("units");
    margins.leaveOut("summaries");
    if (schema.decimal_mark && !options.decimal) {
      const numeric = read.filter(({ kind }) => kind === "number").map(({ name }) => name);
      const hasTargets = !schema.classes && !/multilabel|survival/.test(options.targets ?? "");
      const names = hasTargets ? [...numeric, ...labels] : numeric;
      rows.followDecimal(names, schema.decimal_mark, schema.separator);
    }
    margins.leaveOut("sums");
    return rows;
  }

  /** It stops at what would mislead the model. */
  private parse(rows: Sheet, standing?: Standing): Values[] {
    const read = new Map(this.readColumns(rows).map((one) => [one, one.parse(rows, one.name)]));
    rows.reader.checkDecimalMark();
    const numbers = [...read]
      .filter(([{ kind }]) => kind === "number" && this.schema.checks_values)
      .map(([column, values]) => ({
        column,
        name: column.name,
        values: values as number[],
        trained: trainedOn(column.entry.mean, column.entry.scale),
      }));
    refuseCodes(rows, numbers);
    for (const one of numbers) {
      if (standing === "site") refuseDifference(rows, one.name, one.column, one.values);
      if (!standing) refuseOtherUnits(rows, one);
    }
    for (const [column, values] of read) {
      const wasFilled = this.schema.filled_columns?.includes(column.name) ?? false;
      checkBlank(rows, column, values, wasFilled && standing !== "admitted");
    }
    return this.columns.map((column) => read.get(column) ?? column.blank(rows.size));
  }

  private features(rows: Sheet, standing?: Standing): Float32Array[] {
    const values = this.parse(rows, standing);
    const encoded = this.columns.map((column, at) => column.encode(values[at], rows));
    const dense = encoded.filter((_, at) => !this.columns[at].isEmbedded);
    const embedded = encoded.filter((_, at) => this.columns[at].isEmbedded);
    const { feature_mean: means, feature_scale: scales } = this.spec;
    const scaled = (value: number, at: number) =>
      (value - (means?.[at] ?? 0)) / (scales?.[at] ?? 1);
    return range(rows.size).map((row) =>
      Float32Array.from([
        ...dense.flatMap((column) => column[row]).map(scaled),
        ...embedded.flatMap((column) => column[row]),
      ]),
    );
  }

  private targets(rows: Sheet, standing?: Standing): number[][] {
    const { schema, options } = this;
    const columns = targetsOf(rows).map((values, at) => ({
      name: options.label_columns[at],
      values,
      trained: trainedOn(schema.target_mean?.[at], schema.target_scale?.[at]),
      usual: schema.target_usual?.[at],
    }));
    if (schema.checks_values) refuseCodes(rows, columns);
    for (const { name, usual, values } of standing === "site" ? columns : []) {
      refuseDifference(rows, name, columnOf({ name, kind: "number", usual }), values);
    }
    const y = range(rows.size).map((row) => columns.map(({ values }) => values[row]));
    return schema.classes ? y.map((row) => [row.indexOf(1)]) : y;
  }

  /** It may leave rows out. */
  private labels(rows: Sheet, standing?: Standing): number[][] {
    const { classes, hides_rare } = this.schema;
    if (!classes || this.options.targets === "one_hot") return this.targets(rows, standing);
    const [name] = this.options.label_columns;
    const cells = rows.cells(name);
    const y = classNumbers(cells, classes);
    for (const label of distinct(cells.filter((_, at) => y[at] < 0))) {
      if (!hides_rare || count(cells, (cell) => cell === label) >= LEAST_ROWS) {
        throw rows.error(cells.indexOf(label), name, unknownClass(label, classes), "labels");
      }
    }
    const areRare = y.map((label) => label < 0);
    rows.leaveOut(areRare, "of a class that is too rare to have been named to the server");
    return y.filter((label) => label >= 0).map((label) => [label]);
  }

  examples(rows: Sheet, isLabelled: boolean, standing?: Standing): Example[] {
    const y = isLabelled && this.options.targets !== "inputs" ? this.labels(rows, standing) : [];
    const x = this.features(rows, standing);
    const name = isLabelled ? this.options.weight_column : null;
    const weights = name ? rows.numbers(name) : [];
    const wrong = weights.findIndex((weight) => !(weight >= 0));
    if (wrong >= 0) throw rows.error(wrong, name!, "a weight must be a number, 0 or more");
    return x.map((row, at) => ({
      x: this.spec.is_weighted ? withWeight(row, weights[at] ?? 1) : row,
      y: y[at] ?? [],
    }));
  }
}
