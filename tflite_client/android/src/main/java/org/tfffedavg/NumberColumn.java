package org.tfffedavg;

import java.util.List;
import java.util.Map;
import org.json.JSONException;
import org.json.JSONObject;

/** A column of numbers. A missing one is NaN. */
class NumberColumn extends Column {
  private static final double LARGEST_SUM = 0x1p59;

  /** NaN where the model knows none. */
  final double mean;

  final double scale;
  /** The sizes that the middle half of a device's values must reach into, or null. */
  final double[] usual;

  private final boolean marksMissing;

  NumberColumn(JSONObject column) throws JSONException {
    super(column);
    mean = column.optDouble("mean");
    scale = column.optDouble("scale");
    marksMissing = column.optBoolean("marks_missing");
    double[] stated = Json.numbers(column, "usual");
    double[] implied = {Math.max(Math.abs(mean) - 2 * scale, 0) / 2, 2 * (Math.abs(mean) + 5 * scale)};
    usual = stated != null || Double.isNaN(mean + scale) ? stated : implied;
  }

  List<Double> values(SurveyedTable table) throws FedAvgException {
    return table.checked(name, table.numbers(name, row -> row.number(name)));
  }

  @Override
  void describe(SurveyedTable table, JSONObject entry) throws FedAvgException, JSONException {
    values(table); // A fault shows now, and so does the decimal mark.
  }

  @Override
  double[] votes(SurveyedTable table) throws FedAvgException {
    return Magnitudes.votes(values(table));
  }

  @Override
  void compare(SurveyedTable table) throws FedAvgException {
    Magnitudes.compare(name, values(table), usual);
  }

  /** Whether it has gaps, and only 0 and 1; then the count, the sum and the squares. */
  @Override
  double[] sums(SurveyedTable table) throws FedAvgException {
    List<Double> known = Magnitudes.known(values(table));
    int gaps = table.size() - known.size();
    double unit = Double.isNaN(scale) ? 1 : scale;
    double[] sums = {gaps > 0 ? 1 : 0, known.size() >= Table.LEAST_ROWS ? 1 : 0, known.size(), 0, 0};
    for (double value : known) {
      sums[1] *= value == 0 || value == 1 ? 1 : 0;
      sums[3] += value / unit;
      sums[4] += value / unit * (value / unit);
    }
    boolean mayLeave = Magnitudes.vary(known) && sums[4] < LARGEST_SUM;
    return mayLeave ? sums : new double[] {gaps >= Table.LEAST_ROWS ? 1 : 0, sums[1], 0, 0, 0};
  }

  @Override
  int countKnown(SurveyedTable table) throws FedAvgException {
    return Magnitudes.known(values(table)).size();
  }

  @Override
  void noteSpelling(TableOptions.Row row, Map<String, String> orders) throws FedAvgException {
    row.noteDecimalMark(name);
  }

  @Override
  boolean isMissing(TableOptions.Row row) throws FedAvgException {
    return super.isMissing(row) || row.lacksNumber(name);
  }

  @Override
  int width() {
    return marksMissing ? 2 : 1;
  }

  @Override
  void encode(TableOptions.Row row, Map<String, String> orders, double[] x, int first) throws FedAvgException {
    write(value(row, orders), x, first);
  }

  double value(TableOptions.Row row, Map<String, String> orders) throws FedAvgException {
    return row.number(name);
  }

  void write(double value, double[] x, int first) throws FedAvgException {
    boolean isMissing = Double.isNaN(value);
    if (isMissing && Double.isNaN(mean)) {
      throw new FedAvgException("lacks a value in column '" + name + "', and the model knows no mean for it");
    }
    x[first] = isMissing ? mean : value;
    if (isMissing && marksMissing) {
      x[first + width() - 1] = 1;
    } else if (isMissing) {
      warnOnce("the mean stands in for a missing value");
    }
  }
}
