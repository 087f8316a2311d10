/** What outlasts the tab: the device's key, bundles, kept state and the audit log. Never a row. */

import { hmac } from "@noble/hashes/hmac.js";
import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex } from "@noble/hashes/utils.js";
import * as idb from "idb-keyval";
import { type Bytes, randomBytes, utf8 } from "./bytes";
import { notice } from "./progress";
import type { LastCounted } from "./wire/protocol";

const FORMAT_VERSION = 1;
const storeOf = (name: string) => idb.createStore(`tff-fedavg/${FORMAT_VERSION}/${name}`, name);
const [identity, bundles, kept, audit] = ["identity", "bundles", "kept", "audit"].map(storeOf);

/** It differs from host to host, so that no server can pose as the device to another. */
export async function deviceKey(host: string, clientId: string): Promise<string> {
  await idb.update<Bytes>("secret", (secret) => secret ?? randomBytes(32), identity);
  const secret = await idb.get<Bytes>("secret", identity);
  return bytesToHex(hmac(sha256, secret!, utf8(`${host}\0${clientId}`)));
}

export const cachedFile = (hash: string): Promise<Bytes | undefined> => idb.get(hash, bundles);

/** Without room for it, it is fetched again the next time. */
export const cacheFile = (hash: string, content: Bytes): Promise<void> =>
  idb.set(hash, content, bundles).catch(() => undefined);

type Rounds = Map<number, Float32Array>;

/** A device's own state between rounds. The server says which of its rounds counted last. */
export class KeptState {
  private readonly key: string[];

  constructor(
    clientId: string,
    private readonly last: LastCounted,
  ) {
    this.key = [last.run, clientId];
  }

  async load(): Promise<Float32Array | undefined> {
    const state = (await idb.get<Rounds>(this.key, kept))?.get(this.last.round);
    if (this.last.round && !state) {
      notice(`This device's state of round ${this.last.round} is lost. It starts afresh.`);
    }
    return state;
  }

  /** One more is kept, for a server that has to go back to its older checkpoint. */
  save(round: number, state: Float32Array): Promise<void> {
    const next = (rounds: Rounds = new Map()) => {
      const counted = [...rounds].filter(([number]) => number <= this.last.round);
      return new Map([...counted.sort(([a], [b]) => a - b).slice(-2), [round, state]]);
    };
    return idb.update<Rounds>(this.key, next, kept);
  }
}

/** A line of the Python client's audit.jsonl. */
export interface AuditLine {
  format_version: number;
  time: string;
  server: string;
  client_id: string;
  kind: string;
  size: number;
  content: unknown;
}

let linesWritten = 0;

export function addToAudit(line: Omit<AuditLine, "format_version" | "time">): Promise<void> {
  const time = new Date().toISOString();
  const key = [time, linesWritten++, line.client_id];
  return idb.set(key, { format_version: FORMAT_VERSION, time, ...line }, audit);
}

export const auditLines = (): Promise<AuditLine[]> => idb.values(audit);
