package org.tfffedavg;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** The app's examples, checked against a bundle. They are read again when needed, not held. */
final class Dataset {
  private static final int MOST_ROWS_JUDGED = 1000;

  private final Examples source;
  private final Encoder encoder;
  /** Null unless examples are windows, each of which has the place of its label's row. */
  private final Series series;

  /** The places in `source` of the examples in use, and what decides their being held out. */
  private final int[] places;

  private final long[] ids;

  private Dataset(Examples source, Encoder encoder, Series series, int[] places, long[] ids, int count) {
    this.series = series;
    this.source = source;
    this.encoder = encoder;
    this.places = Arrays.copyOf(places, count);
    this.ids = Arrays.copyOf(ids, count);
  }

  /** Reads every example, so that a fault shows before training. Rows without a label are left out. */
  static Dataset check(Examples given, Bundle bundle, Cancellation cancellation) throws IOException {
    return check(given, bundle, cancellation, ValueChecks.Standing.NEW_ROWS);
  }

  static Dataset check(Examples given, Bundle bundle, Cancellation cancellation, ValueChecks.Standing standing)
      throws IOException {
    RawExamples raw = given instanceof RawExamples ? ((RawExamples) given).snapshot() : null;
    Examples source = raw == null ? given : raw;
    Encoder encoder = new Encoder(bundle);
    int[] places = new int[source.size()];
    long[] ids = new long[places.length];
    float[] x = new float[bundle.spec.featureCount];
    float[] y = new float[bundle.spec.labelCount];
    Map<String, Integer> unknown = new HashMap<>();
    List<float[]> judged = new ArrayList<>();
    boolean hasRows = raw != null && places.length > 0 && raw.get(0).isRow;
    Series series = bundle.spec.window > 0 && hasRows ? new Series(bundle.spec, encoder) : null;
    int count = 0;
    for (int place = 0; raw != null && bundle.table != null && place < places.length; place++) {
      cancellation.check();
      Example example = raw.get(place);
      try {
        encoder.look(example);
      } catch (FedAvgException e) {
        throw fault(raw.id(place), e);
      }
    }
    for (int place = 0; place < places.length; place++) {
      cancellation.check();
      long id = raw == null ? place : raw.id(place);
      Example example = exampleOf(source, place, x, y, bundle.spec.isWeighted);
      try {
        boolean hasLabel = encoder.labels(example, y);
        if (series != null) {
          series.add(example, hasLabel ? y : null);
        }
        if (!hasLabel) {
          continue;
        }
        if (series == null) {
          encoder.features(example, x);
          Encoder.checkFinite(x);
        }
        encoder.checkLabels(y);
        encoder.count(example);
      } catch (Encoder.UnknownClass e) {
        unknown.put(e.label, unknown.containsKey(e.label) ? unknown.get(e.label) + 1 : 1);
        if (bundle.table == null || !bundle.table.hidesRare || unknown.get(e.label) >= Table.LEAST_ROWS) {
          throw fault(id, e);
        }
        if (series != null) {
          series.add(example, null);
        }
        continue;
      } catch (FedAvgException e) {
        throw fault(id, e);
      }
      if (!example.isRow && Scaling.matters(bundle.spec) && judged.size() < MOST_ROWS_JUDGED) {
        judged.add(x.clone());
      }
      ids[count] = id - (place - count);
      places[count++] = place;
    }
    encoder.checkValues(standing);
    Scaling.check(judged, bundle.spec);
    if (series != null) {
      series.cut();
      int labelled = count;
      count = 0;
      for (int i = 0; i < labelled; i++) {
        if (series.hasWindow(places[i], bundle.spec.horizon)) {
          ids[count] = ids[i];
          places[count++] = places[i];
        }
      }
    } else if (count < places.length) {
      Log.warn("Left out " + (places.length - count) + " rows without a label, or of a class too rare to be named.");
    }
    return new Dataset(source, encoder, series, places, ids, count);
  }

  static FedAvgException fault(long id, FedAvgException problem) {
    String message = "Example " + id + " " + problem.getMessage() + ".";
    UnfitException unfit = problem instanceof UnfitException ? (UnfitException) problem : null;
    return unfit == null ? new FedAvgException(message) : new UnfitException(message, unfit.reason, unfit.column);
  }

  private static Example exampleOf(Examples source, int place, float[] x, float[] y, boolean isWeighted) throws IOException {
    if (source instanceof RawExamples) {
      return ((RawExamples) source).get(place);
    }
    int[] labels = new int[y.length];
    float[] features = isWeighted ? new float[x.length - 1] : x;
    source.read(place, features, labels);
    return new Example(features, false, null).withLabel(labels);
  }

  int size() {
    return places.length;
  }

  void read(int index, float[] x, float[] y) throws IOException {
    Example example = exampleOf(source, places[index], x, y, encoder.spec.isWeighted);
    encoder.labels(example, y);
    if (series == null) {
      encoder.features(example, x);
    } else {
      series.read(places[index], encoder.spec.horizon, x);
    }
  }

  long id(int index) {
    return ids[index];
  }

  /** Null where the app gives prepared examples. */
  Example rawExample(int index) throws IOException {
    return source instanceof RawExamples ? ((RawExamples) source).get(places[index]) : null;
  }

  /** The examples whose lot is `low` or more, and below `high`. */
  Dataset between(double[] lots, double low, double high) {
    int[] chosen = new int[size()];
    long[] theirIds = new long[size()];
    int count = 0;
    for (int i = 0; i < size(); i++) {
      if (lots[i] >= low && lots[i] < high) {
        theirIds[count] = ids[i];
        chosen[count++] = places[i];
      }
    }
    return new Dataset(source, encoder, series, chosen, theirIds, count);
  }
}
