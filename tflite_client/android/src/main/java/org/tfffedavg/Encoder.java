package org.tfffedavg;

import java.lang.reflect.Array;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;

/** Turns examples into a bundle's `x` and `y`. Its errors go on from "Example N ". */
final class Encoder {
  static final class UnknownClass extends UnfitException {
    private static final long serialVersionUID = 1;
    final String label;

    UnknownClass(String label, DataSpec spec, Table table) {
      super(
          "has the label '" + label + "', which is not one of the model's classes, "
              + (spec.classNames.isEmpty()
                  ? "0 to " + (spec.numClasses - 1)
                  : spec.classNames.subList(0, Math.min(spec.classNames.size(), 20))),
          "labels",
          table == null || table.options.labelColumns.isEmpty() ? null : table.options.labelColumns.get(0));
      this.label = label;
    }
  }

  final DataSpec spec;
  private final Table table;
  private final Map<String, String> dateOrders = new HashMap<>();
  private final DecimalMark mark;
  private final ValueChecks checks;

  Encoder(Bundle bundle) {
    spec = bundle.spec;
    table = bundle.table;
    mark = table == null ? null : table.options.newDecimalMark();
    checks = table == null ? null : new ValueChecks(table, spec.targets.equals("numbers"));
  }

  private TableOptions.Row row(Example example) throws FedAvgException {
    if (table == null) {
      throw new FedAvgException("is a table's row, but the model was not made for a table");
    }
    return table.options.new Row(example, mark);
  }

  /** Call it on all examples first: one cell can show how to read the others. */
  void look(Example example) throws FedAvgException {
    if (example.isRow) {
      TableOptions.Row row = row(example);
      for (Column column : table.columns) {
        column.noteSpelling(row, dateOrders);
      }
      int count = spec.survivalTimes == null ? table.options.labelColumns.size() : 1;
      for (int i = 0; !spec.hasClasses() && i < count; i++) {
        row.noteDecimalMark(table.options.labelColumns.get(i));
      }
    }
  }

  /** Call it once on each example that is used, and then {@link #checkValues}. */
  void count(Example example) throws FedAvgException {
    if (example.isRow) {
      checks.add(row(example));
    }
  }

  /** Its errors are whole sentences. */
  void checkValues(ValueChecks.Standing standing) throws FedAvgException {
    if (checks != null) {
      checks.check(standing);
    }
  }

  /** For a model of windows, `x` is one row of them. */
  void features(Example example, float[] x) throws FedAvgException {
    float[] values = spec.isWeighted ? new float[x.length - 1] : x;
    double weight = 1;
    if (example.isRow) {
      TableOptions.Row row = row(example);
      table.encode(row, dateOrders, spec, values);
      String column = Json.text(table.options.flags, "weight_column");
      boolean isLabelled = example.label != null || (column != null && row.has(table.options.labelColumns.get(0)));
      weight = column != null && isLabelled ? row.number(column) : 1;
    } else {
      Object input = example.input;
      if (spec.isWeighted && input instanceof Map && Example.named(input).containsKey(Example.WEIGHT)) {
        Map<String, Object> others = new HashMap<>(Example.named(input));
        weight = ((Number) Array.get(others.remove(Example.WEIGHT), 0)).doubleValue();
        input = spec.inputs.isEmpty() && others.size() == 1 && others.containsKey("x") ? others.get("x") : others;
      }
      Field.pack(input, spec.inputs, "input", values, spec.isPadded ? Float.valueOf(0) : null);
    }
    if (spec.isWeighted) {
      if (!(weight >= 0)) {
        throw new FedAvgException("needs a weight that is a number, 0 or more");
      }
      System.arraycopy(values, 0, x, 0, values.length);
      x[values.length] = (float) weight;
    }
  }

  /** In the unit of the run's time column, or NaN. */
  double time(Example example) throws FedAvgException {
    for (Column column : table.columns) {
      if (column instanceof NumberColumn && Policy.isAmong(column.name, Arrays.asList(Json.text(table.options.flags, "time_column")))) {
        return ((NumberColumn) column).value(row(example), dateOrders);
      }
    }
    throw new FedAvgException("has no time that the model knows");
  }

  /** Names a row's series: its client, if the rows have several, and its group. */
  String series(Example example) throws FedAvgException {
    TableOptions.Row row = row(example);
    String client = Json.text(table.options.flags, "client_column");
    String group = Json.text(table.options.flags, "group_column");
    return (client != null && row.has(client) ? row.text(client).trim() : "") + "\0" + (group == null ? "" : row.key(group));
  }

  /** False for a table's row whose label is missing. */
  boolean labels(Example example, float[] y) throws FedAvgException {
    Object label = example.label;
    if (spec.reconstructs()) {
      return true;
    }
    if (label == null && example.isRow && table != null && !table.options.labelColumns.isEmpty()) {
      TableOptions.Row row = row(example);
      boolean isNamed = spec.hasClasses() && !"one_hot".equals(table.options.targets);
      if (row.lacksLabel(isNamed)) {
        return false;
      }
      if (!isNamed) {
        double[] targets = row.targets();
        for (int i = 0; i < targets.length; i++) {
          if (!spec.hasClasses()) {
            y[i] = (float) targets[i];
          } else if (targets[i] == 1) {
            y[0] = i;
          }
        }
        return true;
      }
      label = row.text(table.options.labelColumns.get(0));
    }
    if (label == null) {
      throw new FedAvgException("has no label");
    } else if (!(label instanceof String)) {
      Field.pack(label, spec.outputs, "label", y, spec.isPadded && y.length > 1 ? Float.valueOf(spec.hasClasses() ? -1 : 0) : null);
    } else if (!spec.hasClasses() || spec.isSequence) {
      throw new FedAvgException("has a class's name as its label, but the model needs " + y.length + " numbers");
    } else if ((y[0] = spec.classNumber((String) label)) < 0) {
      throw new UnknownClass((String) label, spec, table);
    }
    return true;
  }

  static void checkFinite(float[] values) throws FedAvgException {
    for (float value : values) {
      if (Float.isNaN(value) || Float.isInfinite(value)) {
        throw new FedAvgException("holds NaN or infinity");
      }
    }
  }

  void checkLabels(float[] y) throws FedAvgException {
    checkFinite(y);
    if (spec.survivalTimes != null && (y[0] < 0 || (y[1] != 0 && y[1] != 1))) {
      throw new FedAvgException("needs a time of 0 or more, and an event of 0 or 1");
    }
    for (float label : y) {
      boolean isClass = label == (int) label && label >= (spec.isSequence ? -1 : 0) && label < spec.numClasses;
      String allowed = null;
      if (spec.hasClasses() && !isClass) {
        allowed = "labels run from 0 to " + (spec.numClasses - 1);
      } else if (spec.targets.equals("multilabel") && label != 0 && label != 1) {
        allowed = "each must be 0 or 1";
      }
      if (allowed != null) {
        throw new FedAvgException("has the label " + Cells.text(Double.valueOf("" + label)) + "; " + allowed);
      }
    }
  }
}
