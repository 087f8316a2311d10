/** Every browser's typed arrays are little-endian, as the protocol's numbers are. */

export type Bytes = Uint8Array<ArrayBuffer>;

export const utf8 = (text: string): Bytes => new TextEncoder().encode(text);
export const parseJson = <T>(bytes: Bytes): T => JSON.parse(new TextDecoder().decode(bytes)) as T;
export const randomBytes = (count: number): Bytes => crypto.getRandomValues(new Uint8Array(count));

export function joined(...parts: ArrayBufferView[]): Bytes {
  const whole = new Uint8Array(parts.reduce((size, part) => size + part.byteLength, 0));
  let at = 0;
  for (const part of parts) {
    whole.set(new Uint8Array(part.buffer, part.byteOffset, part.byteLength), at);
    at += part.byteLength;
  }
  return whole;
}

/** The low `width` bits of each value, least significant first. */
export function packed(values: ArrayLike<number>, width: number): Bytes {
  const bytes = new Uint8Array(Math.ceil((values.length * width) / 8));
  for (let i = 0, at = 0; i < values.length; i++) {
    for (let bit = 0; bit < width; bit++, at++) {
      bytes[Math.floor(at / 8)] |= ((values[i] >>> bit) & 1) << (at % 8);
    }
  }
  return bytes;
}

export const fromBase64 = (text: string): Bytes =>
  Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
