/** HTTP to a coordinator: how long to keep trying, and where secrets may go. */

import { bytesToHex } from "@noble/hashes/utils.js";
import { type Bytes, joined, parseJson, randomBytes, utf8 } from "./bytes";
import { FedAvgError } from "./errors";
import { tell } from "./progress";
import { addToAudit, deviceKey } from "./store";

const [PATIENCE, PATIENCE_ONCE_JOINED] = [10, 7 * 86400];
const [STALL_SECONDS, SLOWEST_LINK] = [30, 20_000];
const ADVICE: Record<string, string> = {
  id_in_use:
    "another device already uses this name. Choose another, or if this browser has lost its " +
    "storage, have the operator run `devices --forget`",
  needs_token: "behind a proxy, the operator must give the server an enrolment token",
  revoked: "the operator has revoked this device",
};

export interface Entry {
  kind: string;
  /** What the server can read of it. */
  content?: unknown;
}

export interface Request {
  body?: Bytes | object;
  headers?: Record<string, string>;
  entry?: Entry;
  /** It goes once, even after a stop. */
  isLastWord?: boolean;
}

export interface Answer {
  status: number;
  body: Bytes;
  headers: Headers;
}

export class NoAnswerError extends FedAvgError {}

export function reasonOf({ status, body }: Answer): string {
  if (body[0] !== utf8("{")[0]) return `HTTP ${status}, and not from a tff-fedavg coordinator`;
  const refusal = parseJson<{ reason?: string; missing?: string[] }>(body);
  const reason = refusal.reason ?? `HTTP ${status}`;
  if (refusal.missing) return `${reason}; this client lacks ${refusal.missing.join(", ")}`;
  return reason in ADVICE ? `${reason}; ${ADVICE[reason]}` : reason;
}

export function sleep(seconds: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const stop = () => reject(signal!.reason as Error);
    signal?.addEventListener("abort", stop, { once: true });
    setTimeout(() => resolve(signal?.removeEventListener("abort", stop)), 1000 * seconds);
  });
}

function addressOf(server: string): URL {
  const url = URL.canParse(server) ? new URL(server) : undefined;
  const isLocal = /^(localhost|127(\.\d+){3}|\[::1\])$/.test(url?.hostname ?? "");
  if (!url || !(url.protocol === "https:" || (url.protocol === "http:" && isLocal))) {
    throw new FedAvgError("The server must look like https://HOST:PORT or http://127.0.0.1:PORT.");
  }
  return url;
}

export class Connection {
  hasJoined = false;
  signal: AbortSignal | undefined;
  readonly url: string;
  private readonly secrets: Promise<Record<string, string>>;

  constructor(
    server: string,
    private readonly clientId: string,
    token?: string,
  ) {
    const address = addressOf(server);
    if (token && !/^[!-~]{16,}$/.test(token)) {
      throw new FedAvgError("A token must be 16 or more ASCII characters, without spaces.");
    }
    this.url = address.origin + address.pathname.replace(/\/$/, "");
    this.secrets = deviceKey(address.hostname, clientId).then((key) => ({
      "X-Device-Key": key,
      "X-Process": bytesToHex(randomBytes(8)),
      ...(token ? { Authorization: `Bearer ${token}` } : {}),
    }));
  }

  /** Every request of the protocol is safe to repeat. All but a GET enter the audit log. */
  async request(method: string, path: string, request: Request = {}): Promise<Answer> {
    const { body, entry } = request;
    const isJson = body !== undefined && !(body instanceof Uint8Array);
    const bytes = isJson ? utf8(JSON.stringify(body)) : body;
    const headers = { ...(await this.secrets), ...request.headers };
    if (isJson) headers["Content-Type"] = "application/json";
    if (method !== "GET") {
      const { kind, content = null } = entry ?? { kind: path, content: isJson ? body : null };
      const parties = { server: this.url, client_id: this.clientId };
      await addToAudit({ ...parties, kind, size: bytes?.length ?? 0, content });
    }
    const signal = request.isLastWord ? undefined : this.signal;
    const patience = request.isLastWord ? 0 : this.hasJoined ? PATIENCE_ONCE_JOINED : PATIENCE;
    for (let delay = 0.25, silent = 0; ; delay = Math.min(2 * delay, Math.max(silent / 4, 8), 60)) {
      const answer = await this.send(path, { method, headers, body: bytes }, signal);
      if (answer?.status === 401) throw new FedAvgError("The server refused the enrolment token.");
      if (answer && answer.status < 500 && ![408, 429].includes(answer.status)) return answer;
      if (silent >= patience) {
        const hint = "If it is running, it may need --allow_origin for this page";
        throw new NoAnswerError(`No answer from ${this.url}. ${hint}.`);
      }
      tell("waiting", `No answer from ${this.url}. Trying again.`);
      const asked = Math.min(Number(answer?.headers.get("Retry-After")), 3600);
      const seconds = asked || (delay * (1 + Math.random())) / 2;
      await sleep(seconds, signal);
      silent += seconds;
    }
  }

  /** Undefined if the connection fails or stalls. */
  private async send(path: string, init: RequestInit & { body?: Bytes }, signal?: AbortSignal) {
    signal?.throwIfAborted();
    const transfer = new AbortController();
    const abort = () => transfer.abort();
    signal?.addEventListener("abort", abort);
    // An upload's progress cannot be seen.
    let timer = setTimeout(abort, 1000 * (STALL_SECONDS + (init.body?.length ?? 0) / SLOWEST_LINK));
    try {
      const response = await fetch(`${this.url}/v1/${path}`, {
        ...init,
        signal: transfer.signal,
        cache: "no-store",
        redirect: "error", // The device's key would follow it to any host.
      });
      const [reader, blocks] = [response.body!.getReader(), [] as Bytes[]];
      for (let next = await reader.read(); !next.done; next = await reader.read()) {
        blocks.push(next.value);
        clearTimeout(timer);
        timer = setTimeout(abort, 1000 * STALL_SECONDS);
      }
      return { status: response.status, headers: response.headers, body: joined(...blocks) };
    } catch {
      signal?.throwIfAborted();
      return undefined;
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
    }
  }
}
