package org.tfffedavg;

import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;

/** The column that says whose row it is, where a person or a thing has several rows. */
final class Groups {
  private static final Pattern PEOPLE =
      Pattern.compile(
          "(patient|subject|participant|person|respondent|speaker|individual|customer|employee|student"
              + "|member|user)[ _.-]?(id|no\\.?|nr|nbr|num|number|code|name|#)?|(full[ _.-]?)?name|mrn|ssn|pid");
  private static final int LEAST_GROUPS = 10;

  private Groups() {}

  private static boolean namesAPerson(String name) {
    return PEOPLE.matcher(Cells.headerKey(name)).matches();
  }

  static boolean isCandidate(String name) {
    return namesAPerson(name) || ColumnKinds.namesIds(name);
  }

  /** Of candidates' keys: a person's before a thing's, and of several the finest. Or null. */
  static String among(Map<String, List<String>> columns) {
    String found = null;
    long highest = 0;
    for (Map.Entry<String, List<String>> column : columns.entrySet()) {
      String name = column.getKey();
      List<String> keys = new ArrayList<>(column.getValue());
      keys.removeAll(Collections.singleton(""));
      Map<String, Integer> sizes = ColumnKinds.counted(keys);
      boolean isPerson = namesAPerson(name);
      int least = isPerson && ColumnKinds.namesPeople(name, keys) ? 2 : LEAST_GROUPS;
      boolean repeats = sizes.size() >= least && sizes.size() <= 0.98 * keys.size();
      long rank = sizes.size() + (isPerson ? 1L << 32 : 0);
      boolean isFiner = rank > highest || (rank == highest && found != null && name.compareTo(found) > 0);
      if (repeats && isFiner && (isPerson || Collections.max(sizes.values()) <= 0.25 * keys.size())) {
        found = name;
        highest = rank;
      }
    }
    return found;
  }

  /** The sum of squares around their mean, of numbers, or of classes as one-hot rows. */
  private static double squares(List<Object> values) {
    double squares = 0;
    if (values.get(0) instanceof String) {
      for (int count : ColumnKinds.counted(values).values()) {
        squares += count - (double) count * count / values.size();
      }
      return squares;
    }
    double mean = 0;
    for (Object value : values) {
      mean += (Double) value / values.size();
    }
    for (Object value : values) {
      squares += Math.pow((Double) value - mean, 2);
    }
    return squares;
  }

  /** How many independent rows these are worth. `labels` has a list for each label column. */
  static double effectiveRows(List<String> keys, List<List<?>> labels) {
    double shares = 0;
    int varying = 0;
    double size = 1;
    for (List<?> column : labels) {
      List<Object> all = new ArrayList<>();
      Map<String, List<Object>> groups = new HashMap<>();
      for (int i = 0; i < keys.size(); i++) {
        if (!keys.get(i).isEmpty()) {
          if (!groups.containsKey(keys.get(i))) {
            groups.put(keys.get(i), new ArrayList<>());
          }
          groups.get(keys.get(i)).add(column.get(i));
          all.add(column.get(i));
        }
      }
      if (groups.size() < all.size() && squares(all) > 0) {
        double within = 0;
        for (List<Object> own : groups.values()) {
          within += squares(own);
        }
        shares += 1 - within / (all.size() - groups.size()) / (squares(all) / (all.size() - 1));
        varying++;
        size = (double) all.size() / groups.size();
      }
    }
    double likeness = varying == 0 ? 0 : Math.max(shares / varying, 0);
    return keys.size() / (1 + (size - 1) * likeness * likeness);
  }
}
