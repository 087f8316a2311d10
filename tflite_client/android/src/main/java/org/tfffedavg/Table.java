package org.tfffedavg;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.json.JSONException;
import org.json.JSONObject;

/** A bundle's preprocessing: the one way from a table's row to the model's inputs. */
final class Table {
  /** A device tells nothing that rests on fewer of its rows. */
  static final int LEAST_ROWS = 5;

  private static final int FORMAT_VERSION = 4;

  final TableOptions options;
  final List<Column> columns = new ArrayList<>();
  /** Whether rare classes were kept back from the server, and so may be unknown to the model. */
  final boolean hidesRare;
  /** Whether new rows are checked for codes and units. */
  final boolean checksValues;
  /** Those that had a value in nearly every row, and at every client. */
  final List<String> filledColumns;

  /** A bundle without preprocessing has only the names and the scaling of its numeric columns. */
  Table(JSONObject preprocessing, DataSpec spec) throws JSONException, FedAvgException {
    JSONObject given = preprocessing == null ? new JSONObject() : preprocessing;
    if (given.optInt("format_version", 1) > FORMAT_VERSION) {
      throw new FedAvgException("The bundle's preprocessing is newer than this library. Upgrade it.");
    }
    String known =
        " format_version columns classes target_mean target_scale left_out width hides_rare decimal_mark"
            + " separator filled_columns optional_columns target_usual checks_values is_typed";
    Protocol.checkRequired(given, "The bundle", TableOptions.KEYS + known);
    options = new TableOptions(given);
    hidesRare = given.optBoolean("hides_rare");
    checksValues = given.optBoolean("checks_values");
    filledColumns = Json.texts(given, "filled_columns");
    for (JSONObject column : Json.objects(given, "columns")) {
      columns.add(Column.of(column));
      if (columns.get(columns.size() - 1) == null) {
        throw new FedAvgException("The bundle has a column of the kind '" + column.get("kind") + "'. Upgrade the client.");
      }
    }
    for (int i = 0; preprocessing == null && i < spec.featureNames.size(); i++) {
      JSONObject column = new JSONObject().put("name", spec.featureNames.get(i));
      columns.add(new NumberColumn(spec.featureMean == null ? column : column.put("mean", spec.featureMean[i])));
    }
    for (Column column : columns) {
      options.know(column.name);
    }
  }

  /** The columns that are not embedded come first, and only they are scaled. */
  void encode(TableOptions.Row row, Map<String, String> dateOrders, DataSpec spec, float[] x)
      throws FedAvgException {
    double[] values = new double[x.length];
    int first = 0;
    for (boolean embedded : new boolean[] {false, true}) {
      for (Column column : columns) {
        if (column.isEmbedded() == embedded) {
          column.encode(row, dateOrders, values, first);
          first += column.width();
        }
      }
    }
    for (int i = 0; i < x.length; i++) {
      x[i] = (float) spec.standardised(i, values[i]);
    }
  }
}
