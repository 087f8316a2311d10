package org.tfffedavg;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.json.JSONArray;
import org.json.JSONException;
import org.json.JSONObject;

/** A device's answers to a survey, as survey.py gives them: its table's form, its votes, its sums. */
final class Survey {
  private static final double FILLED = 0.9;

  final SurveyedTable table;
  /** The last answer, for a person to read. */
  final JSONObject readable = new JSONObject();

  Survey(SurveyedTable table) {
    this.table = table;
  }

  /** It is read by the server even where the rest is hidden. */
  JSONObject form() throws FedAvgException, JSONException {
    JSONObject form = new JSONObject().put("columns", new JSONArray());
    for (Map.Entry<String, String> kind : table.kindsByName().entrySet()) {
      JSONObject entry = new JSONObject().put("name", kind.getKey()).put("kind", kind.getValue());
      if (Column.of(entry) != null) {
        Column.of(entry).describe(table, entry);
      }
      form.getJSONArray("columns").put(entry);
    }
    if (table.hasClasses) {
      List<String> all = table.classes(table.options.labelColumns.get(0));
      List<String> named = table.size() < Policy.SMALL_TABLE ? new ArrayList<>() : SurveyedTable.common(all);
      form.put("classes", new JSONArray(named)).put("has_rare", new HashSet<>(all).size() > named.size());
    } else if (!"inputs".equals(table.options.targets)) {
      List<double[]> targets = table.each(TableOptions.Row::targets);
      for (int i = 0; i < table.options.labelColumns.size(); i++) {
        List<Double> values = new ArrayList<>();
        for (double[] row : targets) {
          values.add(row[i]);
        }
        table.checked(table.options.labelColumns.get(i), values);
      }
    }
    if (!table.options.flags.optBoolean("header", true)) {
      form.put("width", table.width());
    }
    return form.putOpt("decimal_mark", table.decimalMark());
  }

  /** The names of the columns that are used. */
  List<String> features() throws FedAvgException, JSONException {
    List<String> used = new ArrayList<>();
    for (Map.Entry<String, String> kind : table.kindsByName().entrySet()) {
      if (Column.of(new JSONObject().put("name", "").put("kind", kind.getValue())) != null) {
        used.add(kind.getKey());
      }
    }
    return used;
  }

  private void checkLabels(JSONObject question) throws FedAvgException {
    Set<String> unknown = new HashSet<>();
    for (String own : table.hasClasses ? SurveyedTable.common(table.classes(table.options.labelColumns.get(0))) : new ArrayList<String>()) {
      unknown.add(Cells.classKey(own));
    }
    for (String agreed : Json.texts(question, "classes")) {
      unknown.remove(Cells.classKey(agreed));
    }
    if (table.hasClasses == question.isNull("classes") || !unknown.isEmpty()) {
      String name = table.options.labelColumns.get(0);
      throw new UnfitException(
          "Column '" + name + "' has other labels than the other devices': " + question.opt("classes") + ".", "labels", name);
    }
  }

  /** The vector to add. */
  double[] answer(JSONObject question, boolean isAdmitted) throws FedAvgException, JSONException {
    Protocol.checkRequired(question, "The server", "stage columns targets classes compared");
    checkLabels(question);
    boolean isVote = question.getString("stage").equals("votes");
    List<double[]> parts = new ArrayList<>();
    parts.add(new double[] {isVote ? 1 : table.size()});
    List<JSONObject> entries = Json.objects(question, "columns");
    entries.addAll(Json.objects(question, "targets"));
    for (JSONObject entry : entries) {
      Column column = Column.of(entry);
      if (column == null) {
        throw new FedAvgException("The server asks about a column of a new kind. Upgrade the client.");
      }
      if (!isVote && !isAdmitted && Json.texts(question, "compared").contains(column.name)) {
        column.compare(table);
      }
      if (!isVote) {
        parts.add(new double[] {table.size() >= Table.LEAST_ROWS && column.countKnown(table) >= FILLED * table.size() ? 1 : 0});
      }
      double[] own = isVote ? column.votes(table) : column.sums(table);
      parts.add(own);
      JSONObject nonzero = new JSONObject();
      for (int i = 0; i < own.length; i++) {
        nonzero.putOpt(String.valueOf(i), own[i] == 0 ? null : own[i]);
      }
      readable.put(column.name, nonzero);
    }
    parts.add(isVote ? new double[0] : new double[] {Math.floor(table.effectiveRows() + 0.5)});
    return Bytes.joined(parts);
  }
}
