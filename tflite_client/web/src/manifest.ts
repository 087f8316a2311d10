/** A bundle's manifest.json. docs/bundle.md specifies it. */

import { type Bytes, parseJson } from "./bytes";
import { FedAvgError } from "./errors";
import type { Schema } from "./tables/preprocessing";
import { checked } from "./wire/protocol";

const FORMAT_VERSION = 4;
const KEYS =
  "format_version sha256 batch_size inputs tensors num_outputs has_batch_statistics data " +
  "operators exchange outputs preprocessing output_kind inference has_front";
const DATA_KEYS =
  "input_shape num_classes label_shape class_names feature_names feature_mean feature_scale " +
  "targets inputs outputs target_names target_mean target_scale is_weighted is_padded " +
  "survival_times encoder";

export interface Field {
  name: string;
  shape: number[];
  dtype?: string;
}

export interface DataSpec {
  input_shape: number[];
  label_shape: number[];
  num_classes: number;
  class_names?: string[] | null;
  feature_names?: string[] | null;
  feature_mean?: number[] | null;
  feature_scale?: number[] | null;
  targets?: string;
  inputs?: Field[];
  outputs?: Field[];
  target_names?: string[];
  is_weighted?: boolean;
  is_padded?: boolean;
  survival_times?: number[];
  horizon?: number;
  encoder?: { image?: { crops: boolean } };
}

export interface Manifest {
  format_version: number;
  sha256: string;
  batch_size: number;
  tensors: { shape: number[]; local?: boolean }[];
  has_batch_statistics: boolean;
  data: DataSpec;
  exchange?: { broadcast: number; upload: number; kept: number } | null;
  preprocessing?: Schema | null;
  output_kind?: string;
  has_front?: boolean;
}

export const NO_WINDOWS =
  "The run trains on windows of rows, which need the Python or Java client.";

export function parseManifest(content: Bytes): Manifest {
  const manifest = parseJson<Manifest>(content);
  if (!(manifest.format_version >= 1 && manifest.format_version <= FORMAT_VERSION)) {
    throw new FedAvgError(
      `The bundle has format version ${manifest.format_version}, and this client reads versions ` +
        `up to ${FORMAT_VERSION}. Upgrade the client.`,
    );
  }
  if (typeof manifest.data.horizon === "number") throw new FedAvgError(NO_WINDOWS);
  checked(manifest.data, DATA_KEYS);
  for (const tensor of manifest.tensors) checked(tensor, "name shape trainable local");
  return checked(manifest, KEYS);
}
