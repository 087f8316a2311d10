package org.tfffedavg;

import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import org.json.JSONArray;
import org.json.JSONException;
import org.json.JSONObject;

/** A tokeniser's model, which cuts a word into the pieces of its vocabulary. */
abstract class Subwords {
  final Map<String, Integer> ids = new HashMap<>();

  abstract List<Integer> of(String word);

  static Subwords of(JSONObject model) throws JSONException {
    if (model.optJSONArray("vocab") != null) {
      return new Unigram(model);
    }
    return model.has("merges") ? new BytePairs(model) : new WordPiece(model);
  }

  void readVocabulary(JSONObject vocabulary) throws JSONException {
    for (Iterator<String> pieces = vocabulary.keys(); pieces.hasNext(); ) {
      String piece = pieces.next();
      ids.put(piece, vocabulary.getInt(piece));
    }
  }

  /** The longest piece first. A word that cannot be covered is unknown as a whole. */
  private static final class WordPiece extends Subwords {
    private final String prefix;
    private final int longest;
    private final List<Integer> unknown;

    WordPiece(JSONObject model) throws JSONException {
      readVocabulary(model.getJSONObject("vocab"));
      prefix = model.getString("continuing_subword_prefix");
      longest = model.getInt("max_input_chars_per_word");
      unknown = Collections.singletonList(ids.get(model.getString("unk_token")));
    }

    @Override
    List<Integer> of(String word) {
      if (word.codePointCount(0, word.length()) > longest) {
        return unknown;
      }
      List<Integer> found = new ArrayList<>();
      for (int first = 0, end; first < word.length(); first = end) {
        String start = first == 0 ? "" : prefix;
        end = word.length();
        while (!ids.containsKey(start + word.substring(first, end))) {
          if (--end == first) {
            return unknown;
          }
        }
        found.add(ids.get(start + word.substring(first, end)));
      }
      return found;
    }
  }

  /** The likeliest pieces, by Viterbi's algorithm (Kudo, 2018). */
  private static final class Unigram extends Subwords {
    private static final double UNKNOWN_PENALTY = 10;

    private final double[] scores;
    private final int unknown;
    private double lowest;
    private int longest;

    Unigram(JSONObject model) throws JSONException {
      JSONArray vocabulary = model.getJSONArray("vocab");
      scores = new double[vocabulary.length()];
      unknown = model.getInt("unk_id");
      for (int id = 0; id < scores.length; id++) {
        String piece = vocabulary.getJSONArray(id).getString(0);
        ids.put(piece, id);
        lowest = Math.min(lowest, scores[id] = vocabulary.getJSONArray(id).getDouble(1));
        longest = Math.max(longest, piece.length());
      }
    }

    @Override
    List<Integer> of(String word) {
      double[] best = new double[word.length() + 1];
      int[] starts = new int[best.length];
      int[] last = new int[best.length];
      Arrays.fill(best, 1, best.length, Double.NEGATIVE_INFINITY);
      for (int first = 0, next; first < word.length(); first = next) {
        next = word.offsetByCodePoints(first, 1);
        for (int end = next; end <= Math.min(word.length(), first + Math.max(longest, 2)); end++) {
          Integer id = ids.get(word.substring(first, end));
          double score = best[first] + (id == null ? lowest - UNKNOWN_PENALTY : scores[id]);
          if ((id != null || end == next) && score > best[end]) {
            best[end] = score;
            starts[end] = first;
            last[end] = id == null ? unknown : id;
          }
        }
      }
      List<Integer> found = new ArrayList<>();
      for (int end = word.length(); end > 0; end = starts[end]) {
        if (last[end] != unknown || found.isEmpty() || found.get(found.size() - 1) != unknown) {
          found.add(last[end]);
        }
      }
      Collections.reverse(found);
      return found;
    }
  }

  /** Merges of a word's bytes, each of which has a printable character to stand for it. */
  private static final class BytePairs extends Subwords {
    private final Map<String, Integer> ranks = new HashMap<>();
    private final String[] characters = new String[256];

    BytePairs(JSONObject model) throws JSONException {
      readVocabulary(model.getJSONObject("vocab"));
      JSONArray merges = model.getJSONArray("merges");
      for (int rank = 0; rank < merges.length(); rank++) {
        JSONArray pair = merges.optJSONArray(rank);
        ranks.put(pair == null ? merges.getString(rank) : pair.getString(0) + " " + pair.getString(1), rank);
      }
      for (int value = 0, spare = 256; value < 256; value++) {
        boolean isPrintable = (value > 32 && value < 127) || (value > 160 && value != 173);
        characters[value] = String.valueOf((char) (isPrintable ? value : spare++));
      }
    }

    @Override
    List<Integer> of(String word) {
      List<String> pieces = new ArrayList<>();
      for (byte part : word.getBytes(StandardCharsets.UTF_8)) {
        pieces.add(characters[part & 0xFF]);
      }
      for (int place = earliestMerge(pieces); place >= 0; place = earliestMerge(pieces)) {
        pieces.set(place, pieces.get(place) + pieces.remove(place + 1));
      }
      List<Integer> found = new ArrayList<>();
      for (String piece : pieces) {
        found.add(ids.get(piece));
      }
      return found;
    }

    private int earliestMerge(List<String> pieces) {
      int place = -1;
      for (int i = 0, least = Integer.MAX_VALUE; i + 1 < pieces.size(); i++) {
        Integer rank = ranks.get(pieces.get(i) + " " + pieces.get(i + 1));
        if (rank != null && rank < least) {
          least = rank;
          place = i;
        }
      }
      return place;
    }
  }
}
