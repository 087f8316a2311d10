package org.tfffedavg;

import java.util.ArrayList;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;

/** How large a device's numbers are, as magnitudes.py measures it. NaN is passed over. */
final class Magnitudes {
  private static final int STEPS = 160;
  private static final int STEP_OF_ONE = 60;
  private static final int FEW_VALUES = 10;

  private Magnitudes() {}

  static List<Double> known(List<Double> values) {
    List<Double> known = new ArrayList<>();
    for (double value : values) {
      if (!Double.isNaN(value)) {
        known.add(value + 0.0); // -0.0 is 0.0.
      }
    }
    return known;
  }

  /** If nearly all have one value, a mean and a variance give away that one, and the rest. */
  static boolean vary(List<Double> known) {
    return !known.isEmpty() && known.size() - Collections.max(ColumnKinds.counted(known).values()) >= Table.LEAST_ROWS;
  }

  /** Of the sizes other than zero, or null. A few distinct values may be codes, so they get leeway. */
  static double[] quartiles(List<Double> values) {
    List<Double> sizes = new ArrayList<>();
    for (double value : known(values)) {
      if (value != 0) {
        sizes.add(Math.abs(value));
      }
    }
    if (!vary(known(values)) || sizes.size() < Table.LEAST_ROWS) {
      return null;
    }
    Collections.sort(sizes);
    int leeway = new HashSet<>(sizes).size() < FEW_VALUES ? 2 : 1;
    return new double[] {sizes.get(sizes.size() / 4) / leeway, sizes.get(3 * sizes.size() / 4) * leeway};
  }

  private static int step(double size) {
    int exponent = Math.getExponent(size);
    int step = STEP_OF_ONE + 2 * exponent + (Math.scalb(size, -exponent - 1) >= Math.sqrt(0.5) ? 1 : 0);
    return Math.min(Math.max(step, 0), STEPS - 1);
  }

  /** A 1 for each step between the quartiles, and a last one that counts the device. */
  static double[] votes(List<Double> values) {
    double[] votes = new double[STEPS + 1];
    double[] between = quartiles(values);
    for (int i = between == null ? STEPS : step(between[0]); between != null && i <= step(between[1]); i++) {
      votes[i] = votes[STEPS] = 1;
    }
    return votes;
  }

  /** Refuses values whose middle half lies wholly outside the `usual` sizes, which may be null. */
  static void compare(String column, List<Double> values, double[] usual) throws UnfitException {
    double[] own = usual == null ? null : quartiles(values);
    if (own != null && (own[0] > usual[1] || own[1] < usual[0])) {
      throw new UnfitException(
          "Column '" + column + "' seems to have other units: elsewhere it lies between " + (float) usual[0] + " and "
              + (float) usual[1] + " in size. Convert it. If it is right, the operator can take this device in with --admit.",
          "units",
          column);
    }
  }
}
