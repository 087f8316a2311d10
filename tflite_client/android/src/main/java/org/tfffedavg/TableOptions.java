package org.tfffedavg;

import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.json.JSONObject;

/** What the run's flags say about a table, and how its cells are read under them. */
final class TableOptions {
  static final String KEYS =
      "label_columns client_column targets header ignore_columns numeric_columns category_columns"
          + " text_columns missing_values decimal date_order split_by group_column time_column"
          + " weight_column window horizon";
  private static final String USUAL_MISSING =
      " ? na n/a nan null <na> nat #n/a #null! #ref! #value! #div/0! #name? #num!";

  final JSONObject flags;
  final List<String> labelColumns;
  /** Null, classes, one_hot, numbers, multilabel, inputs or any. */
  final String targets;

  private final Set<String> missing = new HashSet<>(Arrays.asList(USUAL_MISSING.split(" ")));
  private final Set<Double> missingNumbers = new HashSet<>();
  /** The spelling of each column that the run knows, by its key. */
  private final Map<String, String> names = new HashMap<>();
  /** Of the hundred that two digits stand for. */
  private final int firstYear;

  TableOptions(JSONObject flags) {
    this.flags = flags;
    boolean isVersion1 = flags.optInt("format_version") == 1;
    firstYear = isVersion1 ? DateCells.FIRST_YEAR_OF_VERSION_1 : DateCells.FIRST_YEAR;
    for (String flag : "label_columns ignore_columns numeric_columns category_columns text_columns".split(" ")) {
      for (String name : Json.texts(flags, flag)) {
        know(name);
      }
    }
    for (String flag : "client_column weight_column".split(" ")) {
      if (Json.text(flags, flag) != null) {
        know(Json.text(flags, flag));
      }
    }
    labelColumns = Json.texts(flags, "label_columns");
    targets = Json.text(flags, "targets");
    for (String value : Json.texts(flags, "missing_values")) {
      String key = Cells.valueKey(value);
      missing.add(key);
      if (NumberCells.NUMBER.matcher(key).matches()) {
        missingNumbers.add(Double.valueOf(key.replace(',', '.')));
      }
    }
  }

  void know(String name) {
    names.put(Cells.headerKey(name), name);
  }

  /** The run's own name for it, or null if the server has not named it. */
  private String known(String column) {
    return names.get(Cells.headerKey(column));
  }

  /** A row's cells, under the run's own names for them. */
  Map<String, Object> cellsOf(Example example) {
    return Cells.respelled(Example.named(example.input), names);
  }

  DecimalMark newDecimalMark() {
    return new DecimalMark(Json.text(flags, "decimal"), Json.text(flags, "decimal_mark"));
  }

  /** Whether the run takes the column's numbers as they are, however strange. */
  boolean trusts(String column) {
    return Cells.hasHeader(Json.texts(flags, "numeric_columns"), column);
  }

  /** One row's cells, found by a header in any letter case. */
  final class Row {
    private final Map<String, Object> cells = new HashMap<>();
    private final DecimalMark mark;

    /** The `mark` is shared by the rows of one table. */
    Row(Example example, DecimalMark mark) throws FedAvgException {
      this.mark = mark;
      if (!example.isRow) {
        throw new FedAvgException("is not a table's row");
      }
      for (Map.Entry<String, Object> cell : cellsOf(example).entrySet()) {
        String key = Cells.headerKey(cell.getKey());
        if (cells.containsKey(key)) {
          throw new FedAvgException("has two columns named '" + cell.getKey() + "'");
        }
        cells.put(key, cell.getValue());
      }
    }

    boolean has(String column) {
      return cells.containsKey(Cells.headerKey(column));
    }

    private Object cell(String column) throws FedAvgException {
      if (!has(column)) {
        if (Json.texts(flags, "optional_columns").contains(column)) {
          return null;
        }
        throw new UnfitException("has no column '" + column + "'. A missing value is null", "column", known(column));
      }
      return cells.get(Cells.headerKey(column));
    }

    String text(String column) throws FedAvgException {
      return Cells.text(cell(column));
    }

    /** Empty where the value is missing. */
    String key(String column) throws FedAvgException {
      String key = Cells.valueKey(text(column));
      return missing.contains(key) ? "" : key;
    }

    boolean lacksNumber(String column) throws FedAvgException {
      return key(column).isEmpty() || NumberCells.isNoNumber(text(column));
    }

    boolean lacksLabel(boolean isClass) throws FedAvgException {
      boolean lacks = false;
      for (String column : labelColumns) {
        lacks |= isClass ? key(column).isEmpty() : lacksNumber(column);
      }
      return lacks;
    }

    FedAvgException fault(String column, String problem) throws FedAvgException {
      String cell = text(column).trim();
      String shown = cell.substring(0, Math.min(cell.length(), 40));
      return new UnfitException("has '" + shown + "' in column '" + column + "', which " + problem, "cells", known(column));
    }

    void noteDecimalMark(String column) throws FedAvgException {
      if (has(column) && cell(column) instanceof String && !lacksNumber(column)) {
        mark.note(text(column));
      }
    }

    /** NaN where it is missing. */
    double number(String column) throws FedAvgException {
      if (lacksNumber(column)) {
        return Double.NaN;
      }
      Object cell = cell(column);
      double value;
      try {
        value = cell instanceof Double ? (Double) cell : mark.parse((String) cell);
      } catch (FedAvgException e) {
        throw fault(column, e.getMessage());
      }
      if (!(Math.abs(value) <= Float.MAX_VALUE)) {
        throw fault(column, Double.isNaN(value) ? "is not a number" : "is too large for float32");
      }
      return missingNumbers.contains(value) ? Double.NaN : value;
    }

    /** NaN where it is missing. `mean` is the column's, or NaN. */
    double days(String column, String order, double mean) throws FedAvgException {
      if (lacksNumber(column)) {
        return Double.NaN;
      }
      try {
        double days = DateCells.days(text(column), order, firstYear);
        if (firstYear == DateCells.FIRST_YEAR && !Double.isNaN(mean)) {
          DateCells.checkCentury(text(column), days, mean);
        }
        return days;
      } catch (FedAvgException e) {
        throw fault(column, e.getMessage());
      }
    }

    /** The order of day and month so far, given what the rows before this one have `shown`. */
    String dateOrder(String column, String shown) throws FedAvgException {
      String stated = Json.text(flags, "date_order");
      String own = DateCells.orderOf(text(column));
      if (stated == null && shown != null && own != null && !own.equals(shown)) {
        throw fault(column, "has its day and month in another order than earlier rows");
      }
      return stated != null ? stated : own != null ? own : shown;
    }

    /** The label columns as numbers. */
    double[] targets() throws FedAvgException {
      boolean areSwitches = "multilabel".equals(targets) || "one_hot".equals(targets);
      double[] values = new double[labelColumns.size()];
      double sum = 0;
      for (int i = 0; i < values.length; i++) {
        String column = labelColumns.get(i);
        boolean isSwitch = areSwitches || ("survival".equals(targets) && i == 1);
        if (isSwitch && !key(column).matches("0|1|false|true|no|yes")) {
          throw fault(column, "must be 0 or 1");
        }
        sum += values[i] = !isSwitch ? number(column) : key(column).matches("1|true|yes") ? 1 : 0;
      }
      if ("one_hot".equals(targets) && sum != 1) {
        throw new FedAvgException("must have a single 1 among its one-hot labels");
      }
      return values;
    }
  }
}
