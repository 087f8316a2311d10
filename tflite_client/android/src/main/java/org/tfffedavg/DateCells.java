package org.tfffedavg;

import java.util.Calendar;
import java.util.Date;
import java.util.GregorianCalendar;
import java.util.Locale;
import java.util.TimeZone;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Reads dates by the grammar of the Python client's dates.py, and never guesses 01/02's order. */
final class DateCells {
  static final String DAY_FIRST = "day_first";
  /** Of the hundred that two digits stand for. */
  static final int FIRST_YEAR = 1940;
  /** The same, in version 1 of the preprocessing. */
  static final int FIRST_YEAR_OF_VERSION_1 = 1976;

  private static final String MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec";
  private static final String MONTH =
      "(jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
          + "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\\.?";
  private static final String DAY = "([0-9]{1,2})(?:st|nd|rd|th)?";
  private static final String YEAR = "([0-9]{4}|[0-9]{2})";
  private static final Pattern IN_DOUBT = withTime("([0-9]{1,2})([/.-])([0-9]{1,2})\\2" + YEAR);
  private static final Pattern[] SPELLINGS = {
    withTime("([0-9]{4})[/.-]([0-9]{1,2})[/.-]([0-9]{1,2})"),
    IN_DOUBT,
    withTime(DAY + "[ .-]*" + MONTH + "[ ,-]*" + YEAR),
    withTime(MONTH + "[ -]*" + DAY + "[ ,-]+" + YEAR),
    Pattern.compile(MONTH + "[ -]*" + YEAR),
    Pattern.compile("([0-9]{4})-([0-9]{2})")
  };
  /** For each spelling, the groups of the year, the month, the day and the time. 0 is none. */
  private static final int[][] GROUPS = {
    {1, 2, 3, 4}, {4, 3, 1, 5}, {3, 2, 1, 4}, {3, 1, 2, 4}, {2, 1, 0, 0}, {1, 2, 0, 0}
  };

  private static final Pattern PACKED =
      Pattern.compile(
          "((?:19|20)[0-9]{2})([0-9]{2})([0-9]{2})(?:t?([01][0-9]|2[0-3])([0-5][0-9])([0-5][0-9])?z?|\\.0+)?");
  private static final Pattern DAY_NUMBER = Pattern.compile("[1-6][0-9]{4}([.,][0-9]+)?");
  private static final int DAY_NUMBER_OF_2000 = 36526;
  private static final Pattern DATE_NAME =
      Pattern.compile(
          "(?<![a-z])(?<!to )(dates?|datetime|timestamp|day|month|dob|born|birthday|birthdate|datum|fecha)"
              + "(?![a-z])| (at|on)$");
  private static final Pattern TIME =
      Pattern.compile(
          "([0-9]{1,2}):([0-5][0-9])(?::([0-5][0-9](?:[.,][0-9]+)?))? ?(?:([ap])\\.?m\\.?)? ?"
              + "(?:(?:utc|gmt)? ?([+-])(1[0-4]|0?[0-9])(?::?([0-5][0-9]))?(?: [a-z]+)?|([a-z]+))?(?: ?\\(.*\\))?");
  /** Hours ahead of UTC. */
  private static final String ZONES =
      " z=0 ut=0 utc=0 gmt=0 wet=0 west=1 cet=1 cest=2 eet=2 eest=3 msk=3 jst=9 kst=9 aest=10 aedt=11"
          + " nzst=12 nzdt=13 est=-5 edt=-4 cst=-6 cdt=-5 mst=-7 mdt=-6 pst=-8 pdt=-7";

  private static final long MILLIS_BEFORE_2000 = 946_684_800_000L;

  private DateCells() {}

  private static Pattern withTime(String date) {
    return Pattern.compile("(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?" + date + "(?:[ ,t]+([0-9]{1,2}:.*))?");
  }

  /** The year, the month, the day, the time, and the mark of 01/02/2024. Null if it is no date. */
  private static String[] parts(String cell) {
    String text = Cells.headerKey(cell);
    for (int i = 0; i < SPELLINGS.length; i++) {
      Matcher found = SPELLINGS[i].matcher(text);
      if (found.matches()) {
        String[] parts = {null, null, "1", null, SPELLINGS[i] == IN_DOUBT ? found.group(2) : null};
        for (int part = 0; part < 4; part++) {
          parts[part] = GROUPS[i][part] > 0 ? found.group(GROUPS[i][part]) : parts[part];
        }
        return parts;
      }
    }
    return null;
  }

  static boolean looksLikeDate(String cell) {
    return parts(cell) != null;
  }

  static boolean namesDates(String name) {
    return DATE_NAME.matcher(Cells.headerKey(name.replaceAll("(?<=[a-z])(?=[A-Z])|[_.-]", " "))).find();
  }

  /** 20240105; or a spreadsheet's 45296, which only the column's name can tell from a quantity. */
  static boolean isDateInDigits(String cell, boolean isNamed) {
    return !Double.isNaN(packed(cell)) || isNamed && DAY_NUMBER.matcher(Cells.squeezed(cell)).matches();
  }

