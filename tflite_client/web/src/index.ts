/** A browser as a device of a tff-fedavg run. docs/browser.md has an example. */

import { type Remote, proxy, wrap } from "comlink";
import type { Data } from "./datasets";
import type { Device, Outcome, Settings } from "./device";
import type { Scores } from "./own-scores";
import type { Prediction } from "./predictions";
import type { Progress } from "./progress";
import type { AuditLine } from "./store";
import type { Terms } from "./terms";
import type { Open } from "./worker";

export type { Images, Table } from "./datasets";
export type { Arrays } from "./examples";
export type { LabelledImage } from "./images";
export type { PolicyKeys } from "./policy";
export type { AuditLine, Data, Outcome, Prediction, Progress, Scores, Settings, Terms };

export interface ClientOptions extends Settings {
  onProgress?: (event: Progress) => void;
}

/** Bad input, and a server's refusal, reject with an Error whose `name` is "FedAvgError". */
export class FederatedClient {
  private readonly worker: Worker;
  private readonly device: Promise<Remote<Device>>;
  private readonly ended: Promise<never>;

  constructor({ onProgress, ...settings }: ClientOptions) {
    if (!isSecureContext) {
      throw new Error("A browser keeps keys only for pages served over https, or on localhost.");
    }
    // Bundlers know these spellings, and copy the files.
    this.worker = new Worker(new URL("./worker.min.js", import.meta.url));
    const runtime = {
      loader: new URL("./litert.min.js", import.meta.url).href,
      wasm: new URL("./litert.wasm", import.meta.url).href,
    };
    this.ended = new Promise((_, reject) => {
      this.worker.onerror = () => reject(new Error("The client's worker has ended."));
    });
    const listener = proxy((event: Progress) => onProgress?.(event));
    this.device = wrap<Open>(this.worker)(settings, runtime, listener);
    this.ask(() => Promise.resolve()).catch(() => undefined); // The first call will say why.
  }

  private ask<T>(call: (device: Remote<Device>) => Promise<T>): Promise<T> {
    return Promise.race([this.device.then(call), this.ended]);
  }

  /** The device's examples. New ones may be given during a run, and count from the next round. */
  setData(data: Data): Promise<void> {
    return this.ask((device) => device.setData(data));
  }

  /** What the run uses, and what would leave. It checks any data, and sends none of it. */
  terms(): Promise<Terms> {
    return this.ask((device) => device.terms());
  }

  /** Takes part until the run ends, or until `stop`. */
  run(): Promise<Outcome> {
    return this.ask((device) => device.run());
  }

  stop(): Promise<void> {
    return this.ask((device) => device.stop());
  }

  /** With the server's newest model, or after the run with this device's final one. */
  predict(data: Data): Promise<Prediction[]> {
    return this.ask((device) => device.predict(data));
  }

  /** With the same model as `predict`. The scores stay here. */
  evaluate(data: Data): Promise<Scores> {
    return this.ask((device) => device.evaluate(data));
  }

  /** A line for each message that has left this browser under this name. */
  audit(): Promise<AuditLine[]> {
    return this.ask((device) => device.audit());
  }

  /** Frees the worker. Calls that are under way reject. */
  close(): void {
    this.worker.terminate();
    this.worker.dispatchEvent(new Event("error"));
  }
}
