package org.tfffedavg;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Pattern;

/** Decides how to take a column, by the rules of docs/tables.md. */
final class ColumnKinds {
  private static final int SAMPLE = 2000;
  private static final int FEW = 20;
  private static final Pattern COUNTER_NAME =
      Pattern.compile(
          "unnamed: ?[0-9]+(\\.[0-9]+)?|(row|case|record)?[ _.]?(id|index|idx|no\\.?|nr|number)|row|#|level_0");
  private static final Pattern ID_NAME = Pattern.compile(".*([ _.-](id|Id|ID)|[a-z](Id|ID))");
  private static final String ROLES = "patient|doctor|physician|clinician|surgeon";
  private static final String PEOPLE = ROLES + "|subject|participant|person|customer|employee|student|member";
  private static final Pattern PERSONAL =
      Pattern.compile(
          "((" + PEOPLE + "|full|first|last|given|family|middle|user)[ _.-]?)?name|" + ROLES
              + "|(" + PEOPLE + ")[ _.-]?(id|no\\.?|nr|number|code|#)|surname|address|mrn|ssn");

  private ColumnKinds() {}

  static boolean namesIds(String name) {
    return ID_NAME.matcher(name).matches() || Cells.headerKey(name).equals("id");
  }

  /** A column `patient` of yes and no names nobody. */
  static boolean namesPeople(String name, List<String> keys) {
    Set<String> others = new HashSet<>(keys);
    others.removeAll(Arrays.asList("", "0", "1", "false", "true", "no", "yes"));
    return !others.isEmpty() && PERSONAL.matcher(Cells.headerKey(name)).matches();
  }

  static <T> Map<T, Integer> counted(List<T> values) {
    Map<T, Integer> counts = new HashMap<>();
    for (T value : values) {
      counts.put(value, counts.containsKey(value) ? counts.get(value) + 1 : 1);
    }
    return counts;
  }

  /** `cells` are the column's texts, and `keys` their keys, which are empty where missing. */
  static String of(String name, List<String> cells, List<String> keys) {
    List<String> known = new ArrayList<>();
    for (int i = 0; i < cells.size(); i++) {
      if (!keys.get(i).isEmpty()) {
        known.add(cells.get(i));
      }
    }
    List<String> sample = new ArrayList<>();
    for (int i = 0; i < known.size(); i += known.size() / SAMPLE + 1) {
      if (!NumberCells.isNoNumber(known.get(i))) {
        sample.add(known.get(i));
      }
    }
    if (sample.isEmpty()) {
      return new HashSet<>(known).size() > 1 ? "category" : "empty";
    }
    if (namesPeople(name, keys)) {
      return "identifier";
    }
    Map<String, Integer> counts = counted(sample);
    double total = sample.size();
    int dates = 0;
    int inDigits = 0;
    boolean isNamed = DateCells.namesDates(name);
    int nonNumbers = 0;
    int rarest = Integer.MAX_VALUE;
    int words = 0;
    for (Map.Entry<String, Integer> cell : counts.entrySet()) {
      words += Cells.squeezed(cell.getKey()).split(" ").length;
      inDigits += DateCells.isDateInDigits(cell.getKey(), isNamed) ? cell.getValue() : 0;
      if (!NumberCells.looksNumeric(cell.getKey())) {
        nonNumbers += cell.getValue();
        dates += DateCells.looksLikeDate(cell.getKey()) ? cell.getValue() : 0;
        rarest = Math.min(rarest, cell.getValue());
      }
    }
    if (dates >= total / 2 || dates + inDigits >= 0.9 * total) {
      return "date";
    }
    if (nonNumbers <= total / 2) {
      // As in 2, 3, 4 and "5more". A word that is rare is a typo, and reading it will say so.
      if (nonNumbers > 0 && counts.size() <= FEW && rarest >= Math.max(5, total / FEW)) {
        return "category";
      }
      return countsRows(name, cells) ? "row counter" : namesIds(name) ? "identifier" : "number";
    }
    if (counts.size() > total / 4 && words >= 2.5 * counts.size()) {
      return "text";
    }
    boolean isUnique = counts.size() > Math.max(FEW, 0.95 * total) && new HashSet<>(keys).size() > 0.95 * keys.size();
    return isUnique ? "identifier" : "category";
  }

  /** A counter can give the label away, and it means nothing for new rows. */
  private static boolean countsRows(String name, List<String> cells) {
    boolean isNamed = COUNTER_NAME.matcher(Cells.headerKey(name)).matches() || ID_NAME.matcher(name).matches();
    if (cells.size() < 3 || !isNamed) {
      return false;
    }
    Set<String> distinct = new HashSet<>();
    for (String cell : cells) {
      distinct.add(Cells.valueKey(cell));
      if (!Cells.valueKey(cell).matches("[0-9]{1,18}")) {
        return false;
      }
    }
    return distinct.size() > 0.9 * cells.size();
  }
}
