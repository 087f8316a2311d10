package org.tfffedavg;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.text.BreakIterator;
import java.text.Normalizer;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.json.JSONException;
import org.json.JSONObject;

/** A step of a tokeniser's that comes before the text is split. */
interface TextNormalizer {
  String apply(String text);

  static TextNormalizer of(JSONObject step) throws JSONException {
    String type = step.getString("type");
    switch (type) {
      case "BertNormalizer":
        return new Bert(step);
      case "Precompiled":
        return new CharacterMap(Bytes.fromBase64(step.getString("precompiled_charsmap")));
      case "NFC":
      case "NFKC":
        return text -> Normalizer.normalize(text, Normalizer.Form.valueOf(type));
      case "Replace":
        JSONObject sought = step.getJSONObject("pattern");
        Pattern pattern =
            Pattern.compile(sought.has("Regex") ? sought.getString("Regex") : Pattern.quote(sought.getString("String")));
        String content = Matcher.quoteReplacement(step.getString("content"));
        return text -> pattern.matcher(text).replaceAll(content);
      default:
        throw new JSONException("it normalises by " + type);
    }
  }

  /** BERT's cleaning, spacing of Chinese, and removal of accents and capitals. */
  final class Bert implements TextNormalizer {
    private static final Pattern CONTROL = Pattern.compile("(?![\\t\\n\\r])[\\p{Cc}\\p{Cf}\\p{Co}\\uFFFD]");
    private static final Pattern ACCENT = Pattern.compile("\\p{Mn}");
    private static final Pattern CHINESE =
        Pattern.compile(
            "[\\u3400-\\u4DBF\\u4E00-\\u9FFF\\uF900-\\uFAFF\\x{20000}-\\x{2A6DF}\\x{2A700}-\\x{2B81F}"
                + "\\x{2B920}-\\x{2CEAF}\\x{2F800}-\\x{2FA1F}]");

    private final JSONObject step;

    Bert(JSONObject step) {
      this.step = step;
    }

    @Override
    public String apply(String text) {
      boolean lowers = step.optBoolean("lowercase");
      text = step.optBoolean("clean_text") ? CONTROL.matcher(text).replaceAll("") : text;
      text = step.optBoolean("handle_chinese_chars") ? CHINESE.matcher(text).replaceAll(" $0 ") : text;
      if (step.optBoolean("strip_accents", lowers)) {
        text = ACCENT.matcher(Normalizer.normalize(text, Normalizer.Form.NFD)).replaceAll("");
      }
      // A sigma is lowered alike wherever it stands.
      return lowers ? text.replace('\u03A3', '\u03C3').toLowerCase(Locale.ROOT) : text;
    }
  }

  /** SentencePiece's replacements: a double-array trie over UTF-8, then the new texts. */
  final class CharacterMap implements TextNormalizer {
    private static final int LONGEST_CLUSTER = 5;

    private final ByteBuffer map;

    CharacterMap(byte[] content) {
      map = Bytes.littleEndian(content);
    }

    private int unit(int node) {
      return map.getInt(4 + 4 * node);
    }

    private static int offset(int unit) {
      return unit >>> 10 << ((unit & 512) >> 6);
    }

    /** That of the shortest prefix that has one, or null. */
    private String replacement(String text) {
      int node = offset(unit(0));
      for (byte part : text.getBytes(StandardCharsets.UTF_8)) {
        int unit = unit(node ^= part & 0xFF);
        if (part == 0 || (unit & 0x800000FF) != (part & 0xFF)) {
          return null;
        }
        node ^= offset(unit);
        if ((unit & 256) != 0) {
          int first = 4 + map.getInt(0) + (unit(node) & Integer.MAX_VALUE);
          int end = first;
          while (map.get(end) != 0) {
            end++;
          }
          return new String(map.array(), first, end - first, StandardCharsets.UTF_8);
        }
      }
      return null;
    }

    @Override
    public String apply(String text) {
      StringBuilder result = new StringBuilder();
      BreakIterator clusters = BreakIterator.getCharacterInstance(Locale.ROOT);
      clusters.setText(text);
      for (int first = 0, end = clusters.next(); end != BreakIterator.DONE; first = end, end = clusters.next()) {
        String cluster = text.substring(first, end);
        String whole = cluster.getBytes(StandardCharsets.UTF_8).length > LONGEST_CLUSTER ? null : replacement(cluster);
        for (int i = 0; whole == null && i < cluster.length(); i = cluster.offsetByCodePoints(i, 1)) {
          String one = cluster.substring(i, cluster.offsetByCodePoints(i, 1));
          String other = replacement(one);
          result.append(other == null ? one : other);
        }
        result.append(whole == null ? "" : whole);
      }
      return result.toString();
    }
  }
}
