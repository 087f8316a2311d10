package org.tfffedavg;

import java.nio.ByteBuffer;
import org.json.JSONException;
import org.json.JSONObject;

/** A report as integers, rounded without bias. docs/protocol.md specifies them. */
final class Grid {
  private static final int TRAILER = 4 * Limbs.EACH + 1;
  private static final double MOST = Limbs.LARGEST / 2;

  private Grid() {}

  /** The factor that brings an update within a norm. */
  private static double shrinkage(float[] delta, double clip) {
    double squares = 0;
    for (double value : delta) {
      squares += value * value;
    }
    return clip / Math.max(Math.sqrt(squares), clip);
  }

  static int[] encode(JSONObject grid, float[] delta, int examples, float loss, int key)
      throws JSONException {
    if (!grid.isNull("rotation_key")) {
      delta = Compression.rotate(delta, Randomness.uploadStream(grid.getInt("rotation_key"), 0));
    }
    boolean isPrivate = !grid.isNull("clip");
    double factor = isPrivate ? shrinkage(delta, grid.getDouble("clip")) : examples;
    double scale = grid.getDouble("scale");
    double offset = grid.getDouble("offset");
    long low = grid.getLong("low");
    long high = grid.getLong("high");
    long base = grid.optLong("base");
    int digits = delta.length * (base > 0 ? 2 : 1);
    int stream = Randomness.uploadStream(key, 2);
    int[] values = new int[digits + TRAILER];
    double cut = 0;
    double squares = 0;
    for (int i = 0; i < delta.length; i++) {
      double value = delta[i] * factor;
      double exact = value * scale + offset;
      cut += exact < low || exact > high ? 1 : 0;
      squares += value * value;
      long level = (long) Math.max(low, Math.min(high, Math.floor(exact + Randomness.uniform(stream, i))));
      if (base > 0) {
        long remainder = (level % base + base) % base;
        values[delta.length + i] = (int) remainder;
        level = (level - remainder) / base;
      }
      values[i] = (int) level;
    }
    double[] sums =
        isPrivate
            ? new double[] {1, 0, 0, 0}
            : new double[] {examples, (double) examples * loss, cut, grid.getBoolean("measures") ? squares : 0};
    for (int i = 0; i < sums.length; i++) {
      sums[i] = Math.max(-MOST, Math.min(MOST, sums[i]));
    }
    System.arraycopy(Limbs.of(sums), 0, values, digits, TRAILER);
    return values;
  }

  /** Keeps the low bits of each masked value, and all of the trailer. */
  static byte[] pack(JSONObject grid, byte[] masked) throws JSONException {
    int width = grid.getInt("width");
    if (width == 32) {
      return masked;
    }
    int count = masked.length / 4 - TRAILER;
    int trailerStart = (int) (((long) count * width + 7) / 8);
    byte[] body = new byte[trailerStart + 4 * TRAILER];
    ByteBuffer values = Bytes.littleEndian(masked);
    for (int i = 0; i < count; i++) {
      Bytes.putBits(body, 0, (long) i * width, values.getInt(), width);
    }
    values.get(body, trailerStart, 4 * TRAILER);
    return body;
  }
}
