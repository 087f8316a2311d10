package org.tfffedavg;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;

/** Cuts a table's rows into windows, as series.py does. None crosses a group or a gap in time. */
final class Series {
  private static final double USUAL_SHARE = 0.85;
  private static final double GAP = 1.5;

  private static final class Reading {
    float[] features;
    double time;
    String series;
    boolean hasLabel;
    /** Its place in order of time, and that of the first row which its window may reach back to. */
    int place = -1;

    int first;
  }

  private final DataSpec spec;
  private final Encoder encoder;
  private final int width;
  private final int carried;
  private final List<Reading> given = new ArrayList<>();
  private final List<Reading> ordered = new ArrayList<>();

  Series(DataSpec spec, Encoder encoder) {
    this.spec = spec;
    this.encoder = encoder;
    width = spec.featureCount / spec.window;
    carried = width - spec.featureNames.size();
  }

  /** Call it for each row in turn, and then {@link #cut}. `y` is null where the label is missing. */
  void add(Example example, float[] y) throws FedAvgException {
    Reading reading = new Reading();
    encoder.features(example, reading.features = new float[width]);
    Encoder.checkFinite(reading.features);
    for (int i = 0; y != null && i < carried; i++) {
      double value = spec.hasClasses() ? (i == y[0] ? 1 : 0) : y[i];
      boolean isScaled = !spec.hasClasses() && spec.targetMean != null;
      reading.features[width - carried + i] = (float) (isScaled ? (value - spec.targetMean[i]) / spec.targetScale[i] : value);
    }
    reading.time = encoder.time(example);
    reading.series = encoder.series(example);
    reading.hasLabel = y != null;
    given.add(reading);
    if (!Double.isNaN(reading.time)) {
      ordered.add(reading);
    }
  }

  void cut() throws FedAvgException {
    Collections.sort(ordered, (a, b) -> a.series.equals(b.series) ? Double.compare(a.time, b.time) : a.series.compareTo(b.series));
    for (int first = 0, end = 1; first < ordered.size(); end++) {
      if (end == ordered.size() || !ordered.get(end).series.equals(ordered.get(first).series)) {
        cutOne(first, end);
        first = end;
      }
    }
  }

  private void cutOne(int start, int end) throws FedAvgException {
    double[] steps = new double[end - start - 1];
    for (int i = 0; i < steps.length; i++) {
      if ((steps[i] = ordered.get(start + i + 1).time - ordered.get(start + i).time) == 0) {
        throw new UnfitException("A time occurs twice in one series. Keep one row for each time.", "cells", null);
      }
    }
    double[] sorted = steps.clone();
    Arrays.sort(sorted);
    for (int place = start, first = start; place < end; place++) {
      if (place > start && steps[place - start - 1] > GAP * sorted[(int) (USUAL_SHARE * (steps.length - 1))]) {
        first = place;
      }
      Reading reading = ordered.get(place);
      if (carried > 0 && !reading.hasLabel && first == place) {
        first++;
      } else if (carried > 0 && !reading.hasLabel) { // The label before stands in.
        System.arraycopy(ordered.get(place - 1).features, width - carried, reading.features, width - carried, carried);
      }
      reading.place = place;
      reading.first = first;
    }
  }

  /** Whether a whole window ends `ahead` rows before the row that was added at `index`. */
  boolean hasWindow(int index, int ahead) {
    Reading reading = given.get(index);
    return reading.place >= 0 && reading.place - ahead - spec.window + 1 >= reading.first;
  }

  void read(int index, int ahead, float[] x) {
    int start = given.get(index).place - ahead - spec.window + 1;
    for (int i = 0; i < spec.window; i++) {
      System.arraycopy(ordered.get(start + i).features, 0, x, i * width, width);
    }
  }

  /** The index of the latest row, of those with a label if its past is an input. -1 if there is none. */
  int latest() {
    for (int place = ordered.size() - 1; place >= 0; place--) {
      if (carried == 0 || ordered.get(place).hasLabel) {
        return given.indexOf(ordered.get(place));
      }
    }
    return -1;
  }

  boolean isOneSeries() {
    return ordered.isEmpty() || ordered.get(0).series.equals(ordered.get(ordered.size() - 1).series);
  }
}
