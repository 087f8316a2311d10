package org.tfffedavg;

import java.text.Normalizer;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Reads a number as people type it, and refuses one that could be read in two ways. */
final class NumberCells {
  static final Pattern NUMBER = Pattern.compile("[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?");
  private static final Pattern NO_NUMBER = Pattern.compile("(?i)none|-|--|\\.|\u2013|\u2014");
  private static final Pattern NEGATIVE = Pattern.compile("\\(([0-9][^()]*)\\)|([0-9][0-9.,]*)-");
  private static final Pattern SPACED = Pattern.compile("[+-]?[1-9][0-9]{0,2}([ '\u2019][0-9]{3})+([.,][0-9]+)?");
  private static final Pattern GROUPED = Pattern.compile("[+-]?[0-9]+([.,][0-9]{3})+([.,][0-9]+)?");
  private static final Pattern IN_DOUBT = Pattern.compile("[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}");
  static final String AMBIGUOUS = "is ambiguous: thousands or a fraction? Give it as a Number";

  private NumberCells() {}

  /** These mean a missing number, but could be a category or a class. */
  static boolean isNoNumber(String cell) {
    return NO_NUMBER.matcher(Cells.squeezed(cell)).matches();
  }

  /** Without a currency, a percent sign, spaces between thousands, or an accountant's minus. */
  private static String bare(String cell) {
    String text = Cells.squeezed(Normalizer.normalize(cell, Normalizer.Form.NFKC)).replace('\u2212', '-');
    text = text.replaceFirst(" ?[$\u20ac\u00a3\u00a5] ?", "").replaceFirst(" ?%$", "");
    Matcher negative = NEGATIVE.matcher(text);
    if (negative.matches()) {
      text = "-" + negative.group(negative.group(1) == null ? 2 : 1);
    }
    return SPACED.matcher(text).matches() ? text.replaceAll("[^0-9.,+-]", "") : text;
  }

  static boolean looksNumeric(String cell) {
    String text = bare(cell);
    return NUMBER.matcher(text).matches() || GROUPED.matcher(text).matches();
  }

  static boolean mayBeThousands(String cell) {
    return IN_DOUBT.matcher(bare(cell)).matches();
  }

  static boolean hasTwoMarks(String cell) {
    return bare(cell).replaceAll("[^.,]", "").length() > 1;
  }

  /** Point or comma, if the number can be read with that decimal mark alone. Else null. */
  static String markShownBy(String cell) {
    String marks = bare(cell).replaceAll("[^.,]", "");
    if (marks.isEmpty() || mayBeThousands(cell) || !looksNumeric(cell)) {
      return null;
    }
    boolean areThousands = marks.matches("\\.\\.+|,,+");
    return marks.endsWith(".") != areThousands ? "point" : "comma";
  }

  /** NaN if it is none. `decimal` is point, comma, or null where the run names neither. */
  static double parse(String cell, String decimal) throws FedAvgException {
    String text = bare(cell);
    boolean hasTwoMarks = hasTwoMarks(cell);
    for (String mark : new String[] {".", ","}) {
      String other = mark.equals(".") ? "," : ".";
      boolean isNamed = (mark.equals(".") ? "point" : "comma").equals(decimal);
      if ((isNamed || decimal == null && hasTwoMarks)
          && GROUPED.matcher(text).matches()
          && text.matches("[+-]?[1-9][0-9]{0,2}([" + other + "][0-9]{3})+([" + mark + "][0-9]+)?")) {
        text = text.replace(other, "");
      }
      if (isNamed && text.contains(other) && NUMBER.matcher(text).matches()) {
        throw new FedAvgException("does not have the run's decimal " + decimal + "; give it as a Number");
      }
    }
    if (decimal == null && text.contains(",") && mayBeThousands(cell)) {
      throw new FedAvgException(AMBIGUOUS);
    }
    if (!NUMBER.matcher(text).matches()) {
      return Double.NaN;
    }
    return Double.parseDouble(text.replace(',', '.')) / (cell.contains("%") ? 100 : 1);
  }
}
