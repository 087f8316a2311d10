package org.tfffedavg;

import java.io.IOException;
import java.text.Normalizer;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.json.JSONException;
import org.json.JSONObject;

/** A device's rows before there is a schema: each column's kind, and what the policy withholds. */
final class SurveyedTable {
  interface Reader<T> {
    T of(TableOptions.Row row) throws FedAvgException;
  }

  final TableOptions options;
  final boolean hasClasses;
  private final Policy policy;
  private final DecimalMark mark;
  private final String group;
  private boolean hasFractions;
  /** By the examples' ids. */
  private final Map<Long, TableOptions.Row> rows = new LinkedHashMap<>();
  /** Each column's first spelling, by its key. */
  private final Map<String, String> names = new LinkedHashMap<>();
  /** By key, of each column that may be named but the labels. */
  private final Map<String, String> kinds = new LinkedHashMap<>();
  /** The keys of those of them that nothing is told of. */
  private final Set<String> withheld = new HashSet<>();

  /** `request` has the server's `options`, and perhaps its `question`. */
  SurveyedTable(JSONObject request, Examples given, Policy policy) throws IOException, JSONException {
    if (!(given instanceof RawExamples)) {
      throw new FedAvgException("The server asks about a table, and this client has arrays.");
    }
    Protocol.checkRequired(request.getJSONObject("options"), "The server", TableOptions.KEYS);
    this.policy = policy;
    options = new TableOptions(request.getJSONObject("options"));
    policy.checkLabels(options.labelColumns);
    for (JSONObject column : Json.objects(request.has("question") ? request.getJSONObject("question") : request, "columns")) {
      options.know(column.getString("name"));
    }
    mark = options.newDecimalMark();
    read(((RawExamples) given).snapshot());
    boolean isLabelled = !"inputs".equals(options.targets);
    hasClasses = isLabelled && hasClasses();
    List<Long> ids = new ArrayList<>(rows.keySet());
    List<Boolean> lacking = each(row -> isLabelled && row.lacksLabel(hasClasses));
    for (int i = 0; i < ids.size(); i++) {
      if (lacking.get(i)) {
        rows.remove(ids.get(i));
      }
    }
    findKinds();
    String time = Cells.headerKey(options.flags.isNull("window") ? "" : Json.text(options.flags, "time_column"));
    if (kinds.containsKey(time) && !withheld.contains(time) && !kinds.get(time).equals("date")) {
      kinds.put(time, "number"); // Even if it only counts the rows.
    }
    group = findGroup();
    for (TableOptions.Row row : rows.values()) {
      for (Map.Entry<String, String> name : names.entrySet()) {
        if (isLabel(name.getValue()) ? isLabelled && !hasClasses : "number".equals(kinds.get(name.getKey()))) {
          row.noteDecimalMark(name.getValue());
        }
      }
    }
  }

  private void read(RawExamples examples) throws IOException {
    for (int i = 0; i < examples.size(); i++) {
      Example example = examples.get(i);
      try {
        rows.put(examples.id(i), options.new Row(withLabelAsCell(example), mark));
      } catch (FedAvgException e) {
        throw Dataset.fault(examples.id(i), e);
      }
      for (String name : options.cellsOf(withLabelAsCell(example)).keySet()) {
        if (!names.containsKey(Cells.headerKey(name))) {
          names.put(Cells.headerKey(name), Cells.squeezed(name));
        }
      }
    }
  }

  /** A label that was given beside the row goes where the server's flags expect it. */
  private Example withLabelAsCell(Example example) throws FedAvgException {
    if (!example.isRow || example.label == null || options.labelColumns.isEmpty()) {
      return example;
    }
    Map<String, Object> cells = new LinkedHashMap<>(options.cellsOf(example));
    List<String> columns = options.labelColumns;
    if (example.label instanceof String && columns.size() == 1) {
      cells.put(columns.get(0), example.label);
    } else if (example.label instanceof float[] && ((float[]) example.label).length == columns.size()) {
      for (int i = 0; i < columns.size(); i++) {
        cells.put(columns.get(i), ((float[]) example.label)[i]);
      }
    } else {
      throw new FedAvgException("must give its label by name, or as the cells " + columns);
    }
    return Example.ofRow(cells);
  }

  <T> List<T> each(Reader<T> reader) throws FedAvgException {
    List<T> values = new ArrayList<>();
    for (Map.Entry<Long, TableOptions.Row> row : rows.entrySet()) {
      try {
        values.add(reader.of(row.getValue()));
      } catch (FedAvgException e) {
        throw Dataset.fault(row.getKey(), e);
      }
    }
    return values;
  }

  int size() {
    return rows.size();
  }

  private boolean isBlank(String name) {
    String key = Cells.headerKey(name);
    return !isLabel(name) && (!kinds.containsKey(key) || withheld.contains(key));
  }

  /** Empty where a value is missing, and all through a column that is absent or withheld. */
  List<String> keys(String name) throws FedAvgException {
    return isBlank(name) ? Collections.nCopies(size(), "") : each(row -> row.key(name));
  }

  /** Likewise, with NaN. */
  List<Double> numbers(String name, Reader<Double> reader) throws FedAvgException {
    String kind = kinds.get(Cells.headerKey(name));
    boolean holdsIds = "identifier".equals(kind) || "row counter".equals(kind);
    return isBlank(name) || holdsIds ? Collections.nCopies(size(), Double.NaN) : each(reader);
  }

  boolean shares(String name) {
    return size() >= Policy.SMALL_TABLE && policy.shares(name);
  }

  /** Each column that may be named but the labels, with its kind. */
  Map<String, String> kindsByName() {
    Map<String, String> found = new LinkedHashMap<>();
    for (Map.Entry<String, String> kind : kinds.entrySet()) {
      found.put(names.get(kind.getKey()), kind.getValue());
    }
    return found;
  }

