package org.tfffedavg;

import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.regex.Pattern;

/** Finds numbers such as -9999 that seem to stand for a missing value, as missing_codes.py does. */
final class MissingCodes {
  private static final Pattern NINES = Pattern.compile("9+[78]?|77+|88+|3276[78]|65535|99925");
  private static final int MOST_AT_AN_END = 4;
  private static final int MANY = 10;
  private static final int FEW = 50;

  private final double mean;
  private final double deviation;

  /** With the column's mean and deviation in training, or NaN. */
  MissingCodes(double mean, double deviation) {
    this.mean = Double.isNaN(deviation) ? Double.NaN : mean;
    this.deviation = deviation;
  }

  private static String digits(double value) {
    return String.format(Locale.ROOT, "%.3f", Math.abs(value)).replaceFirst("0+$", "").replace(".", "");
  }

  private static boolean isNines(double value) {
    return Math.abs(value) >= 9 && NINES.matcher(digits(value)).matches();
  }

  private static boolean isRound(double value) {
    return value == Math.rint(value) && digits(value).matches("[1-9]0*");
  }

  /** Other round values need more evidence. */
  private static boolean isTelling(double value) {
    return isNines(value) || value <= -100;
  }

  private static boolean isFarBelow(double value, List<Double> rest) {
    double gap = rest.get(0) - value;
    boolean isLoneNegative = value < 0 && rest.get(0) >= 0 && rest.size() >= MANY;
    return gap > (isTelling(value) ? 1 : 3) * (rest.get(rest.size() - 1) - rest.get(0))
        || isLoneNegative && gap > 5 * (rest.get(3) - rest.get(0)) && gap > Math.sqrt(new Moments(rest).variance) / 4;
  }

  private boolean isFarAbove(double value, List<Double> rest) {
    double top = rest.get(rest.size() - 1);
    if (value - top <= (isNines(value) ? 1 : 3) * (top - rest.get(0))) {
      return false;
    }
    if (top <= 0 || value > 10 * top) {
      return true;
    }
    double centre = mean > 0 ? mean : Moments.median(new ArrayList<>(new TreeSet<>(rest).tailSet(0.0, false)));
    return Math.log(value / top) > 2 * Math.log(top / centre);
  }

  /** `rest` holds the other distinct values, in order. */
  private boolean isCode(double value, int count, List<Double> rest) {
    boolean isTelling = isTelling(value);
    boolean isLong = isNines(value) && Math.abs(value) >= 999;
    boolean isKnown = !Double.isNaN(mean);
    if (isKnown) {
      if (Math.abs(value - mean) <= 3 * deviation) {
        return false;
      }
      TreeSet<Double> wider = new TreeSet<>(rest);
      wider.add(mean - 3 * deviation);
      wider.add(mean + 3 * deviation);
      rest = new ArrayList<>(wider);
    }
    int least = isKnown && isTelling || isLong && value < 0 ? 1 : isLong ? 2 : 3;
    if (count < least || rest.size() < (isTelling ? 2 : MANY)) {
      boolean isAboveOne = rest.size() == 1 && value > 10 * Math.abs(rest.get(0));
      return count >= least && isLong && (value < 0 || isAboveOne);
    }
    int large = 0;
    int alike = 0;
    for (double other : rest.size() <= FEW ? rest : rest.subList(0, 0)) {
      if (other * Math.signum(value) >= 9) {
        large++;
        alike += (isNines(value) ? digits(other).endsWith("9") : isRound(other)) ? 1 : 0;
      }
    }
    if (alike > Math.max(large / 2.0, 1)) {
      return false; // As among doses of 10, 20 and 50, or prices that all end in 9.
    }
    return value < rest.get(0) ? isFarBelow(value, rest) : isFarAbove(value, rest);
  }

  /** In order. NaN is passed over. */
  List<Double> among(List<Double> values) {
    Map<Double, Integer> counts = new TreeMap<>(ColumnKinds.counted(Magnitudes.known(values)));
    List<Double> distinct = new ArrayList<>(counts.keySet());
    int size = distinct.size();
    int last = size;
    while (last > Math.max(size - MOST_AT_AN_END, 2) && isNines(distinct.get(last - 1))) {
      last--; // A code at the top must not hide one at the bottom.
    }
    int low = 0;
    for (int place = 0, count = 0; place < Math.min(MOST_AT_AN_END, last); place++) {
      double value = distinct.get(place);
      if (!(isNines(value) || value < 0 && isRound(value))) {
        break;
      }
      count += counts.get(value);
      low = isCode(value, count, distinct.subList(place + 1, last)) ? place + 1 : low;
    }
    int high = size;
    for (int place = size - 1, count = 0; place >= Math.max(size - MOST_AT_AN_END, low); place--) {
      double value = distinct.get(place);
      if (!(value >= 9 && (isNines(value) || isRound(value)))) {
        break;
      }
      count += counts.get(value);
      high = isCode(value, count, distinct.subList(low, place)) ? place : high;
    }
    distinct.subList(low, high).clear();
    return distinct;
  }

  void refuse(String column, List<Double> values) throws FedAvgException {
    for (double code : among(values)) {
      throw new FedAvgException(
          "Column '" + column + "' holds " + Cells.text(code) + ", far outside its other values, like a code for"
              + " a missing one. If it is one, give null. If it is a true value, the server needs the column in"
              + " --numeric_columns.");
    }
  }
}
