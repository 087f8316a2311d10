/** The building blocks of secure aggregation. All but Shamir's scheme are WebCrypto's. */

import { bytesToHex, hexToBytes } from "@noble/hashes/utils.js";
import { range } from "../arrays";
import { type Bytes, fromBase64, randomBytes, utf8 } from "../bytes";

const PRIME = 2n ** 256n + 297n;
const CURVE = { name: "ECDH", namedCurve: "P-256" };
export const SHARE_BYTES = 33;

const asNumber = (bytes: Bytes): bigint => BigInt(`0x${bytesToHex(bytes)}`);

export const keyPair = (): Promise<CryptoKeyPair> =>
  crypto.subtle.generateKey(CURVE, true, ["deriveBits"]);

export const publicText = async (pair: CryptoKeyPair): Promise<string> =>
  bytesToHex(new Uint8Array(await crypto.subtle.exportKey("spki", pair.publicKey)));

export const privateScalar = async (pair: CryptoKeyPair): Promise<Bytes> =>
  fromBase64((await crypto.subtle.exportKey("jwk", pair.privateKey)).d!);

export async function agree(own: CryptoKeyPair, other: string, purpose: string): Promise<Bytes> {
  const { subtle } = crypto;
  const theirs = await subtle.importKey("spki", hexToBytes(other), CURVE, false, []);
  const shared = await subtle.deriveBits({ name: "ECDH", public: theirs }, own.privateKey, 256);
  const key = await subtle.importKey("raw", shared, "HKDF", false, ["deriveBits"]);
  const info = utf8(`tff-fedavg v1 ${purpose}`);
  const derivation = { name: "HKDF", hash: "SHA-256", salt: new Uint8Array(), info };
  return new Uint8Array(await subtle.deriveBits(derivation, key, 256));
}

/** Keys are new in each round, and each carries one message in each direction. */
export async function sealing(
  way: "encrypt" | "decrypt",
  secret: Bytes,
  [sender, receiver]: number[],
  content: Bytes,
): Promise<Bytes> {
  const key = await crypto.subtle.importKey("raw", secret, "AES-GCM", false, [way]);
  const iv = Uint32Array.of(sender, receiver, 0);
  return new Uint8Array(await crypto.subtle[way]({ name: "AES-GCM", iv }, key, content));
}

export async function mask(seed: Bytes, count: number): Promise<Uint32Array> {
  const key = await crypto.subtle.importKey("raw", seed, "AES-CTR", false, ["encrypt"]);
  const stream = { name: "AES-CTR", counter: new Uint8Array(16), length: 64 };
  return new Uint32Array(await crypto.subtle.encrypt(stream, key, new Uint8Array(4 * count)));
}

/** Shamir's scheme. Holder i gets the polynomial's value at i + 1. */
export function split(secret: Bytes, threshold: number): (holder: number) => Bytes {
  // With twice the prime's bits, the remainder's bias is below 2⁻²⁵⁵.
  const random = range(threshold - 1).map(() => asNumber(randomBytes(64)) % PRIME);
  const coefficients = [...random, asNumber(secret)];
  return (holder) => {
    const value = coefficients.reduce((total, one) => (total * BigInt(holder + 1) + one) % PRIME);
    return hexToBytes(value.toString(16).padStart(2 * SHARE_BYTES, "0"));
  };
}
