package org.tfffedavg;

import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.json.JSONException;
import org.json.JSONObject;

/** The seam for a kind of column: how it is summed up, and how its cell becomes a model's inputs. */
abstract class Column {
  final String name;
  private boolean hasWarned;

  Column(JSONObject column) throws JSONException {
    name = column.getString("name");
  }

  /** From its entry in a bundle, or in a survey. Null for a kind that is no feature. */
  static Column of(JSONObject column) throws JSONException, FedAvgException {
    Protocol.checkRequired(
        column, "The bundle", "name kind mean scale marks_missing has_time date_order categories codes usual length"
            + " vocabulary tokenizer");
    switch (column.getString("kind")) {
      case "number":
        return new NumberColumn(column);
      case "date":
        return new DateColumn(column);
      case "category":
        return new CategoryColumn(column);
      case "text":
        return new TextColumn(column, Math.max(column.optInt("length"), 1));
      case "tokens":
        return new TokensColumn(column);
      default:
        return null;
    }
  }

  /** Adds to its entry in a survey's form. */
  void describe(SurveyedTable table, JSONObject entry) throws FedAvgException, JSONException {}

  /** Zeros and ones, which say roughly what the device's values are like. */
  double[] votes(SurveyedTable table) throws FedAvgException {
    return new double[0];
  }

  /** Refuses values that are plainly unlike the other devices'. */
  void compare(SurveyedTable table) throws FedAvgException {}

  /** Of one length, whatever the values. None rests on fewer than five of them. */
  abstract double[] sums(SurveyedTable table) throws FedAvgException;

  /** How many of the values the model can make something of. */
  int countKnown(SurveyedTable table) throws FedAvgException {
    List<String> keys = table.keys(name);
    return keys.size() - Collections.frequency(keys, "");
  }

  /** For an embedded column, that of its ids and their weights together. */
  abstract int width();

  /** Writes its inputs, not yet scaled, over zeros. `orders` is what `noteSpelling` found. */
  abstract void encode(TableOptions.Row row, Map<String, String> orders, double[] x, int first)
      throws FedAvgException;

  /** Notes what the row shows of the decimal mark, or of this column's order of day and month. */
  void noteSpelling(TableOptions.Row row, Map<String, String> orders) throws FedAvgException {}

  boolean isEmbedded() {
    return false;
  }

  boolean isMissing(TableOptions.Row row) throws FedAvgException {
    return row.key(name).isEmpty();
  }

  /** Whether the model knows few values, and this is none of them. */
  boolean isStrange(String key) {
    return false;
  }

  /** Without the cell, since a log may leave the device. */
  void warnOnce(String problem) {
    if (!hasWarned) {
      hasWarned = true;
      Log.warn("Column '" + name + "': " + problem + ".");
    }
  }
}
