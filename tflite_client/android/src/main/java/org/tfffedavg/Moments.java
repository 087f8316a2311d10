package org.tfffedavg;

import java.util.List;

/** Of the values that are not NaN. */
final class Moments {
  final int count;
  final double mean;
  final double variance;

  static double median(List<Double> sorted) {
    return (sorted.get((sorted.size() - 1) / 2) + sorted.get(sorted.size() / 2)) / 2;
  }

  private static double[] unboxed(List<Double> values) {
    double[] array = new double[values.size()];
    for (int i = 0; i < array.length; i++) {
      array[i] = values.get(i);
    }
    return array;
  }

  Moments(List<Double> values) {
    this(unboxed(values));
  }

  Moments(double[] values) {
    int known = 0;
    double sum = 0;
    for (double value : values) {
      if (!Double.isNaN(value)) {
        known++;
        sum += value;
      }
    }
    count = known;
    mean = sum / count;
    double squares = 0;
    for (double value : values) {
      squares += Double.isNaN(value) ? 0 : (value - mean) * (value - mean);
    }
    variance = squares / count;
  }
}