  int width() {
    return names.size();
  }

  /** As the numbers that have been `checked` show it. Null where it is in doubt. */
  String decimalMark() {
    return mark.inUse() != null || hasFractions ? mark.inUse() : DecimalMark.NONE;
  }

  private boolean isLabel(String name) {
    return Cells.hasHeader(options.labelColumns, name);
  }

  List<Double> checked(String name, List<Double> values) throws FedAvgException {
    if (!options.trusts(name)) {
      new MissingCodes(Double.NaN, Double.NaN).refuse(name, values);
    }
    for (double value : values) {
      hasFractions |= value > Math.floor(value);
    }
    return values;
  }

  /** A compiled model takes numbers as they are, and text as classes. */
  private boolean hasClasses() throws FedAvgException {
    if (!"any".equals(options.targets) || options.labelColumns.size() != 1) {
      return options.targets == null || options.targets.equals("classes");
    }
    int balance = 0;
    for (String key : new HashSet<>(each(row -> row.key(options.labelColumns.get(0))))) {
      balance += key.isEmpty() || NumberCells.isNoNumber(key) ? 0 : NumberCells.looksNumeric(key) ? 1 : -1;
    }
    return balance <= 0;
  }

  /** Two spellings of one label may be two classes, so they are refused. */
  List<String> classes(String column) throws FedAvgException {
    Map<String, String> spellings = new HashMap<>();
    return each(
        row -> {
          String label = Normalizer.normalize(row.text(column).trim(), Normalizer.Form.NFC);
          if (!spellings.containsKey(Cells.classKey(label))) {
            spellings.put(Cells.classKey(label), label);
          }
          String first = spellings.get(Cells.classKey(label));
          boolean isOneNumber = Cells.DECIMAL.matcher(label).matches() && Cells.valueKey(label).equals(Cells.valueKey(first));
          if (!label.equals(first) && !isOneNumber) {
            throw row.fault(column, "may be the same label as '" + first + "'");
          }
          return first;
        });
  }

  /** The client's column is left out too, unless it is named as a feature. */
  private void findKinds() throws FedAvgException {
    String client = Cells.headerKey(options.flags.optString("client_column"));
    for (Map.Entry<String, String> column : names.entrySet()) {
      String name = column.getValue();
      if (!isLabel(name) && !policy.allows(name)) {
        continue;
      }
      List<String> keys = each(row -> row.key(name));
      boolean namesPeople = ColumnKinds.namesPeople(name, keys);
      String kind = stated(name);
      if (isLabel(name) && namesPeople && !policy.listsLabel(name)) {
        throw Policy.refusal("does not list '" + name + "' as a label, and it names people");
      }
      if (isLabel(name) || kind == null && !options.flags.isNull("client_column") && column.getKey().equals(client)) {
        continue;
      }
      if (namesPeople && !policy.listsColumns() || "ignored".equals(kind)) {
        withheld.add(column.getKey());
        kind = namesPeople && !policy.listsColumns() ? "identifier" : kind;
      }
      kinds.put(column.getKey(), kind != null ? kind : ColumnKinds.of(name, each(row -> row.text(name)), keys));
    }
  }

  /** The column that says whose row it is, or null. It is then no feature. */
  private String findGroup() throws FedAvgException {
    String stated = Json.text(options.flags, "group_column");
    String by = options.flags.optString("split_by", "auto");
    boolean seeks = by.matches("group|client") || (by.equals("auto") && options.flags.isNull("time_column"));
    Map<String, List<String>> candidates = new LinkedHashMap<>();
    String found = null;
    for (Map.Entry<String, String> kind : kinds.entrySet()) {
      String name = names.get(kind.getKey());
      boolean isFree = kind.getValue().matches("number|category") && stated(name) == null;
      if (stated != null && Policy.isAmong(name, Collections.singletonList(stated))) {
        found = name;
      } else if (seeks && Groups.isCandidate(name) && (isFree || kind.getValue().matches("identifier|ignored"))) {
        candidates.put(name, each(row -> row.key(name)));
      }
    }
    found = stated != null ? found : Groups.among(candidates);
    if (found != null) {
      kinds.put(Cells.headerKey(found), "group");
      withheld.add(Cells.headerKey(found));
    }
    return found;
  }

  double effectiveRows() throws FedAvgException {
    List<List<?>> labels = new ArrayList<>();
    for (int i = 0; group != null && i < options.labelColumns.size(); i++) {
      int place = i;
      String name = options.labelColumns.get(i);
      labels.add(hasClasses ? each(row -> Cells.classKey(row.text(name))) : each(row -> row.targets()[place]));
    }
    return labels.isEmpty() ? size() : Groups.effectiveRows(each(row -> row.key(group)), labels);
  }

  /** What the server's flags make of it, or null. They cannot make a quantity of ids. */
  private String stated(String name) {
    String[] flags = {"ignore_columns", "numeric_columns", "category_columns", "text_columns"};
    String[] kinds = {"ignored", policy.listsColumns() || !ColumnKinds.namesIds(name) ? "number" : null, "category", "text"};
    for (int i = 0; i < flags.length; i++) {
      if (Policy.isAmong(name, Json.texts(options.flags, flags[i]))) {
        return kinds[i];
      }
    }
    return null;
  }

  static List<String> common(List<String> values) {
    List<String> common = new ArrayList<>();
    for (Map.Entry<String, Integer> value : ColumnKinds.counted(values).entrySet()) {
      if (!value.getKey().isEmpty() && value.getValue() >= Table.LEAST_ROWS) {
        common.add(value.getKey());
      }
    }
    Collections.sort(common);
    return common;
  }
}
