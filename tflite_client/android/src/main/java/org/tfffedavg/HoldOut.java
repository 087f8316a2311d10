package org.tfffedavg;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.json.JSONException;
import org.json.JSONObject;

/** Which of a device's examples train, and which score the model. docs/protocol.md has the rule. */
final class HoldOut {
  private static final List<String> RULES = Arrays.asList("rows", "group", "time", "client");
  private static final int[] MOST_BATCHES = {20, 20, 5, 1};
  private static final String[] STATISTICS = {"count", "loss", "correct"};
  private static final int[] UNIT_POWERS = {0, 0, 2, 0, 1, 2, 1, 2};

  final Dataset training;
  final Dataset test;
  /** Those that choose the best round: the validation examples, or else half of the test's. */
  final Dataset choosing;
  /** The test examples, in batches that are independent of each other. */
  final List<Dataset> batches = new ArrayList<>();

  final String by;
  private final int least;

  /** With `guardsFew`, no sum that is sent, nor a difference of two, rests on too few rows. */
  HoldOut(Dataset data, Bundle bundle, JSONObject task, String clientId, boolean guardsFew)
      throws IOException, JSONException {
    JSONObject split = task.optJSONObject("split");
    SplitColumns rule = new SplitColumns(data, bundle.table, split);
    by = rule.by;
    least = by.equals("client") ? 0 : guardsFew ? Table.LEAST_ROWS : by.equals("rows") ? 0 : 1;
    long seed = task.getLong("seed");
    double[] lots = lots(data, rule, seed, clientId);
    double cut = task.optDouble("held_out", 0);
    double end = cut + (split == null ? 0 : split.optDouble("validation", 0)) * (1 - cut);
    boolean validates = end > cut;
    double testEnd = isTooFew(lots, 0, cut, 2) ? 0 : cut;
    test = data.between(lots, 0, testEnd);
    if (validates) {
      end = isTooFew(lots, testEnd, end, 2) ? testEnd : end;
      choosing = data.between(lots, testEnd, end);
    } else {
      double whole = Randomness.lotOf(seed, clientId) < 0.5 ? testEnd : 0;
      end = testEnd;
      choosing = data.between(lots, 0, isTooFew(lots, 0, testEnd / 2, testEnd) ? whole : testEnd / 2);
    }
    training = data.between(lots, end, 2);
    double[] sorted = lots.clone();
    Arrays.sort(sorted);
    int size = test.size();
    int count = Math.min(Math.max(size / Table.LEAST_ROWS, 1), MOST_BATCHES[RULES.indexOf(by)]);
    for (int first = 0, next = 1; first < size; next++) {
      boolean isNew = next < size && sorted[next] > sorted[next - 1];
      if (next == size || (isNew && (long) next * count / size > (long) first * count / size)) {
        batches.add(data.between(lots, sorted[first], next == size ? testEnd : sorted[next]));
        first = next;
      }
    }
  }

  private static int below(double[] sorted, double value) {
    int low = 0;
    for (int high = sorted.length; low < high; ) {
      int middle = (low + high) >>> 1;
      if (sorted[middle] < value) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  private static double[] lots(Dataset data, SplitColumns rule, long seed, String clientId) {
    double[] lots = new double[data.size()];
    double[] sorted = rule.times.clone();
    Arrays.sort(sorted);
    for (int i = 0; i < lots.length; i++) {
      if (rule.by.equals("client")) {
        lots[i] = Randomness.lotOf(seed, clientId);
      } else if (rule.by.equals("time")) {
        lots[i] = (lots.length - below(sorted, rule.times[i]) - 0.5) / lots.length;
      } else if (rule.by.equals("group") && !rule.groups.get(i).isEmpty()) {
        lots[i] = Randomness.lotOf(seed, rule.groups.get(i));
      } else {
        lots[i] = Randomness.lotOfExample(seed, clientId, data.id(i));
      }
    }
    return lots;
  }

  /** Whether either of two neighbouring ranges holds too few lots. */
  private boolean isTooFew(double[] lots, double low, double middle, double high) {
    int[] counts = new int[2];
    for (double lot : lots) {
      counts[lot < middle ? 0 : 1] += lot >= low && lot < high ? 1 : 0;
    }
    return Math.min(counts[0], counts[1]) < least;
  }

  /** For intervals: the products of each batch's statistics, added up. Then the rule used. */
  double[] spread(List<Map<String, double[]>> each, double unit) {
    int size = UNIT_POWERS.length;
    double[] spread = new double[size * size + RULES.size()];
    boolean fits = true;
    for (Map<String, double[]> sums : each) {
      double[] values = new double[size];
      values[0] = 1;
      for (int i = 0; i < STATISTICS.length; i++) {
        double[] sum = sums.get(STATISTICS[i]);
        values[1 + i] = sum != null && sum.length == 1 ? sum[0] : 0;
      }
      double[] errors = sums.get("errors");
      for (int i = 0; errors != null && errors.length % 4 == 0 && i < errors.length; i++) {
        values[4 + i / (errors.length / 4)] += errors[i] / (errors.length / 4);
      }
      for (int i = 0; i < size * size; i++) {
        double units = Math.pow(unit, UNIT_POWERS[i / size] + UNIT_POWERS[i % size]);
        spread[i] += values[i / size] * values[i % size] / units;
        fits &= Math.abs(spread[i]) < Limbs.LARGEST;
      }
    }
    Arrays.fill(spread, 0, fits ? 0 : size * size, 0);
    spread[size * size + RULES.indexOf(by)] = each.isEmpty() ? 0 : 1;
    return spread;
  }
}
