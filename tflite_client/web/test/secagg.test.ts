// A server that breaks the rules of secure aggregation gets nothing that would unmask an update.

import assert from "node:assert/strict";
import { test } from "node:test";
import { utf8 } from "../src/bytes";
import { LeftOutError } from "../src/errors";
import type { Task } from "../src/wire/protocol";
import { MaskedSender } from "../src/wire/secagg";
import { keyPair, publicText } from "../src/wire/secagg-primitives";
import type { Call } from "../src/wire/sending";

const key = await publicText(await keyPair());
const peer = { channel_key: key, mask_key: key };
const roster = { index: 0, threshold: 2, peers: { 1: peer, 2: peer } };

async function sentTo(answers: Record<string, object>): Promise<string[]> {
  const sent: string[] = [];
  const call: Call = async (method, path) => {
    if (method === "PUT") sent.push(path);
    const body = utf8(JSON.stringify(answers[path.replace("secure/", "")] ?? {}));
    return { status: 200, body, headers: new Headers() };
  };
  const sender = new MaskedSender(call, {} as Task, 2);
  await assert.rejects(sender.sums([1], { kind: "evaluation" }), LeftOutError);
  return sent;
}

test("no share goes out under a roster that would give the secret away", async () => {
  for (const change of [{ threshold: 1 }, { index: 1 }, { peers: { "-1": peer } }]) {
    assert.deepEqual(await sentTo({ roster: { ...roster, ...change } }), ["secure/keys"]);
  }
});

test("no report goes out without peers to hide it", async () => {
  for (const inbox of [{}, { 1: "00".repeat(82) }, { 0: "00".repeat(82) }]) {
    assert.deepEqual(await sentTo({ roster, inbox }), ["secure/keys", "secure/shares"]);
  }
});
