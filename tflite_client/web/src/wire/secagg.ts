/** A client's side of Bonawitz et al. (2017), "Practical Secure Aggregation", for one round. */

import { bytesToHex, hexToBytes } from "@noble/hashes/utils.js";
import { distinct } from "../arrays";
import { type Bytes, joined, parseJson, randomBytes } from "../bytes";
import type { Entry } from "../connection";
import { FedAvgError, LeftOutError } from "../errors";
import { GRID_KEYS, type Grid, type Update, onGrid, packedFor } from "./grid";
import { LARGEST, toLimbs } from "./metric-reports";
import { type Task, checked } from "./protocol";
import * as primitives from "./secagg-primitives";
import { type Call, Sender } from "./sending";

interface Roster {
  index: number;
  threshold: number;
  peers: Record<string, { channel_key: string; mask_key: string }>;
  grid?: Grid;
}

function checkRoster({ index, threshold, peers }: Roster): void {
  const holders = [index, ...Object.keys(peers).map(Number)];
  // A holder of -1 would get the polynomial at 0, which is the secret.
  const isIndex = (one: number) => Number.isInteger(one) && one >= 0 && one < 2 ** 31;
  const areSound = holders.every(isIndex) && distinct(holders).length === holders.length;
  if (!(areSound && Number.isInteger(threshold) && 2 <= threshold && threshold <= holders.length)) {
    throw new LeftOutError("the server's roster has a bad threshold or bad indices");
  }
}

export class MaskedSender extends Sender {
  override readonly largestSum = LARGEST;

  constructor(
    call: Call,
    task: Task,
    private readonly leastSurvivors: number,
  ) {
    super(call, task);
  }

  override update(update: Update): Promise<void> {
    return this.send({ kind: "masked update" }, (grid) => {
      if (!grid) throw new FedAvgError("The server's roster has no grid.");
      return onGrid(grid, update);
    });
  }

  override sums(values: number[], entry: Entry): Promise<void> {
    return this.send({ kind: `masked ${entry.kind}` }, () => toLimbs(values));
  }

  private async waitFor<T extends object>(name: string, known: string): Promise<T> {
    for (;;) {
      const answer = await this.call("GET", `secure/${name}`); // The server holds it for seconds.
      if (answer.status !== 202) return checked(parseJson<T>(answer.body), known);
    }
  }

  private async send(entry: Entry, encode: (grid?: Grid) => Uint32Array): Promise<void> {
    const [channelKey, maskKey] = [await primitives.keyPair(), await primitives.keyPair()];
    const seed = randomBytes(32);
    await this.call("PUT", "secure/keys", {
      body: {
        channel_key: await primitives.publicText(channelKey),
        mask_key: await primitives.publicText(maskKey),
      },
    });

    const roster = await this.waitFor<Roster>("roster", "index threshold peers grid");
    checkRoster(roster);
    const { index, threshold, peers } = roster;
    const ofKey = primitives.split(await primitives.privateScalar(maskKey), threshold);
    const ofSeed = primitives.split(seed, threshold);
    const sharesFor = (holder: number) => joined(ofKey(holder), ofSeed(holder));
    const channel = (peer: string) =>
      primitives.agree(channelKey, peers[peer].channel_key, "shares");
    const sealed: Record<string, string> = {};
    for (const peer of Object.keys(peers)) {
      const [key, content] = [await channel(peer), sharesFor(+peer)];
      sealed[peer] = bytesToHex(await primitives.sealing("encrypt", key, [index, +peer], content));
    }
    await this.call("PUT", "secure/shares", { body: sealed, entry: { kind: "secure/shares" } });

    const inbox = await this.waitFor<Record<string, string>>("inbox", "");
    const values = encode(checked(roster.grid, GRID_KEYS));
    const addMask = async (from: Bytes, sign: number) =>
      (await primitives.mask(from, values.length)).forEach((one, i) => (values[i] += sign * one));
    await addMask(seed, 1);
    const held = new Map([[index, sharesFor(index)]]);
    for (const [peer, text] of Object.entries(inbox)) {
      try {
        const [key, content] = [await channel(peer), hexToBytes(text)];
        held.set(+peer, await primitives.sealing("decrypt", key, [+peer, index], content));
      } catch {
        throw new LeftOutError(`the shares of peer ${peer} are not genuine`);
      }
      const agreed = await primitives.agree(maskKey, peers[peer].mask_key, "mask");
      await addMask(agreed, index < +peer ? 1 : -1);
    }
    if (held.size < threshold) {
      throw new LeftOutError("too few peers are left to hide this client's update");
    }
    await this.call("PUT", "report", { body: packedFor(roster.grid, values), entry });

    const named = await this.waitFor<{ survivors: number[] }>("survivors", "survivors");
    await this.reveal(held, new Set(named.survivors.filter((one) => held.has(one))), roster);
  }

  /** A share of each survivor's seed and of each other peer's key, so never both. */
  private async reveal(held: Map<number, Bytes>, survivors: Set<number>, roster: Roster) {
    const least = Math.max(roster.threshold, this.leastSurvivors);
    if (!survivors.has(roster.index) || survivors.size < least) {
      throw new LeftOutError("the server names too few survivors, or leaves this one out");
    }
    const size = primitives.SHARE_BYTES;
    const body: Record<number, string> = {};
    for (const [owner, both] of held) {
      body[owner] = bytesToHex(survivors.has(owner) ? both.slice(size) : both.slice(0, size));
    }
    await this.call("PUT", "secure/reveal", { body, entry: { kind: "secure/reveal" } });
  }
}
