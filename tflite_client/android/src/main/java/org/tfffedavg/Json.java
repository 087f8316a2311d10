package org.tfffedavg;

import java.util.ArrayList;
import java.util.List;
import org.json.JSONArray;
import org.json.JSONException;
import org.json.JSONObject;

/** Values that may be absent or null. org.json would give the text "null" for those. */
final class Json {
  private Json() {}

  static String text(JSONObject message, String key) {
    return message.isNull(key) ? null : message.optString(key);
  }

  static List<String> texts(JSONObject message, String key) {
    List<String> texts = new ArrayList<>();
    JSONArray array = message.optJSONArray(key);
    for (int i = 0; array != null && i < array.length(); i++) {
      texts.add(array.optString(i));
    }
    return texts;
  }

  static List<JSONObject> objects(JSONObject message, String key) throws JSONException {
    List<JSONObject> objects = new ArrayList<>();
    JSONArray array = message.optJSONArray(key);
    for (int i = 0; array != null && i < array.length(); i++) {
      objects.add(array.getJSONObject(i));
    }
    return objects;
  }

  static double[] numbers(JSONObject message, String key) throws JSONException {
    JSONArray array = message.optJSONArray(key);
    double[] numbers = array == null ? null : new double[array.length()];
    for (int i = 0; numbers != null && i < numbers.length; i++) {
      numbers[i] = array.getDouble(i);
    }
    return numbers;
  }

  /** For the audit log, which would drown in a long vector. */
  static Object shown(double[] values) throws JSONException {
    JSONArray array = new JSONArray();
    for (int i = 0; values.length <= 16 && i < values.length; i++) {
      array.put(Double.isNaN(values[i]) || Double.isInfinite(values[i]) ? JSONObject.NULL : values[i]);
    }
    return array.length() == values.length ? array : values.length + " values";
  }

  /** How many values a tensor of this shape has. */
  static int size(JSONObject message, String key) throws JSONException {
    JSONArray shape = message.getJSONArray(key);
    int product = 1;
    for (int i = 0; i < shape.length(); i++) {
      product *= shape.getInt(i);
    }
    return product;
  }
}
