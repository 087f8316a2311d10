/** The Web Worker. Reading, training and all requests happen here, so the page stays responsive. */

import { expose, proxy } from "comlink";
import { Device, type Settings } from "./device";
import type { Runtime } from "./model";
import { type Progress, listen } from "./progress";

function open(settings: Settings, runtime: Runtime, onProgress: (event: Progress) => void) {
  listen(onProgress);
  return proxy(new Device(settings, runtime));
}

export type Open = typeof open;
expose(open);
