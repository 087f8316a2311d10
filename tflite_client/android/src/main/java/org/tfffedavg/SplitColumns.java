package org.tfffedavg;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Pattern;
import org.json.JSONArray;
import org.json.JSONException;
import org.json.JSONObject;

/** What a device's rows are held out by: the run's group or time column, or one that they show. */
final class SplitColumns {
  private static final Pattern TIME_NAME =
      Pattern.compile(
          "(.*[ _.-])?(time|timestamp|datetime|date)|t|ts|day|hour|week|month|year|period|(time ?)?step");
  private static final Pattern BIRTH = Pattern.compile("birth|born|\\bdob\\b");
  private static final int LEAST_MOMENTS = 10;

  /** rows, group, time or client. */
  String by = "rows";
  /** Each row's, or empty where it has none. */
  List<String> groups = Collections.emptyList();
  /** Each row's, or minus infinity where it has none. */
  double[] times = {};

  private final List<TableOptions.Row> rows = new ArrayList<>();
  private final List<String> names = new ArrayList<>();
  private final Table table;

  SplitColumns(Dataset data, Table table, JSONObject split) throws IOException, JSONException {
    this.table = table;
    String asked = split == null ? "rows" : split.getString("split_by");
    String group = split == null ? null : Json.text(split, "group_column");
    String time = split == null ? null : Json.text(split, "time_column");
    if (asked.equals("rows") || asked.equals("client")) {
      by = asked;
      return;
    }
    read(data);
    for (String name : new String[] {group, time}) {
      if (name != null && !Policy.isAmong(name, names)) {
        throw new UnfitException("The rows have no column '" + name + "' to be held out by.", "column", null);
      }
    }
    if (!asked.equals("time") && (group != null || time == null)) {
      group = group != null ? group : groupColumn();
    }
    if (group != null) {
      by = "group";
      groups = keys(group);
    } else if (!asked.equals("group") && findTimes(time, asked.equals("time"))) {
      by = "time";
    } else if (!asked.equals("auto") || time != null) {
      throw new FedAvgException("No one column of the rows shows what the run holds them out by.");
    }
  }

  private void read(Dataset data) throws IOException {
    for (int i = 0; table != null && i < data.size(); i++) {
      Example example = data.rawExample(i);
      if (example == null || !example.isRow) {
        rows.clear();
        names.clear();
        return;
      }
      rows.add(table.options.new Row(example, table.options.newDecimalMark()));
      for (String name : i > 0 ? Collections.<String>emptySet() : table.options.cellsOf(example).keySet()) {
        boolean isClient = Cells.headerKey(name).equals(Cells.headerKey(table.options.flags.optString("client_column")));
        if (!isClient && !Policy.isAmong(name, table.options.labelColumns)) {
          names.add(name);
        }
      }
    }
    Collections.sort(names);
  }

  private List<String> keys(String name) throws FedAvgException {
    List<String> keys = new ArrayList<>();
    for (TableOptions.Row row : rows) {
      keys.add(row.has(name) ? row.key(name) : "");
    }
    return keys;
  }

  /** The run's, or else one that the model does not use. */
  private String groupColumn() throws FedAvgException, JSONException {
    JSONArray leftOut = table == null ? null : table.options.flags.optJSONArray("left_out");
    for (int i = 0; leftOut != null && i < leftOut.length(); i++) {
      JSONArray pair = leftOut.getJSONArray(i);
      if (pair.getString(1).equals("group") && Policy.isAmong(pair.getString(0), names)) {
        return pair.getString(0);
      }
    }
    Set<String> used = new HashSet<>();
    for (Column column : table == null ? Collections.<Column>emptyList() : table.columns) {
      used.add(Cells.headerKey(column.name));
    }
    Map<String, List<String>> candidates = new HashMap<>();
    for (String name : names) {
      if (!used.contains(Cells.headerKey(name)) && Groups.isCandidate(name)) {
        candidates.put(name, keys(name));
      }
    }
    return Groups.among(candidates);
  }

  /** Null unless the column holds dates, or numbers that `mayBeNumbers`. */
  private double[] timesOf(String name, boolean mayBeNumbers) {
    double[] values = new double[rows.size()];
    try {
      List<String> keys = keys(name);
      List<String> cells = new ArrayList<>();
      for (TableOptions.Row row : rows) {
        cells.add(row.text(name));
      }
      boolean isDate = ColumnKinds.of(name, cells, keys).equals("date");
      String order = null;
      for (int i = 0; isDate && i < values.length; i++) {
        order = rows.get(i).dateOrder(name, order);
      }
      for (int i = 0; (isDate || mayBeNumbers) && i < values.length; i++) {
        String key = keys.get(i);
        double time = isDate ? rows.get(i).days(name, order, Double.NaN) : key.isEmpty() ? Double.NaN : Double.parseDouble(key);
        values[i] = Double.isNaN(time) ? Double.NEGATIVE_INFINITY : time;
      }
      return isDate || mayBeNumbers ? values : null;
    } catch (FedAvgException | NumberFormatException e) {
      return null;
    }
  }

  /** Whether the rows run from old to new, or from new to old. */
  private static boolean isLog(double[] times) {
    int[] steps = new int[2];
    double last = Double.NaN;
    for (double time : times) {
      if (!Double.isInfinite(time)) {
        steps[0] += time > last ? 1 : 0;
        steps[1] += time < last ? 1 : 0;
        last = time;
      }
    }
    return Math.max(steps[0], steps[1]) >= Math.max(0.95 * (steps[0] + steps[1]), LEAST_MOMENTS - 1);
  }

  private boolean findTimes(String stated, boolean isMeant) {
    List<double[]> found = new ArrayList<>();
    for (String name : stated == null ? names : Collections.singletonList(stated)) {
      String key = Cells.headerKey(name);
      boolean isBirth = stated == null && BIRTH.matcher(key).find();
      double[] values = isBirth ? null : timesOf(name, stated != null || TIME_NAME.matcher(key).matches());
      if (values != null) {
        found.add(values);
      }
    }
    for (double[] values : found) {
      if (stated != null || (isMeant && found.size() == 1) || isLog(values)) {
        times = values;
        return true;
      }
    }
    return false;
  }
}
