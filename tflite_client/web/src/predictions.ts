/** A model's outputs in the user's terms: classes by name, probabilities, and numbers in units. */

import { max, mean, range, sizeOf, sum } from "./arrays";
import { type Example, asFeatures } from "./examples";
import type { DataSpec, Manifest } from "./manifest";
import { rowsOf } from "./wire/metric-reports";

const MOST_COLUMNS = 1000;

/** One example's columns by name, as `predict` writes them. */
export type Prediction = Record<string, string | number>;

const sigmoid = (logit: number): number => (1 + Math.tanh(logit / 2)) / 2;
const nameIn = (names: string[] | null | undefined) => (at: number) => names?.[at] ?? String(at);

function each(prefix: string, name: (at: number) => string, values: number[]): Prediction {
  const shown = values.length <= MOST_COLUMNS ? values : [];
  return Object.fromEntries(shown.map((value, at) => [`${prefix}_${name(at)}`, value]));
}

function chancesOf(outputs: number[], areLogits: boolean): number[] {
  if (outputs.length === 1) {
    const chance = areLogits ? sigmoid(outputs[0]) : outputs[0];
    return [1 - chance, chance];
  }
  if (!areLogits) return outputs;
  const most = max(outputs);
  const powers = outputs.map((logit) => Math.exp(logit - most));
  const total = sum(powers);
  return powers.map((power) => power / total);
}

function classes(outputs: number[], areLogits: boolean, spec: DataSpec): Prediction {
  const steps = rowsOf(outputs, sizeOf(spec.label_shape)).map((one) => chancesOf(one, areLogits));
  const [name, chosen] = [nameIn(spec.class_names), steps.map((one) => one.indexOf(max(one)))];
  if (spec.label_shape.length) return { prediction: chosen.map(name).join(";") };
  return {
    prediction: spec.class_names ? name(chosen[0]) : chosen[0],
    probability: max(steps[0]),
    ...each("probability", name, steps[0]),
  };
}

function numbers(values: number[], names?: string[] | null): Prediction {
  if (values.length === 1) return { prediction: values[0] };
  return { prediction: values.join(";"), ...each("prediction", nameIn(names), values) };
}

export function inUsersTerms(outputs: number[], manifest: Manifest, example: Example): Prediction {
  const spec = manifest.data;
  const kind = manifest.output_kind ?? (manifest.format_version === 1 ? "logits" : "numbers");
  if (kind === "logits" || kind === "probabilities") {
    return classes(outputs, kind === "logits", spec);
  }
  const values = kind.endsWith("logits") ? outputs.map(sigmoid) : outputs;
  if (kind === "hazard_logits") {
    let left = 1;
    const surviving = values.map((hazard) => (left *= 1 - hazard));
    const [risk, times] = [1 - mean(surviving), spec.survival_times?.map(String)];
    return { prediction: risk, risk, ...each("survival", nameIn(times), surviving) };
  }
  const names = spec.target_names?.length === values.length ? spec.target_names : undefined;
  if (kind.startsWith("label_")) {
    const chosen = range(values.length).filter((at) => values[at] > 0.5);
    const prediction = chosen.map(nameIn(names)).join(";");
    return { prediction, ...each("probability", nameIn(names), values) };
  }
  if (spec.targets !== "inputs") return numbers(values, names);
  const [x, scale] = [asFeatures(example.x), (at: number) => spec.feature_scale?.[at] ?? 1];
  const rmse = Math.sqrt(mean(values.map((value, at) => ((value - x[at]) * scale(at)) ** 2)));
  const rebuilt = values.map((value, at) => value * scale(at) + (spec.feature_mean?.[at] ?? 0));
  return { ...numbers(rebuilt, spec.feature_names), rmse };
}
