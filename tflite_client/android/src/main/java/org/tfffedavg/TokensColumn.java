package org.tfffedavg;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.util.List;
import java.util.Map;
import java.util.zip.GZIPInputStream;
import org.json.JSONException;
import org.json.JSONObject;

/** A column of free text, as the token ids of a pretrained encoder. */
final class TokensColumn extends Column {
  private final int length;
  private final String packed;
  private Tokenizer tokenizer;

  TokensColumn(JSONObject column) throws JSONException {
    super(column);
    length = column.getInt("length");
    packed = column.getString("tokenizer");
  }

  /** It is loaded on first use, since a bundle is opened more often than it is used. */
  private Tokenizer tokenizer() throws FedAvgException {
    if (tokenizer != null) {
      return tokenizer;
    }
    try (InputStream source = new GZIPInputStream(new ByteArrayInputStream(Bytes.fromBase64(packed)))) {
      ByteArrayOutputStream content = new ByteArrayOutputStream();
      byte[] block = new byte[1 << 16];
      for (int count = source.read(block); count > 0; count = source.read(block)) {
        content.write(block, 0, count);
      }
      return tokenizer = new Tokenizer(new JSONObject(content.toString("UTF-8")));
    } catch (IOException | JSONException e) {
      throw new FedAvgException("needs a tokeniser that this library cannot read: " + e.getMessage(), e);
    }
  }

  @Override
  double[] sums(SurveyedTable table) throws FedAvgException {
    throw new FedAvgException("A survey has no tokens.");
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
    String text = isMissing(row) ? "" : row.text(name).replaceAll("\\A[ \t\r\n]+|(?<![ \t\r\n])[ \t\r\n]+\\z", "");
    List<Integer> ids = tokenizer().encode(text, length);
    for (int i = 0; i < ids.size(); i++) {
      x[first + i] = ids.get(i);
      x[first + length + i] = 1;
    }
  }
}
