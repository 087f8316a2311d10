package org.tfffedavg;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.zip.GZIPInputStream;
import org.json.JSONException;
import org.json.JSONObject;

/** A column of free text, as the token ids of a pretrained encoder. */
final class TokensColumn extends TextColumn {
  private final String packed;
  private Tokenizer tokenizer;

  TokensColumn(JSONObject column) throws JSONException {
    super(column, column.getInt("length"));
    packed = column.getString("tokenizer");
  }

  /** It is loaded on first use, since a bundle is opened more often than it is used. */
  private Tokenizer tokenizer() throws FedAvgException {
    if (tokenizer != null) {
      return tokenizer;
    }
    try {
      InputStream source = new GZIPInputStream(new ByteArrayInputStream(Bytes.fromBase64(packed)));
      String content = new String(Bytes.read(source, Integer.MAX_VALUE), StandardCharsets.UTF_8);
      return tokenizer = new Tokenizer(new JSONObject(content));
    } catch (IOException | JSONException e) {
      throw new FedAvgException("needs a tokeniser that this library cannot read: " + e.getMessage(), e);
    }
  }

  @Override
  double[] sums(SurveyedTable table) throws FedAvgException {
    throw new FedAvgException("A survey has no tokens.");
  }

  @Override
  void encode(TableOptions.Row row, Map<String, String> orders, double[] x, int first) throws FedAvgException {
    String text = isMissing(row) ? "" : row.text(name).replaceAll("\\A[ \t\r\n]+|(?<![ \t\r\n])[ \t\r\n]+\\z", "");
    List<Integer> ids = tokenizer().encode(text, length);
    for (int i = 0; i < ids.size(); i++) {
      x[first + i] = ids.get(i);
      x[first + length + i] = 1;
    }
  }
}
