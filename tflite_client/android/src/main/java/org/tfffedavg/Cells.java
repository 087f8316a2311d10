package org.tfffedavg;

import java.math.BigDecimal;
import java.text.Normalizer;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.zip.CRC32;

/** How a table's text is compared and hashed. It must agree with the Python client's. */
final class Cells {
  static final Pattern DECIMAL = Pattern.compile("[+-]?[0-9]+([.,][0-9]+)?");
  private static final int WORD_BUCKETS = 1 << 14;
  private static final Pattern SPACES = Pattern.compile("[\\p{Z}\\t-\\r\\x1c-\\x1f\\x85]+");
  private static final Pattern WHOLE_WITH_ZEROS = Pattern.compile("([+-]?[0-9]+)[.,]0{1,2}");

  private Cells() {}

  /** A Double is written without an exponent, and a whole one without a fraction. */
  static String text(Object cell) {
    if (cell instanceof Double && !((Double) cell).isInfinite()) {
      double value = (Double) cell;
      if (value == 0 || Double.isNaN(value)) {
        return value == 0 ? "0" : "";
      }
      return BigDecimal.valueOf(value).stripTrailingZeros().toPlainString();
    }
    return cell == null ? "" : cell.toString();
  }

  /** With runs of white space as one space, and none at either end. */
  static String squeezed(String text) {
    return SPACES.matcher(text).replaceAll(" ").trim();
  }

  /** Unicode's case folding, which Java has no call for. */
  private static String folded(String text) {
    StringBuilder folded = new StringBuilder();
    for (int i = 0; i < text.length(); i += Character.charCount(text.codePointAt(i))) {
      int point = text.codePointAt(i);
      if (point < 0x80 || point == 0x131) { // A dotless i stays one.
        folded.appendCodePoint(Character.toLowerCase(point));
        continue;
      }
      String upper = new String(Character.toChars(point)).toLowerCase(Locale.ROOT).toUpperCase(Locale.ROOT);
      boolean isCherokee = Character.UnicodeBlock.of(upper.codePointAt(0)) == Character.UnicodeBlock.CHEROKEE;
      folded.append(isCherokee ? upper : upper.toLowerCase(Locale.ROOT).replace('\u03c2', '\u03c3'));
    }
    return folded.toString();
  }

  /** Headers match whatever their letter case and spacing. */
  static String headerKey(String name) {
    return squeezed(folded(Normalizer.normalize(name, Normalizer.Form.NFKC).replace("\ufeff", "")));
  }

  static boolean hasHeader(List<String> headers, String name) {
    for (String header : headers) {
      if (headerKey(header).equals(headerKey(name))) {
        return true;
      }
    }
    return false;
  }

  private static String joinedWords(String name) {
    return headerKey(name).replaceAll("[ _.-]+", " ").trim().replaceAll("(?<![0-9]) | (?![0-9])", "");
  }

  /** Visit Date becomes a known visit_date, unless another name could be meant as well. */
  static <T> Map<String, T> respelled(Map<String, T> cells, Map<String, String> knownByKey) {
    Set<String> absent = new HashSet<>(knownByKey.keySet());
    List<String> unknown = new ArrayList<>();
    for (String name : cells.keySet()) {
      if (!absent.remove(headerKey(name))) {
        unknown.add(joinedWords(name));
      }
    }
    Map<String, String> meant = new HashMap<>();
    for (String key : absent) {
      String words = joinedWords(key);
      boolean isClear = !words.isEmpty() && !meant.containsKey(words) && Collections.frequency(unknown, words) == 1;
      meant.put(words, isClear ? knownByKey.get(key) : null);
    }
    if (meant.isEmpty()) {
      return cells;
    }
    Map<String, T> renamed = new LinkedHashMap<>();
    for (Map.Entry<String, T> cell : cells.entrySet()) {
      String name = knownByKey.containsKey(headerKey(cell.getKey())) ? null : meant.get(joinedWords(cell.getKey()));
      renamed.put(name == null ? cell.getKey() : name, cell.getValue());
    }
    return renamed;
  }

  /** Categories match as headers do, with or without a full stop. 3.0 is 3. */
  static String valueKey(String cell) {
    String key = headerKey(cell);
    int end = key.length();
    while (end > 0 && key.charAt(end - 1) == '.') {
      end--;
    }
    key = end > 0 ? key.substring(0, end) : key;
    Matcher whole = WHOLE_WITH_ZEROS.matcher(key);
    if (whole.matches()) {
      return whole.group(1);
    }
    return DECIMAL.matcher(key).matches() ? key.replace(',', '.') : key;
  }

  /** Labels with the same key are one class. */
  static String classKey(String label) {
    String key = valueKey(label);
    return DECIMAL.matcher(key).matches() && key.length() < 16 ? Double.valueOf(key).toString() : key;
  }

  /** Chinese and Japanese have no spaces, so each of their characters is a word. */
  private static boolean standsAlone(int point) {
    return point == '!' || point == '?' || point >= 0x3040 && point <= 0x30ff
        || point >= 0x4e00 && point <= 0x9fff || point >= 0x1f300 && point <= 0x1faff;
  }

  private static boolean isInWord(int point) {
    int type = Character.getType(point);
    boolean isNumber = type == Character.LETTER_NUMBER || type == Character.OTHER_NUMBER;
    return !standsAlone(point) && (Character.isLetterOrDigit(point) || isNumber || point == '_');
  }

  /** The distinct words of a key, hashed. */
  static List<Integer> wordIds(String key) {
    String text = key.replace("'", "").replace("\u2019", "");
    Set<Integer> ids = new LinkedHashSet<>();
    for (int start = 0, end; start < text.length(); start = end) {
      int first = text.codePointAt(start);
      end = start + Character.charCount(first);
      while (isInWord(first) && end < text.length() && isInWord(text.codePointAt(end))) {
        end += Character.charCount(text.codePointAt(end));
      }
      if (isInWord(first) || standsAlone(first)) {
        CRC32 sum = new CRC32();
        sum.update(text.substring(start, end).getBytes(java.nio.charset.StandardCharsets.UTF_8));
        ids.add(1 + (int) (sum.getValue() % (WORD_BUCKETS - 1)));
      }
    }
    return new ArrayList<>(ids);
  }
}
