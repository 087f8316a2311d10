package org.tfffedavg;

import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.json.JSONObject;

/** A device's own rules for what may leave it. They hold whatever the server asks. */
public final class Policy {
  /** A plain update from fewer of a table's rows comes close to being those rows. */
  static final int SMALL_TABLE = 2 * Table.LEAST_ROWS;

  private static final double LARGEST_DELTA = 1e-3;

  private final List<String> columns;
  private final List<String> labelColumns;
  private final List<String> shareValues;
  private final int minRows;
  private final double maxEpsilon;
  private final boolean requireHiddenUpdates;

  private Policy(
      List<String> columns, List<String> labelColumns, List<String> shareValues,
      int minRows, double maxEpsilon, boolean requireHiddenUpdates) {
    this.columns = columns;
    this.labelColumns = labelColumns;
    this.shareValues = shareValues;
    this.minRows = minRows;
    this.maxEpsilon = maxEpsilon;
    this.requireHiddenUpdates = requireHiddenUpdates;
  }

  static boolean isAmong(String name, List<String> names) {
    Map<String, String> byKey = new HashMap<>();
    for (String one : names == null ? Collections.<String>emptyList() : names) {
      byKey.put(Cells.headerKey(one), one);
    }
    String spelled = Cells.respelled(Collections.singletonMap(name, name), byKey).keySet().iterator().next();
    return byKey.containsKey(Cells.headerKey(spelled));
  }

  static UnfitException refusal(String problem) {
    return new UnfitException("This device's policy " + problem + ", so nothing was sent.", "policy", null);
  }

  boolean listsColumns() {
    return columns != null;
  }

  boolean restrictsNames() {
    return columns != null || labelColumns != null;
  }

  boolean allows(String column) {
    return columns == null || isAmong(column, columns);
  }

  boolean shares(String column) {
    return isAmong(column, shareValues);
  }

  boolean listsLabel(String column) {
    return isAmong(column, labelColumns == null ? columns : labelColumns);
  }

  void checkLabels(List<String> names) throws UnfitException {
    for (String name : names) {
      if (restrictsNames() && !listsLabel(name)) {
        throw refusal("does not have '" + name + "' among its label columns");
      }
    }
  }

  /** `stated` is the server's `protection`, or null. */
  void checkProtection(boolean isHidden, JSONObject stated) throws UnfitException {
    if (requireHiddenUpdates && !isHidden) {
      throw refusal("requires hidden updates, and the server does not use secure aggregation");
    }
    boolean isKept =
        stated != null && stated.optDouble("epsilon") <= maxEpsilon && stated.optDouble("delta") <= LARGEST_DELTA;
    if (!Double.isNaN(maxEpsilon) && !isKept) {
      throw refusal("allows epsilon " + maxEpsilon + " at a delta of 0.001 or less, which the run does not keep to");
    }
  }

  boolean needsHiding(int rows, boolean isTable) {
    return requireHiddenUpdates || isTable && minRows == 0 && rows < SMALL_TABLE;
  }

  void checkRows(int rows, boolean isTable, boolean isHidden) throws UnfitException {
    if (rows < minRows) {
      throw refusal("needs " + minRows + " rows, and there are " + rows);
    }
    if (needsHiding(rows, isTable) && !isHidden) {
      throw new UnfitException("an update from fewer than ten rows can give them away, unless it is hidden", "few_rows", null);
    }
  }

  /** All of it is optional. docs/sites.md explains each rule. */
  public static final class Builder {
    private List<String> columns;
    private List<String> labelColumns;
    private List<String> shareValues;
    private int minRows;
    private double maxEpsilon = Double.NaN;
    private boolean requireHiddenUpdates;

    /** Those that may be used. Others are not even named. */
    public Builder columns(String... names) {
      columns = Arrays.asList(names.clone());
      return this;
    }

    public Builder labelColumns(String... names) {
      labelColumns = Arrays.asList(names.clone());
      return this;
    }

    /** Columns whose common values may leave as text. */
    public Builder shareValues(String... names) {
      shareValues = Arrays.asList(names.clone());
      return this;
    }

    public Builder minRows(int rows) {
      if (rows < 1) {
        throw new IllegalArgumentException("minRows must be 1 or more.");
      }
      minRows = rows;
      return this;
    }

    public Builder maxEpsilon(double epsilon) {
      if (!(epsilon > 0)) {
        throw new IllegalArgumentException("maxEpsilon must be above 0.");
      }
      maxEpsilon = epsilon;
      return this;
    }

    public Builder requireHiddenUpdates() {
      requireHiddenUpdates = true;
      return this;
    }

    public Policy build() {
      return new Policy(columns, labelColumns, shareValues, minRows, maxEpsilon, requireHiddenUpdates);
    }
  }

  /** The same, with hidden updates required. */
  Policy hiding() {
    return new Policy(columns, labelColumns, shareValues, minRows, maxEpsilon, true);
  }
}
