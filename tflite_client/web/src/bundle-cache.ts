/** Downloads a bundle's files once, and keeps each under its hash. */

import { bytesToHex } from "@noble/hashes/utils.js";
import { gunzipSync } from "fflate";
import { type Bytes, joined } from "./bytes";
import { type Connection, reasonOf } from "./connection";
import { FedAvgError } from "./errors";
import { type Manifest, parseManifest } from "./manifest";
import { tell } from "./progress";
import { cacheFile, cachedFile } from "./store";

const RANGE_BYTES = 2 ** 21;

const hashOf = async (content: Bytes): Promise<string> =>
  bytesToHex(new Uint8Array(await crypto.subtle.digest("SHA-256", content)));

/** A range at a time, so that a lost connection loses little. */
async function download(server: Connection, path: string): Promise<Bytes> {
  const parts: Bytes[] = [];
  for (let done = 0; ;) {
    const headers = { Range: `bytes=${done}-${done + RANGE_BYTES - 1}` };
    const answer = await server.request("GET", path, { headers });
    if (answer.status === 200) return answer.body;
    if (answer.status !== 206) {
      throw new FedAvgError(`The server does not give its model: ${reasonOf(answer)}.`);
    }
    parts.push(answer.body);
    done += answer.body.length;
    const size = Number(answer.headers.get("Content-Range")?.split("/")[1]);
    if (!(done < size && answer.body.length)) return joined(...parts);
    tell("working", `Downloading the model: ${Math.round((100 * done) / size)}%.`);
  }
}

async function file(server: Connection, bundle: string, name: string, hash: string) {
  if (!/^[0-9a-f]{64}$/.test(bundle)) {
    throw new FedAvgError("The server names its bundle by something that is not a SHA-256 hash.");
  }
  const cached = await cachedFile(hash);
  if (cached && (await hashOf(cached)) === hash) return cached;
  const content = gunzipSync(await download(server, `bundles/${bundle}/${name}.gz`));
  if ((await hashOf(content)) !== hash) {
    throw new FedAvgError(`The server's ${name} does not have the hash that it announced.`);
  }
  await cacheFile(hash, content);
  return content;
}

export const fetchManifest = async (server: Connection, bundle: string): Promise<Manifest> =>
  parseManifest(await file(server, bundle, "manifest.json", bundle));

export const fetchModel = (server: Connection, bundle: string, manifest: Manifest) =>
  file(server, bundle, "model.tflite", manifest.sha256);
