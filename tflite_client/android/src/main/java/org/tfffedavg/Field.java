package org.tfffedavg;

import java.lang.reflect.Array;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import org.json.JSONException;
import org.json.JSONObject;

/** One of several arrays that lie side by side in a row of float32. See docs/bundle.md. */
final class Field {
  private static final int EXACT_BITS = 24;

  final String name;
  final int size;
  private final String dtype;

  private Field(String name, int size, String dtype) {
    this.name = name;
    this.size = size;
    this.dtype = dtype;
  }

  static List<Field> listed(JSONObject message, String key) throws JSONException, FedAvgException {
    List<Field> fields = new ArrayList<>();
    for (JSONObject one : Json.objects(message, key)) {
      Protocol.checkRequired(one, "The bundle", "name shape dtype categories");
      fields.add(new Field(one.getString("name"), Json.size(one, "shape"), one.optString("dtype", "float32")));
    }
    return fields;
  }

  /** Fills a row from one array, or from a map with an array for each field. `padding` may be null. */
  static void pack(Object values, List<Field> fields, String what, float[] row, Float padding)
      throws FedAvgException {
    if (padding != null) {
      Arrays.fill(row, padding);
    }
    if (!(values instanceof Map)) {
      new Field(what, row.length, "").put(values, row, 0, padding != null);
      return;
    }
    Map<String, Object> arrays = Example.named(values);
    Set<String> wanted = new TreeSet<>();
    for (Field field : fields) {
      wanted.add(field.name);
    }
    if (!wanted.equals(arrays.keySet())) {
      throw new FedAvgException(
          "has " + new TreeSet<>(arrays.keySet()) + " as its " + what + ", in place of "
              + (wanted.isEmpty() ? "one array" : wanted));
    }
    int first = 0;
    for (Field field : fields) {
      first += field.put(arrays.get(field.name), row, first, padding != null);
    }
  }

  private int put(Object array, float[] row, int first, boolean mayBeShort) throws FedAvgException {
    if (Array.getLength(array) > size || (Array.getLength(array) < size && !mayBeShort)) {
      throw new FedAvgException("has " + Array.getLength(array) + " values as its " + name + ", not " + size);
    }
    if (dtype.equals("uint8") && array instanceof long[]) {
      throw new FedAvgException("must have pixels as its " + name + ", or floats divided by 255");
    }
    boolean isWhole = dtype.equals("int64");
    boolean arePixels = array instanceof byte[] && (dtype.isEmpty() || dtype.equals("uint8"));
    for (int i = 0; i < Array.getLength(array); i++) {
      double value =
          array instanceof float[]
              ? ((float[]) array)[i]
              : array instanceof long[] ? (double) ((long[]) array)[i] : ((byte[]) array)[i] & 0xFF;
      if (!isWhole) {
        row[first + i] = arePixels ? (float) value / 255f : (float) value;
      } else if (value == Math.rint(value) && Math.abs(value) < 0x1p48) {
        row[first + i] = (long) value & (1 << EXACT_BITS) - 1;
        row[first + size + i] = (long) value >> EXACT_BITS;
      } else {
        throw new FedAvgException("must have whole numbers below 2^48 as its " + name);
      }
    }
    return isWhole ? 2 * size : size;
  }
}