  /** What the cell itself shows, or null. Dates with points have the day first, if that fits. */
  static String orderOf(String cell) {
    String[] parts = parts(cell);
    if (parts == null || parts[4] == null) {
      return null;
    }
    if (Integer.parseInt(parts[1]) > 12) {
      return "month_first";
    }
    return Integer.parseInt(parts[2]) > 12 || parts[4].equals(".") ? DAY_FIRST : null;
  }

  /** NaN if there is no such day. */
  private static double days(int year, int month, int day, double seconds) {
    GregorianCalendar calendar = new GregorianCalendar(TimeZone.getTimeZone("UTC"), Locale.ROOT);
    calendar.clear();
    calendar.setGregorianChange(new Date(Long.MIN_VALUE));
    calendar.setLenient(false);
    calendar.set(year, Calendar.JANUARY + month - 1, day);
    try {
      return ((calendar.getTimeInMillis() - MILLIS_BEFORE_2000) / 1000.0 + seconds) / 86400;
    } catch (IllegalArgumentException e) {
      return Double.NaN;
    }
  }

  private static double packed(String cell) {
    Matcher parts = PACKED.matcher(Cells.squeezed(cell).toLowerCase(Locale.ROOT));
    if (!parts.matches()) {
      return Double.NaN;
    }
    int seconds = 60 * (60 * number(parts, 4) + number(parts, 5)) + number(parts, 6);
    return days(number(parts, 1), number(parts, 2), number(parts, 3), seconds);
  }

  /** Days since 2000 began. A time with a zone counts in UTC. */
  static double days(String cell, String order, int firstYear) throws FedAvgException {
    String text = Cells.squeezed(cell);
    if (DAY_NUMBER.matcher(text).matches()) {
      return Double.parseDouble(text.replace(',', '.')) - DAY_NUMBER_OF_2000;
    }
    String[] parts = parts(text);
    double days = parts == null ? packed(text) : days(parts, order, firstYear);
    if (Double.isNaN(days)) {
      throw new FedAvgException("is not a date" + (parts != null && parts[4] != null ? " in the order " + order : ""));
    }
    return days;
  }

  private static double days(String[] parts, String order, int firstYear) throws FedAvgException {
    int year = Integer.parseInt(parts[0]);
    boolean isNamed = Character.isLetter(parts[1].charAt(0));
    int month = isNamed ? MONTHS.indexOf(parts[1].substring(0, 3)) / 4 + 1 : Integer.parseInt(parts[1]);
    int day = Integer.parseInt(parts[2]);
    if (parts[0].length() == 2) {
      year = firstYear + (year + 100 - firstYear % 100) % 100;
    }
    if (parts[4] != null && order == null && day != month) {
      throw new FedAvgException("is ambiguous; give it as a Date, or with the year first");
    }
    boolean swaps = parts[4] != null && !DAY_FIRST.equals(order);
    return days(year, swaps ? day : month, swaps ? month : day, seconds(parts[3]));
  }

  /** Among births 38 is no 2038, and among this century's dates 41 is no 1941. */
  static void checkCentury(String cell, double days, double mean) throws FedAvgException {
    int first = mean < 0 ? FIRST_YEAR + 90 : FIRST_YEAR;
    boolean isNear = days >= days(first, 1, 1, 0) && days < days(first + 10, 1, 1, 0);
    String[] parts = isNear ? parts(cell) : null;
    if (parts != null && parts[0].length() == 2) {
      throw new FedAvgException("may be of either century; give it as a Date, or with four digits for the year");
    }
  }

  private static int number(Matcher parts, int group) {
    return parts.group(group) == null ? 0 : Integer.parseInt(parts.group(group));
  }

  private static double seconds(String time) throws FedAvgException {
    if (time == null) {
      return 0;
    }
    Matcher parts = TIME.matcher(time);
    if (!parts.matches() || number(parts, 1) > (parts.group(4) == null ? 23 : 12)) {
      throw new FedAvgException("has a time that does not exist");
    }
    int hour = number(parts, 1);
    if (parts.group(4) != null) {
      hour = hour % 12 + (parts.group(4).equals("p") ? 12 : 0);
    }
    int ahead = ("-".equals(parts.group(5)) ? -1 : 1) * (60 * number(parts, 6) + number(parts, 7));
    if (parts.group(8) != null) {
      Matcher zone = Pattern.compile(" " + parts.group(8) + "=(-?[0-9]+)").matcher(ZONES);
      if (!zone.find()) {
        throw new FedAvgException("has a time zone that is unknown or ambiguous; write it as in +05:30");
      }
      ahead = 60 * number(zone, 1);
    }
    double second = parts.group(3) == null ? 0 : Double.parseDouble(parts.group(3).replace(',', '.'));
    return 60 * (60 * hour + number(parts, 2) - ahead) + second;
  }
}
