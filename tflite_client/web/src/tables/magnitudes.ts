/** How large a site's numbers are, in steps of √2, so that other units show. */

import { clip, distinct, filled, known, max, sorted, tally } from "../arrays";
import { LEAST_ROWS } from "./options";

const [STEPS, STEP_OF_ONE, FEW_VALUES] = [160, 60, 10];

/** If nearly all have one value, a mean and a variance give away that one, and the rest. */
export const vary = (values: number[]): boolean =>
  values.length > 0 && values.length - max(tally(values).values()) >= LEAST_ROWS;

/** Of the sizes other than zero. A few distinct values may be codes, so they get leeway. */
export function quartiles(values: number[]): number[] | undefined {
  const sizes = sorted(values.filter(Boolean).map(Math.abs));
  if (!vary(known(values)) || sizes.length < LEAST_ROWS) return undefined;
  const leeway = distinct(sizes).length < FEW_VALUES ? 2 : 1;
  return [sizes[sizes.length >> 2] / leeway, sizes[(3 * sizes.length) >> 2] * leeway];
}

/** A 1 for each step between the quartiles, and a last one that counts the site. */
export function sizeVotes(values: number[]): number[] {
  const step = (size: number) => clip(STEP_OF_ONE + Math.floor(2 * Math.log2(size)), 0, STEPS - 1);
  const [votes, between] = [filled(STEPS + 1, 0), quartiles(values)?.map(step)];
  return between ? votes.fill(1, between[0], between[1] + 1).fill(1, STEPS) : votes;
}
