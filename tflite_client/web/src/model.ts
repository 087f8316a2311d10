/** A bundle's model in LiteRT.js: its signatures, on batches of any size up to its own. */

import { type CompiledModel, Tensor, loadAndCompile, loadLiteRt } from "@litertjs/core";
import { range, sizeOf } from "./arrays";
import type { Bytes } from "./bytes";
import { sleep } from "./connection";
import { FedAvgError } from "./errors";
import { type Example, type Row, asFeatures } from "./examples";
import type { Manifest } from "./manifest";
import { tell } from "./progress";

const CACHE_BYTES = 2 ** 26;
const BREATH_MILLISECONDS = 200;

export type Inputs = Record<string, ArrayLike<number>>;
export type Chunk = Record<"x" | "y" | "mask", ArrayLike<number>>;

export interface Runtime {
  loader: string;
  wasm: string;
}

let loading: Promise<unknown> | undefined;

function startRuntime({ loader, wasm }: Runtime): Promise<unknown> {
  // The loader would look beside the worker, under a name that a bundler changes.
  Object.assign(self, { Module: { locateFile: () => wasm, printErr: () => undefined } });
  return loadLiteRt(loader).catch((error: Error) => {
    loading = undefined;
    throw new FedAvgError(`This browser cannot load the LiteRT runtime: ${error.message}`);
  });
}

export class LiteModel {
  signal: AbortSignal | undefined;
  /** The outputs of the frozen front. Once it is full, further examples are computed each time. */
  private readonly encoded = new WeakMap<Row, Float32Array>();
  private encodedCount = 0;
  private lastBreath = 0;

  private constructor(
    readonly manifest: Manifest,
    private readonly model: CompiledModel,
  ) {}

  static async load(manifest: Manifest, content: Bytes, runtime: Runtime): Promise<LiteModel> {
    await (loading ??= startRuntime(runtime));
    return new LiteModel(manifest, await loadAndCompile(content, { accelerator: "wasm" }));
  }

  delete(): void {
    this.model.delete();
  }

  /** Inputs that the signature lacks are passed over. Those that are not given are zeros. */
  async call(signature: string, given: Inputs = {}): Promise<Record<string, Float32Array>> {
    if (performance.now() > this.lastBreath + BREATH_MILLISECONDS) {
      await sleep(0, this.signal); // Else the worker would not hear a stop.
      this.lastBreath = performance.now();
    }
    const runner = this.model.signatures[signature];
    const inputs: Record<string, Tensor> = {};
    let outputs: Record<string, Tensor> = {};
    try {
      for (const { name, shape, dtype } of runner.getInputDetails()) {
        const values = new (dtype === "int32" ? Int32Array : Float32Array)(sizeOf([...shape]));
        values.set(given[name] ?? []);
        inputs[name] = new Tensor(values, [...shape]);
      }
      outputs = await runner.run(inputs);
      const named = Object.entries(outputs);
      return Object.fromEntries(named.map(([n, one]) => [n, new Float32Array(one.toTypedArray())]));
    } catch (error) {
      throw new FedAvgError(`The model cannot take this data: ${(error as Error).message}`);
    } finally {
      for (const one of [...Object.values(inputs), ...Object.values(outputs)]) one.delete();
    }
  }

  private async taken(row: Row): Promise<Float32Array> {
    if (!this.manifest.has_front) return asFeatures(row);
    let features = this.encoded.get(row);
    if (!features) {
      ({ features } = await this.call("encode", { x: asFeatures(row) }));
      if (++this.encodedCount * features.byteLength < CACHE_BYTES) this.encoded.set(row, features);
      if (this.encodedCount % 50 === 0) {
        tell("working", `The frozen layers: ${this.encodedCount} examples so far.`);
      }
    }
    return features;
  }

  /** As inputs of the model's size. The last is padded with real rows, as zeros may give NaN. */
  async *chunks(examples: Example[]): AsyncGenerator<Chunk> {
    const size = this.manifest.batch_size;
    for (let first = 0; first < examples.length; first += size) {
      const [own, rows] = [examples.slice(first, first + size), [] as Float32Array[]];
      for (const { x } of own) rows.push(await this.taken(x));
      const x = new Float32Array(size * rows[0].length);
      for (const at of range(size)) x.set(rows[at % own.length], at * rows[0].length);
      const y = range(size).flatMap((at) => own[at % own.length].y);
      yield { x, y, mask: range(size).map((at) => Number(at < own.length)) };
    }
  }
}
