package org.tfffedavg;

import java.util.HashSet;
import java.util.Set;

/** A table's decimal mark: the stated one, else what its cells show, else the model's own table's. */
final class DecimalMark {
  /** In place of point or comma, for a table of whole numbers. */
  static final String NONE = "none";

  private final String stated;
  private final String usual;
  private final Set<String> certain = new HashSet<>();
  private final Set<String> byGrouping = new HashSet<>();
  private boolean hasDoubtfulCells;

  /** Either may be null. */
  DecimalMark(String stated, String usual) {
    this.stated = stated;
    this.usual = usual;
  }

  /** Call it on all cells of numbers first. */
  void note(String cell) {
    String shown = NumberCells.markShownBy(cell);
    if (shown != null) {
      (NumberCells.hasTwoMarks(cell) ? byGrouping : certain).add(shown);
    }
    hasDoubtfulCells |= NumberCells.mayBeThousands(cell);
  }

  private Set<String> shown() {
    Set<String> shown = new HashSet<>(certain);
    shown.addAll(byGrouping);
    return shown;
  }

  /** Point or comma, or null if no cell has a mark or they disagree. */
  String inUse() {
    Set<String> shown = shown();
    if (shown.isEmpty()) {
      return !hasDoubtfulCells ? null : stated == null ? "point" : stated;
    }
    return shown.size() == 1 ? shown.iterator().next() : null;
  }

  /** NaN if it is no number. */
  double parse(String cell) throws FedAvgException {
    Set<String> shown = shown();
    if (stated != null || !NumberCells.mayBeThousands(cell)) {
      return NumberCells.parse(cell, stated);
    }
    if (shown.isEmpty() && !NONE.equals(usual)) {
      return NumberCells.parse(cell, usual);
    }
    String mark = shown.size() == 1 ? inUse() : null;
    boolean hasIt = mark != null && cell.contains(mark.equals("point") ? "." : ",");
    if (hasIt || mark != null && (mark.equals(usual) || !byGrouping.isEmpty())) {
      return NumberCells.parse(cell, mark);
    }
    throw new FedAvgException(NumberCells.AMBIGUOUS);
  }
}
