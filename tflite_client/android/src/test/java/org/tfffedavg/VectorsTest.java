package org.tfffedavg;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import org.json.JSONArray;
import org.json.JSONObject;
import org.junit.Test;

/** The vectors that test_wire_format.py checks the Python client against. */
public class VectorsTest {
  private static List<JSONObject> cases(String kind) throws Exception {
    return cases("/vectors.json", kind);
  }

  static List<JSONObject> cases(String file, String kind) throws Exception {
    byte[] text = Bytes.read(VectorsTest.class.getResourceAsStream(file), 1 << 20);
    JSONArray array = new JSONObject(new String(text, StandardCharsets.UTF_8)).getJSONArray(kind);
    List<JSONObject> cases = new ArrayList<>();
    for (int i = 0; i < array.length(); i++) {
      cases.add(array.getJSONObject(i));
    }
    assertTrue(cases.size() > 1);
    return cases;
  }

  private static float[] delta(int size) {
    float[] delta = new float[size];
    for (int i = 0; i < size; i++) {
      delta[i] = (i * i % 101 - 50) / 64f;
    }
    return delta;
  }

  @Test
  public void batchOrder() throws Exception {
    for (JSONObject c : cases("batch_order")) {
      long seed = c.getLong("seed");
      String id = c.getString("client_id");
      JSONArray expected = c.getJSONArray("order");
      int[] order = Randomness.batchOrder(seed, c.getInt("round"), id, c.getInt("epoch"), expected.length());
      assertEquals(expected.toString(), new JSONArray(order).toString());
      assertEquals(c.getInt("noise_key"), Randomness.noiseKey(seed, c.getInt("round"), id));
    }
  }

  @Test
  public void compression() throws Exception {
    for (JSONObject c : cases("compression")) {
      byte[] body = Compression.encode(c.getJSONObject("settings"), delta(c.getInt("size")), c.getInt("key"));
      assertEquals(c.toString(), c.getString("sha256"), Bytes.sha256(body));
    }
  }

  @Test
  public void grid() throws Exception {
    for (JSONObject c : cases("grid")) {
      JSONObject grid = c.getJSONObject("settings");
      int[] values = Grid.encode(grid, delta(c.getInt("size")), c.getInt("examples"), 0.75f, c.getInt("key"));
      assertEquals(c.toString(), c.getString("sha256"), Bytes.sha256(Grid.pack(grid, Bytes.of(values))));
    }
  }
}
