package org.tfffedavg;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.json.JSONException;
import org.json.JSONObject;

/** A column of free text, as a bag of hashed words. */
class TextColumn extends Column {
  private static final int LENGTHS = 7;

  final int length;

  TextColumn(JSONObject column, int length) throws JSONException {
    super(column);
    this.length = length;
  }

  /** A 1 for the length, of 8, 16 and so on, that all but four of the texts fit in. */
  @Override
  double[] sums(SurveyedTable table) throws FedAvgException {
    List<Integer> counts = new ArrayList<>();
    for (String key : table.keys(name)) {
      if (!key.isEmpty()) {
        counts.add(Cells.wordIds(key).size());
      }
    }
    Collections.sort(counts);
    double[] sums = new double[LENGTHS];
    if (counts.size() >= Table.LEAST_ROWS) {
      int place = 0;
      while (place < LENGTHS - 1 && 8 << place < counts.get(counts.size() - Table.LEAST_ROWS)) {
        place++;
      }
      sums[place] = 1;
    }
    return sums;
  }

  @Override
  boolean isEmbedded() {
    return true;
  }

  @Override
  int width() {
    return 2 * length;
  }

  @Override
  void encode(TableOptions.Row row, Map<String, String> orders, double[] x, int first) throws FedAvgException {
    List<Integer> ids = Cells.wordIds(row.key(name));
    int count = Math.min(ids.size(), length);
    for (int i = 0; i < count; i++) {
      x[first + i] = ids.get(i);
      x[first + length + i] = 1 / Math.sqrt(count);
    }
  }
}
