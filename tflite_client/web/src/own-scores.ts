/** How the model does on a site's own examples, from the bundle's sums. */

import { max, mean, sum } from "./arrays";
import { general, percent, whole } from "./format";
import { type Rule, question } from "./holding-out";
import { type Sums, rowsOf } from "./wire/metric-reports";

const TIME_BINS = 32;

export interface Scores {
  /** How many labels were scored. */
  count: number;
  loss: number;
  metric: "accuracy" | "rmse" | "c_index" | "loss";
  value: number;
  /** The same metric for the best constant prediction. */
  constant?: number;
}

/** Harrell's, from counts by time, by event and by risk. Pairs within one bin of time are ties. */
function cIndex(counts: number[]): number {
  const bins = rowsOf(counts, TIME_BINS).map((bin) => rowsOf(bin, 2));
  const earlier = bins[0][0].map(() => 0);
  let [concordant, pairs] = [0, 0];
  for (const [censored, events] of bins) {
    const [seen, lost, before] = [sum(events), sum(censored), sum(earlier)];
    const ties = (seen * (seen - 1 + lost)) / 2;
    let above = before;
    earlier.forEach((same, risk) => {
      concordant += (censored[risk] + events[risk]) * (above - same / 2);
      above -= same;
      earlier[risk] += events[risk];
    });
    concordant += ties / 2;
    pairs += ties + before * (seen + lost);
  }
  return concordant / pairs;
}

export function scoresOf(sums: Sums): Scores {
  const count = sums.count?.[0] ?? 0;
  const plain = { count, loss: sums.loss?.[0] / count };
  if (sums.classes) {
    const [actual, , hits] = rowsOf(sums.classes, 3);
    const [value, constant] = [sum(hits) / sum(actual), max(actual) / sum(actual)];
    return { ...plain, metric: "accuracy", value, constant };
  }
  if (sums.labels) {
    const [actual, predicted, hits, all] = rowsOf(sums.labels, 4);
    const value = mean(all.map((n, i) => (n - actual[i] - predicted[i] + 2 * hits[i]) / n));
    const constant = mean(all.map((n, i) => Math.max(actual[i], n - actual[i]) / n));
    return { ...plain, metric: "accuracy", value, constant };
  }
  if (sums.errors) {
    const [, squared, totals, squares] = rowsOf(sums.errors, 4);
    const spread = mean(totals.map((total, i) => squares[i] / count - (total / count) ** 2));
    const [value, constant] = [mean(squared) / count, Math.max(spread, 0)].map(Math.sqrt);
    return { ...plain, metric: "rmse", value, constant };
  }
  if (sums.concordance) {
    return { ...plain, metric: "c_index", value: cIndex(sums.concordance), constant: 0.5 };
  }
  if (sums.correct) return { ...plain, metric: "accuracy", value: sums.correct[0] / count };
  return { ...plain, metric: "loss", value: plain.loss };
}

export function describe({ count, metric, value, constant }: Scores, rule: Rule): string {
  if (!count) return "no example is held out here";
  const shown = (score: number) => (metric === "accuracy" ? percent(score) : general(score, 4));
  const beside = constant === undefined ? "" : `; a constant scores ${shown(constant)}`;
  const scored = `${metric} ${shown(value)} on ${whole(count)} held-out labels`;
  return `${scored}${beside}. They are ${question(rule)}`;
}
