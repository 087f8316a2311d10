package org.tfffedavg;

import java.util.Map;
import org.json.JSONArray;
import org.json.JSONException;

/** How a model does on some of the device's examples. Without any, the means are NaN. */
public final class Metrics {
  private final int examples;
  private final Map<String, double[]> sums;

  Metrics(int examples, Map<String, double[]> sums) {
    this.examples = examples;
    this.sums = sums;
  }

  public int getExamples() {
    return examples;
  }

  public double getLoss() {
    return mean("loss");
  }

  /** NaN for a task without one. */
  public double getAccuracy() {
    return mean("correct");
  }

  /** That of always naming the commonest class. NaN for a task without classes. */
  public double getConstantAccuracy() {
    double[] counts = sums.get("classes");
    double commonest = 0;
    double all = 0;
    for (int i = 0; counts != null && i < counts.length / 3; i++) {
      commonest = Math.max(commonest, counts[i]);
      all += counts[i];
    }
    return commonest / all;
  }

  /** NaN for a task without numeric targets. */
  public double getRmse() {
    return rootMean(false);
  }

  /** That of always predicting the mean. */
  public double getConstantRmse() {
    return rootMean(true);
  }

  private double rootMean(boolean ofConstant) {
    double[] errors = sums.containsKey("errors") ? sums.get("errors") : new double[0];
    int width = errors.length / 4;
    double total = 0;
    for (int i = 0; i < width; i++) {
      double count = sums.get("count")[0];
      double variance = errors[3 * width + i] / count - Math.pow(errors[2 * width + i] / count, 2);
      total += ofConstant ? Math.max(variance, 0) : errors[width + i] / count;
    }
    return Math.sqrt(total / width);
  }

  /** Under DP: each mean as a share of its bound, less 1/2; then 1/2, which counts the client. */
  double[] bounded(JSONArray bounds) throws JSONException {
    double[] values = new double[bounds.length() + 1];
    for (int i = 0; sums.get("count")[0] > 0 && i < values.length; i++) {
      JSONArray bound = bounds.optJSONArray(i);
      double share = bound == null ? 1 : mean(bound.getString(0)) / bound.getDouble(1);
      values[i] = (Double.isNaN(share) ? 1 : Math.max(0, Math.min(share, 1))) - 0.5;
    }
    return values;
  }

  private double mean(String name) {
    return sums.containsKey(name) ? sums.get(name)[0] / sums.get("count")[0] : Double.NaN;
  }
}
