package org.tfffedavg;

import java.text.SimpleDateFormat;
import java.util.Calendar;
import java.util.Collections;
import java.util.Date;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;
import java.util.TimeZone;

/** One example as the app has it. The bundle's own preprocessing makes it fit the model. */
public final class Example {
  static final String WEIGHT = "sample_weight";

  /** float[], long[] or byte[], or a map of them; or for a row, a map of String, Double or null. */
  final Object input;

  final boolean isRow;
  /** Null, a class's name, an array, or a map of arrays. */
  final Object label;

  Example(Object input, boolean isRow, Object label) {
    this.input = input;
    this.isRow = isRow;
    this.label = label;
  }

  /** Values in row-major order, which the model takes as they are. */
  public static Example of(float[] features) {
    return new Example(features.clone(), false, null);
  }

  /** Unsigned bytes in row-major order, which are divided by 255. */
  public static Example ofPixels(byte[] pixels) {
    return new Example(pixels.clone(), false, null);
  }

  /** Several inputs by name: each a Number, or an array of float, double, int, long or pixels. */
  public static Example ofInputs(Map<String, ?> inputs) {
    return new Example(arrays(inputs), false, null);
  }

  /**
   * A table's raw row, by column, with or without its label. A cell is a Number, a Date, a
   * Calendar, null where it is missing, or else its text.
   */
  public static Example ofRow(Map<String, ?> cells) {
    Map<String, Object> row = new LinkedHashMap<>();
    for (Map.Entry<String, ?> cell : cells.entrySet()) {
      row.put(cell.getKey(), cell(cell.getValue()));
    }
    return new Example(Collections.unmodifiableMap(row), true, null);
  }

  /** A class number, or for a sequence one for each step, with -1 for padding. */
  public Example withLabel(int... numbers) {
    return new Example(input, isRow, array(numbers));
  }

  /** A class by its name. */
  public Example withLabel(String name) {
    return new Example(input, isRow, name);
  }

  /** Numbers in the user's units, or for a multi-label task a 0 or 1 for each label. */
  public Example withTargets(float... targets) {
    return new Example(input, isRow, targets.clone());
  }

  /** Several targets by name, given as for {@link #ofInputs}. */
  public Example withTargets(Map<String, ?> targets) {
    return new Example(input, isRow, arrays(targets));
  }

  /** How much it counts in training, for a model that was made with weights. A row has its column. */
  public Example withWeight(float weight) {
    if (isRow) {
      throw new IllegalStateException("A table's row has its weight in the run's weight column.");
    }
    Map<String, Object> arrays =
        new LinkedHashMap<>(input instanceof Map ? named(input) : Collections.singletonMap("x", input));
    arrays.put(WEIGHT, new float[] {weight});
    return new Example(Collections.unmodifiableMap(arrays), false, label);
  }

  /** A float[], a byte[] of pixels, or a Map by name. Do not change it. */
  public Object getInput() {
    return input;
  }

  /** Null, a String, a long[] of class numbers, a float[], or a Map by name. Do not change it. */
  public Object getLabel() {
    return label;
  }

  @SuppressWarnings("unchecked")
  static Map<String, Object> named(Object values) {
    return (Map<String, Object>) values;
  }

  private static Object cell(Object value) {
    if (value instanceof Float || value instanceof Double || value instanceof java.math.BigDecimal) {
      return Double.valueOf(value.toString()); // Keeps 0.1f at 0.1.
    }
    if (value instanceof Date || value instanceof Calendar) {
      SimpleDateFormat format = new SimpleDateFormat("yyyy-MM-dd'T'HH:mm:ss.SSS'Z'", Locale.ROOT);
      format.setTimeZone(TimeZone.getTimeZone("UTC"));
      return format.format(value instanceof Date ? (Date) value : ((Calendar) value).getTime());
    }
    return value == null ? null : value.toString();
  }

  private static Map<String, Object> arrays(Map<String, ?> given) {
    Map<String, Object> arrays = new LinkedHashMap<>();
    for (Map.Entry<String, ?> one : given.entrySet()) {
      arrays.put(one.getKey(), array(one.getValue()));
    }
    return Collections.unmodifiableMap(arrays);
  }

  private static Object array(Object value) {
    if (value instanceof Float || value instanceof Double) {
      return new float[] {((Number) value).floatValue()};
    } else if (value instanceof Integer || value instanceof Long || value instanceof Short) {
      return new long[] {((Number) value).longValue()};
    } else if (value instanceof float[]) {
      return ((float[]) value).clone();
    } else if (value instanceof long[]) {
      return ((long[]) value).clone();
    } else if (value instanceof byte[]) {
      return ((byte[]) value).clone();
    } else if (value instanceof int[]) {
      long[] whole = new long[((int[]) value).length];
      for (int i = 0; i < whole.length; i++) {
        whole[i] = ((int[]) value)[i];
      }
      return whole;
    } else if (value instanceof double[]) {
      float[] numbers = new float[((double[]) value).length];
      for (int i = 0; i < numbers.length; i++) {
        numbers[i] = (float) ((double[]) value)[i];
      }
      return numbers;
    }
    throw new IllegalArgumentException("Expected a number or a flat array of them, not " + value + ".");
  }
}
