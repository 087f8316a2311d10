/** Values in messages, spelled as the Python client spells them. */

/** As %g. */
export function general(value: number, digits = 6): string {
  if (!value || !Number.isFinite(value)) return String(value);
  const [mantissa, exponent] = value.toExponential(digits - 1).split("e");
  const power = Number(exponent);
  if (power >= -4 && power < digits) return String(Number(`${mantissa}e${exponent}`));
  return `${Number(mantissa)}e${exponent[0]}${exponent.slice(1).padStart(2, "0")}`;
}

export const whole = (value: number): string => Math.round(value).toLocaleString("en-US");
export const percent = (share: number): string => `${(100 * share).toFixed(2)}%`;
export const plural = (count: number, noun: string): string =>
  `${count} ${noun}${count === 1 ? "" : "s"}`;
export const start = (text: string): string => [...text.trim()].slice(0, 40).join("");

export function quoted(cell: string): string {
  const text = start(cell);
  return text.includes("'") && !text.includes('"') ? `"${text}"` : `'${text}'`;
}

export const listed = (names: string[]): string =>
  names.slice(0, 20).join(", ") + (names.length > 20 ? ", …" : "");
