package org.tfffedavg;

import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.json.JSONArray;
import org.json.JSONException;
import org.json.JSONObject;

/**
 * Hugging Face's tokenizer.json, for the families of BERT, XLM-RoBERTa and RoBERTa. Their own
 * library is native code of several megabytes for each processor.
 */
final class Tokenizer {
  private static final String SPACE = "\\t-\\r\\x85\\p{Z}";
  private static final String MARK = "\\p{P}!-/:-@\\[-`{-~";
  private static final Pattern WORDS = Pattern.compile("[^" + SPACE + "]+");
  private static final Pattern BERT_WORDS = Pattern.compile("[" + MARK + "]|[^" + SPACE + MARK + "]+");
  private static final Pattern GPT_WORDS =
      Pattern.compile(
          "'(?:[sdmt]|ll|ve|re)| ?\\p{L}+| ?\\p{N}+| ?[^S\\p{L}\\p{N}]+|[S]+(?![^S])|[S]+".replace("S", SPACE));

  private final Map<String, Integer> added = new HashMap<>();
  private final Pattern addedPattern;
  private final List<TextNormalizer> normalizers = new ArrayList<>();
  private final List<JSONObject> splitters;
  private final Subwords subwords;
  private final List<Integer> before = new ArrayList<>();
  private final List<Integer> after = new ArrayList<>();

  Tokenizer(JSONObject file) throws JSONException {
    StringBuilder choices = new StringBuilder("(?!)");
    for (JSONObject token : Json.objects(file, "added_tokens")) {
      added.put(token.getString("content"), token.getInt("id"));
      choices.append(token.optBoolean("lstrip") ? "|[" + SPACE + "]*" : "|");
      choices.append(Pattern.quote(token.getString("content")));
    }
    addedPattern = Pattern.compile(choices.toString());
    for (JSONObject step : steps(file.optJSONObject("normalizer"), "normalizers")) {
      normalizers.add(TextNormalizer.of(step));
    }
    splitters = steps(file.optJSONObject("pre_tokenizer"), "pretokenizers");
    split("a"); // Refuses a kind that it does not know.
    subwords = Subwords.of(file.getJSONObject("model"));
    for (JSONObject step : steps(file.optJSONObject("post_processor"), "processors")) {
      readMarks(step);
    }
  }

  private static List<JSONObject> steps(JSONObject step, String key) throws JSONException {
    if (step == null) {
      return Collections.emptyList();
    }
    return step.getString("type").equals("Sequence") ? Json.objects(step, key) : Collections.singletonList(step);
  }

  private void readMarks(JSONObject step) throws JSONException {
    if (step.has("cls")) {
      before.add(step.getJSONArray("cls").getInt(1));
      after.add(step.getJSONArray("sep").getInt(1));
    }
    List<Integer> side = before;
    for (JSONObject piece : Json.objects(step, "single")) {
      if (piece.has("Sequence")) {
        side = after;
        continue;
      }
      String name = piece.getJSONObject("SpecialToken").getString("id");
      JSONArray ids = step.getJSONObject("special_tokens").getJSONObject(name).getJSONArray("ids");
      for (int i = 0; i < ids.length(); i++) {
        side.add(ids.getInt(i));
      }
    }
  }

  private static void addMatches(Pattern pattern, String text, List<String> found) {
    for (Matcher matcher = pattern.matcher(text); matcher.find(); ) {
      found.add(matcher.group());
    }
  }

  private List<String> split(String text) throws JSONException {
    List<String> pieces = Collections.singletonList(text);
    for (JSONObject splitter : splitters) {
      List<String> finer = new ArrayList<>();
      for (String piece : pieces) {
        switch (splitter.getString("type")) {
          case "BertPreTokenizer":
            addMatches(BERT_WORDS, piece, finer);
            break;
          case "WhitespaceSplit":
            addMatches(WORDS, piece, finer);
            break;
          case "ByteLevel":
            boolean lacksSpace = splitter.optBoolean("add_prefix_space") && !piece.startsWith(" ");
            addMatches(GPT_WORDS, lacksSpace ? " " + piece : piece, finer);
            break;
          case "Metaspace":
            String mark = splitter.getString("replacement");
            String marked = piece.replace(" ", mark);
            marked = marked.isEmpty() || marked.startsWith(mark) ? marked : mark + marked;
            addMatches(Pattern.compile(mark + "[^" + mark + "]*"), marked, finer);
            break;
          default:
            throw new JSONException("it splits by " + splitter.getString("type"));
        }
      }
      pieces = finer;
    }
    return pieces;
  }

  private void addText(String text, List<Integer> ids, int room) throws JSONException {
    for (TextNormalizer normalizer : normalizers) {
      text = normalizer.apply(text);
    }
    for (String word : split(text)) {
      if (ids.size() < room) {
        ids.addAll(subwords.of(word));
      }
    }
  }

  /** At most `length` ids, with the marks of the start and the end. */
  List<Integer> encode(String text, int length) throws FedAvgException {
    List<Integer> ids = new ArrayList<>(before);
    int room = length - after.size();
    int first = 0;
    try {
      for (Matcher token = addedPattern.matcher(text); token.find(); first = token.end()) {
        addText(text.substring(first, token.start()), ids, room);
        ids.add(added.get(token.group().replaceFirst("^[" + SPACE + "]+", "")));
      }
      addText(text.substring(first), ids, room);
    } catch (JSONException e) {
      throw new FedAvgException("cannot be tokenised: " + e.getMessage(), e);
    }
    ids.subList(Math.min(room, ids.size()), ids.size()).clear();
    ids.addAll(after);
    return ids;
  }
}
