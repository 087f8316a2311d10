package org.tfffedavg;

import java.io.IOException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.json.JSONException;
import org.json.JSONObject;

/** A device's own data, as its policy lets a run use it. */
final class Site {
  final Policy policy;
  private final FederatedClient.Builder settings;
  private String said;

  Site(FederatedClient.Builder settings) {
    this.settings = settings;
    policy = settings.requireSecureAggregation ? settings.policy.hiding() : settings.policy;
  }

  private void say(List<String> labels, List<String> columns, boolean isHidden, JSONObject stated) {
    boolean isPrivate = stated != null && !stated.isNull("epsilon");
    String terms =
        (labels == null ? "The run uses the examples and their labels." : "Label: " + labels + ". Columns: " + columns + ".")
            + (isHidden ? " The server reads only the sum of the updates." : " The server reads each update.")
            + (isPrivate ? " Differential privacy: epsilon " + (float) stated.optDouble("epsilon") + "." : " No differential privacy.");
    if (!terms.equals(said)) {
      said = terms;
      Log.info(terms);
      settings.listener.onTerms(terms);
    }
  }

  /** A survey has no noise, whatever the server says. */
  Survey respondent(JSONObject request, boolean isHidden) throws IOException, JSONException {
    policy.checkProtection(isHidden, null);
    Survey survey = new Survey(new SurveyedTable(request, settings.examples, policy));
    say(survey.table.options.labelColumns, survey.features(), isHidden, null);
    if (survey.table.size() == 0) {
      throw new UnfitException("it has no labelled row yet", "few_rows", null);
    }
    policy.checkRows(survey.table.size(), true, isHidden);
    return survey;
  }

  boolean isTable(Bundle bundle) throws IOException {
    RawExamples raw = settings.examples instanceof RawExamples ? ((RawExamples) settings.examples).snapshot() : null;
    return bundle.table != null && raw != null && (raw.size() == 0 || raw.get(0).isRow);
  }

  /** For an assignment. Columns that the run can do without, and may not have, count as missing. */
  Dataset examples(Bundle bundle, JSONObject task, Cancellation cancellation) throws IOException {
    List<String> used = new ArrayList<>();
    List<String> forbidden = new ArrayList<>();
    if (bundle.table == null && policy.restrictsNames()) {
      throw Policy.refusal("lists columns, and the model takes arrays that have none");
    }
    for (Column column : bundle.table == null ? new ArrayList<Column>() : bundle.table.columns) {
      boolean isSpare = isTable(bundle) && Json.texts(bundle.table.options.flags, "optional_columns").contains(column.name);
      if (!policy.allows(column.name) && !isSpare) {
        throw Policy.refusal("does not have '" + column.name + "' among its columns");
      }
      (policy.allows(column.name) ? used : forbidden).add(column.name);
    }
    String weights = bundle.table == null ? null : Json.text(bundle.table.options.flags, "weight_column");
    if (weights != null && !policy.allows(weights)) {
      throw Policy.refusal("does not have '" + weights + "' among its columns");
    }
    List<String> labels = bundle.table == null ? null : bundle.table.options.labelColumns;
    policy.checkLabels(labels == null ? new ArrayList<>() : labels);
    if (task.has("token")) {
      say(labels, used, !task.isNull("secure"), task.optJSONObject("protection"));
    }
    Examples examples = forbidden.isEmpty() ? settings.examples : without(forbidden, bundle.table.options);
    boolean isAdmitted = task.optBoolean("admitted");
    return Dataset.check(examples, bundle, cancellation, isAdmitted ? ValueChecks.Standing.ADMITTED : ValueChecks.Standing.SITE);
  }

  private RawExamples without(List<String> columns, TableOptions options) {
    RawExamples all = ((RawExamples) settings.examples).snapshot();
    return new RawExamples() {
      @Override
      public int size() {
        return all.size();
      }

      @Override
      public long id(int index) {
        return all.id(index);
      }

      @Override
      public Example get(int index) throws IOException {
        Example example = all.get(index);
        Map<String, Object> cells = new LinkedHashMap<>();
        for (Map.Entry<String, Object> cell : options.cellsOf(example).entrySet()) {
          if (!Policy.isAmong(cell.getKey(), columns)) {
            cells.put(cell.getKey(), cell.getValue());
          }
        }
        return new Example(cells, true, example.label);
      }
    };
  }
}
