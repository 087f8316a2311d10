package org.tfffedavg;

import java.util.Arrays;
import java.util.List;

/** Arrays count as scaled already. This refuses those that are plainly in the table's own units. */
final class Scaling {
  private Scaling() {}

  static boolean matters(DataSpec spec) {
    return spec.featureMean != null && spec.inputs.isEmpty() && !spec.isWeighted && spec.window == 0;
  }

  static void check(List<float[]> rows, DataSpec spec) throws FedAvgException {
    if (rows.isEmpty() || !matters(spec)) {
      return;
    }
    int onlyRaw = 0;
    int onlyPrepared = 0;
    int suspect = 0;
    for (int feature = spec.featureCount - 1; feature >= 0; feature--) {
      double[] given = new double[rows.size()];
      double[] scaled = new double[rows.size()];
      for (int i = 0; i < given.length; i++) {
        given[i] = rows.get(i)[feature];
        scaled[i] = spec.standardised(feature, given[i]);
      }
      if (medianSize(given) > 15 && medianSize(scaled) < 4) {
        throw refusal(spec, feature);
      }
      if (fits(scaled) && !fits(given)) {
        onlyRaw++;
        suspect = feature;
      }
      onlyPrepared += fits(given) && !fits(scaled) ? 1 : 0;
    }
    if (rows.size() >= 10 && onlyRaw > Math.max(onlyPrepared, spec.featureCount / 3.0)) {
      throw refusal(spec, suspect);
    }
  }

  private static FedAvgException refusal(DataSpec spec, int feature) {
    Object name = spec.featureNames.isEmpty() ? feature : spec.featureNames.get(feature);
    return new FedAvgException(
        "'" + name + "' is in the table's own units, but arrays count as scaled already. Use"
            + " Example.ofRow, or Bundle.standardise.");
  }

  private static double medianSize(double[] values) {
    double[] sizes = new double[values.length];
    for (int i = 0; i < sizes.length; i++) {
      sizes[i] = Math.abs(values[i]);
    }
    Arrays.sort(sizes);
    return (sizes[(sizes.length - 1) / 2] + sizes[sizes.length / 2]) / 2;
  }

  private static boolean fits(double[] values) {
    double deviation = Math.sqrt(new Moments(values).variance);
    return medianSize(values) < 3 && deviation > 0.2 && deviation < 5;
  }
}
