package org.tfffedavg;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.json.JSONException;
import org.json.JSONObject;

/** A column of dates: a number of days, and its place in the year, the week and the day. */
final class DateColumn extends NumberColumn {
  private static final double[] DAYS_IN_CYCLES = {365.2425, 7, 1};

  private final String usualOrder;
  private final int cycles;

  DateColumn(JSONObject column) throws JSONException {
    super(column);
    usualOrder = Json.text(column, "date_order");
    cycles = column.optBoolean("has_time") ? 3 : 2;
  }

  private String orderIn(SurveyedTable table) throws FedAvgException {
    String[] order = {null};
    table.numbers(
        name,
        row -> {
          order[0] = row.dateOrder(name, order[0]);
          return 0.0;
        });
    return order[0] == null ? usualOrder : order[0];
  }

  @Override
  List<Double> values(SurveyedTable table) throws FedAvgException {
    String order = orderIn(table);
    Moments moments = new Moments(table.numbers(name, row -> row.days(name, order, Double.NaN)));
    return table.numbers(name, row -> row.days(name, order, moments.mean));
  }

  @Override
  void describe(SurveyedTable table, JSONObject entry) throws FedAvgException, JSONException {
    super.describe(table, entry);
    entry.put("date_order", orderIn(table) == null ? JSONObject.NULL : orderIn(table));
  }

  @Override
  double[] votes(SurveyedTable table) {
    return new double[0];
  }

  /** Dates have no units, and devices may well cover other years. */
  @Override
  void compare(SurveyedTable table) {}

  @Override
  double[] sums(SurveyedTable table) throws FedAvgException {
    int withTime = 0;
    for (double day : values(table)) {
      withTime += day > Math.floor(day) ? 1 : 0;
    }
    return Bytes.joined(Arrays.asList(super.sums(table), new double[] {withTime >= Table.LEAST_ROWS ? 1 : 0}));
  }

  @Override
  void noteSpelling(TableOptions.Row row, Map<String, String> orders) throws FedAvgException {
    orders.put(name, row.dateOrder(name, orders.get(name)));
  }

  @Override
  int width() {
    return super.width() + 2 * cycles;
  }

  @Override
  double value(TableOptions.Row row, Map<String, String> orders) throws FedAvgException {
    return row.days(name, orders.get(name) == null ? usualOrder : orders.get(name), mean);
  }

  @Override
  void encode(TableOptions.Row row, Map<String, String> orders, double[] x, int first) throws FedAvgException {
    double days = value(row, orders);
    write(days, x, first);
    for (int i = 0; i < cycles && !Double.isNaN(days); i++) {
      x[first + 1 + 2 * i] = Math.sin(2 * Math.PI * days / DAYS_IN_CYCLES[i]);
      x[first + 2 + 2 * i] = Math.cos(2 * Math.PI * days / DAYS_IN_CYCLES[i]);
    }
  }
}
