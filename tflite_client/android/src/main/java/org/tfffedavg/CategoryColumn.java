package org.tfffedavg;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.json.JSONArray;
import org.json.JSONException;
import org.json.JSONObject;

/** A column of categories: one-hot, or embedded where there are many. */
final class CategoryColumn extends Column {
  private static final int MOST_ONE_HOT = 256;
  private static final int FEW = 20;

  private final Map<String, Integer> places = new HashMap<>();
  private final Map<String, Integer> placesByCode = new LinkedHashMap<>();
  private int count;

  CategoryColumn(JSONObject column) throws JSONException {
    super(column);
    for (String category : Json.texts(column, "categories")) {
      places.put(Cells.valueKey(category), ++count);
    }
    for (String code : Json.texts(column, "codes")) {
      placesByCode.put(code, ++count);
    }
  }

  private Integer placeOf(String key) {
    Integer place = places.get(key);
    String code = place != null || key.isEmpty() || placesByCode.isEmpty() ? "" : Codes.of(key);
    for (int end = code.length(); place == null && end >= Codes.SHORTEST; end--) {
      place = placesByCode.get(code.substring(0, end));
    }
    return place;
  }

  /** A column's only value would say something of each row, or name the device's one person. */
  private List<String> common(SurveyedTable table) throws FedAvgException {
    Set<String> distinct = new HashSet<>(table.keys(name));
    distinct.remove("");
    return distinct.size() > 1 ? SurveyedTable.common(table.keys(name)) : new ArrayList<>();
  }

  @Override
  void describe(SurveyedTable table, JSONObject entry) throws FedAvgException, JSONException {
    if (table.shares(name)) {
      entry.put("categories", new JSONArray(common(table)));
    }
  }

  @Override
  double[] votes(SurveyedTable table) throws FedAvgException {
    double[] votes = new double[1 << 5 * Codes.SHORTEST];
    for (String key : common(table)) {
      votes[Integer.parseInt(Codes.of(key).substring(0, Codes.SHORTEST), Codes.DIGITS.length())] = 1;
    }
    return votes;
  }

  @Override
  void compare(SurveyedTable table) throws FedAvgException {
    if (count > 0 && count <= FEW && countKnown(table) == 0 && !common(table).isEmpty()) {
      throw new UnfitException("Column '" + name + "' has no value that the other devices have.", "categories", name);
    }
  }

  /** For each code that two of the device's values share, the next digits of those. */
  @Override
  double[] sums(SurveyedTable table) throws FedAvgException {
    Map<String, Set<Integer>> next = new HashMap<>();
    for (String code : placesByCode.keySet()) {
      next.put(code, new HashSet<>());
    }
    for (String key : common(table)) {
      String own = Codes.of(key);
      for (int end = Codes.SHORTEST; end < own.length(); end++) {
        if (next.containsKey(own.substring(0, end))) {
          next.get(own.substring(0, end)).add(Codes.DIGITS.indexOf(own.charAt(end)));
        }
      }
    }
    double[] sums = new double[placesByCode.size() * Codes.DIGITS.length()];
    int first = 0;
    for (String code : placesByCode.keySet()) {
      for (int digit : next.get(code)) {
        sums[first + digit] = next.get(code).size() > 1 ? 1 : 0;
      }
      first += Codes.DIGITS.length();
    }
    return sums;
  }

  @Override
  int countKnown(SurveyedTable table) throws FedAvgException {
    int known = 0;
    for (Map.Entry<String, Integer> value : ColumnKinds.counted(table.keys(name)).entrySet()) {
      known += placeOf(value.getKey()) == null ? 0 : value.getValue();
    }
    return known;
  }

  @Override
  boolean isStrange(String key) {
    return count <= FEW && placeOf(key) == null;
  }

  @Override
  boolean isEmbedded() {
    return count > MOST_ONE_HOT;
  }

  @Override
  int width() {
    return isEmbedded() ? 2 : count;
  }

  @Override
  void encode(TableOptions.Row row, Map<String, String> orders, double[] x, int first) throws FedAvgException {
    Integer place = placeOf(row.key(name));
    if (place == null) {
      warnOnce(isMissing(row) ? "a category is missing" : "a category that the model does not know counts as missing");
    } else if (isEmbedded()) {
      x[first] = place;
      x[first + 1] = 1;
    } else {
      x[first + place - 1] = 1;
    }
  }
}
