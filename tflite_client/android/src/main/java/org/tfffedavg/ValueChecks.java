package org.tfffedavg;

import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.json.JSONArray;

/** Stops at values that read without an error and would mislead the model, as value_checks.py does. */
final class ValueChecks {
  /** Rows that are trained on must be like the other devices', unless the operator lets them off. */
  enum Standing {
    NEW_ROWS,
    SITE,
    ADMITTED
  }

  private final Table table;
  private final boolean hasTargets;
  private final Map<String, List<Double>> numbers = new HashMap<>();
  /** For each column in which the model has found no value yet, how often it met each key. */
  private final Map<String, Map<String, Integer>> useless = new HashMap<>();

  private int rows;

  /** `hasTargets` says whether the rows' label columns are numbers, to be checked too. */
  ValueChecks(Table table, boolean hasTargets) {
    this.table = table;
    this.hasTargets = hasTargets;
    for (String name : table.filledColumns) {
      useless.put(name, new HashMap<>());
    }
  }

  private void note(String column, TableOptions.Row row) throws FedAvgException {
    if (table.checksValues && row.has(column)) {
      if (!numbers.containsKey(column)) {
        numbers.put(column, new ArrayList<>());
      }
      double value = row.number(column);
      if (!Double.isNaN(value)) {
        numbers.get(column).add(value);
      }
    }
  }

  void add(TableOptions.Row row) throws FedAvgException {
    rows++;
    for (Column column : table.columns) {
      if (column.getClass() == NumberColumn.class) {
        note(column.name, row);
      }
      Map<String, Integer> keys = useless.get(column.name);
      if (keys != null && !column.isMissing(row)) {
        String key = row.key(column.name);
        if (column.isStrange(key)) {
          keys.put(key, keys.containsKey(key) ? keys.get(key) + 1 : 1);
        } else {
          useless.remove(column.name);
        }
      }
    }
    for (int i = 0; hasTargets && i < table.options.labelColumns.size(); i++) {
      note(table.options.labelColumns.get(i), row);
    }
  }

  private double ofTarget(String key, int place) {
    JSONArray values = table.options.flags.optJSONArray(key);
    return values == null ? Double.NaN : values.optDouble(place);
  }

  /** Once all rows are added. */
  void check(Standing standing) throws FedAvgException {
    for (int i = 0; i < table.options.labelColumns.size(); i++) {
      String name = table.options.labelColumns.get(i);
      if (numbers.containsKey(name) && !table.options.trusts(name)) {
        new MissingCodes(ofTarget("target_mean", i), ofTarget("target_scale", i)).refuse(name, numbers.get(name));
      }
      JSONArray each = table.options.flags.optJSONArray("target_usual");
      JSONArray usual = each == null ? null : each.optJSONArray(i);
      if (numbers.containsKey(name) && usual != null && standing == Standing.SITE) {
        Magnitudes.compare(name, numbers.get(name), new double[] {usual.optDouble(0), usual.optDouble(1)});
      }
    }
    for (Column column : table.columns) {
      if (numbers.containsKey(column.name)) {
        checkNumbers((NumberColumn) column, numbers.get(column.name), standing);
      }
      Map<String, Integer> keys = rows < Table.LEAST_ROWS || standing == Standing.ADMITTED ? null : useless.get(column.name);
      if (keys != null && (keys.isEmpty() || keys.size() > 1 && Collections.max(keys.values()) >= Table.LEAST_ROWS)) {
        String problem = keys.isEmpty() ? "is blank in every row" : "has no value that the model knows";
        throw new UnfitException(
            "Column '" + column.name + "' " + problem + ", unlike in training.",
            keys.isEmpty() ? "column" : "categories",
            column.name);
      }
    }
  }

  private void checkNumbers(NumberColumn column, List<Double> values, Standing standing) throws FedAvgException {
    boolean isTrusted = table.options.trusts(column.name);
    if (!isTrusted) {
      new MissingCodes(column.mean, column.scale).refuse(column.name, values);
    }
    Magnitudes.compare(column.name, values, standing == Standing.SITE ? column.usual : null);
    if (isTrusted || standing != Standing.NEW_ROWS) {
      return;
    }
    Collections.sort(values);
    if (values.size() >= 2 * Table.LEAST_ROWS && Math.abs(Moments.median(values) - column.mean) > 10 * column.scale) {
      throw new FedAvgException(
          "Column '" + column.name + "' is far from " + (float) column.mean + ", its mean in training. Convert its"
              + " units. If they are right, the server needs the column in --numeric_columns.");
    }
  }
}
