/** Examples given as arrays, checked against the model's form. */

import { filled, modulo, range, sizeOf } from "./arrays";
import { FedAvgError } from "./errors";
import type { DataSpec, Field } from "./manifest";
import { classNumbers, unknownClass } from "./tables/labels";

/** The label of a position in a sequence that counts in neither loss nor accuracy. */
export const PADDING = -1;
const EXACT_LIMIT = 2 ** 24;

/** Bytes are pixels, which the model takes divided by 255. */
export type Row = Float32Array | Uint8Array;

export interface Example {
  x: Row;
  y: number[];
}

export type Values = number | ArrayLike<number> | Values[];
export type Named = Record<string, Values>;

/** An entry for each example. Arrays for a table's model count as scaled already. */
export interface Arrays {
  x: (Values | Named)[];
  y?: (Values | Named | string)[];
  sampleWeight?: ArrayLike<number>;
}

export const asFeatures = (row: Row): Float32Array =>
  row instanceof Uint8Array ? Float32Array.from(row, (value) => value / 255) : row;

const isBytes = (values: unknown) =>
  values instanceof Uint8Array || values instanceof Uint8ClampedArray;
const isNamed = (values: unknown): values is Named => values?.constructor === Object;

function flat(values: Values): number[] {
  if (typeof values !== "object" || values === null) return [values];
  if (Array.isArray(values)) return values.flatMap(flat);
  return isBytes(values) ? Array.from(values, (value) => value / 255) : Array.from(values);
}

/** With a `fill`, a shorter sequence is padded. */
function sized(values: Values, shape: number[], place: string, fill?: number): number[] {
  const [found, size] = [flat(values), sizeOf(shape)];
  if (!found.every((value) => typeof value === "number" && Number.isFinite(Math.fround(value)))) {
    throw new FedAvgError(`${place} holds NaN, infinity or something that is no number.`);
  }
  if (fill !== undefined && found.length < size && found.length % sizeOf(shape.slice(1)) === 0) {
    return [...found, ...filled(size - found.length, fill)];
  }
  if (found.length !== size) {
    const wanted = `the shape (${shape.join(", ")}) is expected`;
    throw new FedAvgError(`${place} has ${found.length} values, but ${wanted}.`);
  }
  return found;
}

function packed(given: Named, fields: Field[] = [], place: string, fill?: number): number[] {
  const [found, wanted] = [Object.keys(given), fields.map((field) => field.name)];
  if (found.length !== wanted.length || !wanted.every((name) => name in given)) {
    const names = wanted.join(", ") || "one array";
    throw new FedAvgError(`${place} holds ${found.join(", ")}, in place of ${names}.`);
  }
  return fields.flatMap(({ name, shape, dtype }) => {
    const values = sized(given[name], shape, `${place}.${name}`, fill);
    if (dtype !== "int64") return values;
    const quotients = values.map((value) => Math.floor(value / EXACT_LIMIT));
    return [...values.map((value) => modulo(value, EXACT_LIMIT)), ...quotients];
  });
}

function features(given: Values | Named, spec: DataSpec, place: string): Row {
  if (isBytes(given) && given.length === sizeOf(spec.input_shape)) return new Uint8Array(given);
  const fill = spec.is_padded ? 0 : undefined;
  if (isNamed(given)) return Float32Array.from(packed(given, spec.inputs, place, fill));
  return Float32Array.from(sized(given, spec.input_shape, place, fill));
}

function labels(given: Values | Named | string, spec: DataSpec, place: string): number[] {
  const areClasses = (spec.targets ?? "classes") === "classes";
  if (typeof given === "string") {
    const names = spec.class_names ?? range(spec.num_classes).map(String);
    const [number] = classNumbers([given], names);
    if (number < 0) throw new FedAvgError(`${place}: ${unknownClass(given, names)}.`);
    given = number;
  }
  if (isBytes(given)) given = [...given];
  const fill = spec.is_padded && spec.label_shape.length ? (areClasses ? PADDING : 0) : undefined;
  const y = isNamed(given)
    ? packed(given, spec.outputs, place)
    : sized(given, spec.label_shape, place, fill);
  const lowest = spec.label_shape.length ? PADDING : 0;
  const isClass = (one: number) => Number.isInteger(one) && one >= lowest && one < spec.num_classes;
  if (areClasses && !y.every(isClass)) {
    const wrong = y.find((one) => !isClass(one));
    throw new FedAvgError(`${place} is ${wrong}; labels run from 0 to ${spec.num_classes - 1}.`);
  }
  const switches = { multilabel: y, survival: y.slice(1) }[spec.targets ?? ""] ?? [];
  if (switches.some((one) => one !== 0 && one !== 1) || (spec.targets === "survival" && y[0] < 0)) {
    throw new FedAvgError(`${place}: a time is 0 or more, and a label that is on or off 0 or 1.`);
  }
  return y;
}

/** A row of a spec that `is_weighted`. */
export const withWeight = (x: Row, weight: number): Row =>
  Float32Array.from([...asFeatures(x), weight]);

export function fromArrays(data: Arrays, spec: DataSpec, isLabelled: boolean): Example[] {
  const { x, y, sampleWeight } = data;
  const hasLabels = isLabelled && spec.targets !== "inputs";
  if (hasLabels && y?.length !== x.length) {
    throw new FedAvgError(`The data: x has ${x.length} examples, but y has ${y?.length ?? 0}.`);
  }
  if (sampleWeight && !spec.is_weighted) {
    throw new FedAvgError("The data has a sampleWeight, and the model was made without weights.");
  }
  return x.map((given, at) => {
    const [place, weight] = [`The data, example ${at}`, sampleWeight ? sampleWeight[at] : 1];
    if (!(weight >= 0 && weight < 1e38))
      throw new FedAvgError(`${place}: its weight is ${weight}.`);
    const row = features(given, spec, `${place}: x`);
    return {
      x: spec.is_weighted ? withWeight(row, weight) : row,
      y: hasLabels ? labels(y![at], spec, `${place}: y`) : [],
    };
  });
}
