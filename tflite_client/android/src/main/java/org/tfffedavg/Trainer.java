package org.tfffedavg;

import java.io.Closeable;
import java.io.IOException;
import java.nio.FloatBuffer;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;

/** ClientUpdate, evaluation and prediction on a bundle. Use it from one thread. */
public final class Trainer implements Closeable {
  final Signatures model;
  private final Bundle bundle;
  private float[] gradient;

  public Trainer(Bundle bundle, ModelRunner.Factory runners) throws IOException {
    this.bundle = bundle;
    float[] stored = bundle.storedWeights();
    model = new Signatures(bundle, runners);
    if (stored != null) {
      setWeights(stored);
    }
  }

  public Bundle getBundle() {
    return bundle;
  }

  /** A copy of the model's weights, in the order of Keras's get_weights. */
  public float[] getWeights() throws IOException {
    model.run("get_weights", "unused", "weights");
    return model.floats("weights");
  }

  public void setWeights(float[] weights) throws IOException {
    if (weights.length != bundle.getNumWeights()) {
      throw new FedAvgException(
          "The model has " + bundle.getNumWeights() + " weights, not " + weights.length + ".");
    }
    model.tensor("weights").asFloatBuffer().put(weights);
    model.run("set_weights", "weights", "done");
  }

  /** One prepared example's logits, for each step and class; for another task, its outputs. */
  public float[] infer(float[] example) throws IOException {
    if (example.length != bundle.getFeatureCount()) {
      throw new FedAvgException(
          "An example has " + bundle.getFeatureCount() + " values, not " + example.length + ".");
    }
    return model.infer(example);
  }

  /** Applies the run's preprocessing, and answers in its class names and units. */
  public Prediction predict(Example example) throws IOException {
    if (example.isRow && bundle.spec.window > 0) {
      return predict(Collections.singletonList(example));
    }
    Encoder encoder = new Encoder(bundle);
    float[] x = new float[bundle.getFeatureCount()];
    try {
      encoder.look(example);
      encoder.features(example, x);
      Encoder.checkFinite(x);
      encoder.count(example);
    } catch (FedAvgException e) {
      throw new FedAvgException("The example " + e.getMessage() + ".");
    }
    encoder.checkValues(ValueChecks.Standing.NEW_ROWS);
    if (!example.isRow) {
      Scaling.check(Collections.singletonList(x), bundle.spec);
    }
    return new Prediction(bundle, x, model.infer(x));
  }

  /** For a model of windows: from the latest of one series's rows, which may come in any order. */
  public Prediction predict(List<Example> readings) throws IOException {
    if (bundle.spec.window == 0) {
      throw new FedAvgException("The model takes one example at a time, and no windows.");
    }
    Encoder encoder = new Encoder(bundle);
    Series series = new Series(bundle.spec, encoder);
    float[] y = new float[bundle.getLabelCount()];
    try {
      for (Example reading : readings) {
        encoder.look(reading);
      }
      for (Example reading : readings) {
        series.add(reading, bundle.spec.horizon > 0 && encoder.labels(reading, y) ? y : null);
      }
    } catch (FedAvgException e) {
      throw new FedAvgException("A reading " + e.getMessage() + ".");
    }
    series.cut();
    int latest = series.latest();
    if (latest < 0 || !series.hasWindow(latest, 0) || !series.isOneSeries()) {
      throw new FedAvgException("The model needs one series's last " + bundle.spec.window + " rows without a gap in time.");
    }
    float[] x = new float[bundle.getFeatureCount()];
    series.read(latest, 0, x);
    return new Prediction(bundle, x, model.infer(x));
  }

  /** How the present weights do on these examples. */
  public Metrics evaluate(Examples examples, Cancellation cancellation) throws IOException {
    Dataset data = Dataset.check(examples, bundle, cancellation);
    Map<String, double[]> sums = model.sums(data, model.outputSizes("evaluate"), cancellation);
    return new Metrics(data.size(), sums);
  }

  /**
   * Runs E epochs of the bundle's optimiser from the present weights, and returns the mean loss.
   *
   * @throws java.util.concurrent.CancellationException between two batches, if cancelled
   */
  public float clientUpdate(Examples examples, TrainingPlan plan, Cancellation cancellation)
      throws IOException {
    Dataset data = Dataset.check(examples, bundle, cancellation);
    return train(data, plan, null, null, cancellation, new ProgressListener() {});
  }

  /** Takes up a round's state, and puts the kept local layers into the model. Null means zeros. */
  void begin(float[] broadcast, float[] kept) throws IOException {
    if (bundle.version > 1) {
      put("broadcast", broadcast);
      put("kept", kept);
      model.run("begin", "broadcast kept", "done");
    }
  }

  private void put(String name, float[] values) {
    FloatBuffer target = model.tensor(name).asFloatBuffer();
    target.put(values == null ? new float[target.remaining()] : values);
  }

  /** After training a bundle with an exchange: what to upload, and what to keep. */
  float[][] finish() throws IOException {
    model.run("finish", bundle.version > 2 ? "learning_rate examples" : "learning_rate", "upload kept");
    return new float[][] {model.floats("upload"), model.floats("kept")};
  }

  float train(
      Dataset data,
      TrainingPlan plan,
      float[] broadcast,
      float[] kept,
      Cancellation cancellation,
      ProgressListener listener)
      throws IOException {
    int count = data.size();
    int size = Math.max(Math.min(plan.batchSize, count), 1);
    if (size > bundle.batchSize && bundle.hasBatchStatistics) {
      throw new FedAvgException(
          "Batch normalisation needs a bundle with a batch size of at least " + size + ".");
    }
    float[] anchor = plan.proximalMu > 0 ? getWeights() : null;
    model.tensor("noise").putInt(Randomness.noiseKey(plan.seed, plan.round, plan.clientId)).putInt(0);
    model.run("set_noise", "noise", "done");
    begin(broadcast, kept);
    model.tensor("learning_rate").putFloat(plan.learningRate);
    model.tensor("examples").putFloat(count);
    long steps = plan.steps > 0 && count > 0 ? plan.steps : (long) plan.epochs * ((count + size - 1) / size);
    long seen = 0;
    long done = 0;
    double lossSum = 0;
    for (int epoch = 0; done < steps; epoch++) {
      int[] order = Randomness.batchOrder(plan.seed, plan.round, plan.clientId, epoch, count);
      for (int first = 0; first < count && done < steps; first += size) {
        cancellation.check();
        int[] rows = Arrays.copyOfRange(order, first, Math.min(first + size, count));
        if (anchor == null && rows.length <= bundle.batchSize) {
          model.fill(data, rows, 0);
          model.run("train", "x y mask learning_rate", "loss");
          lossSum += (double) model.tensor("loss").getFloat() * rows.length;
        } else {
          lossSum += addUpGradient(data, rows, cancellation) * rows.length;
          applyGradient(anchor, plan.proximalMu);
        }
        seen += rows.length;
        listener.onStep(++done, steps);
      }
    }
    return count == 0 ? 0 : (float) (lossSum / seen);
  }

  private double addUpGradient(Dataset data, int[] rows, Cancellation cancellation) throws IOException {
    if (gradient == null) {
      gradient = new float[bundle.getNumWeights()];
    }
    Arrays.fill(gradient, 0);
    double labelTotal = 0;
    for (int first = 0; first < rows.length; first += bundle.batchSize) {
      cancellation.check();
      model.fill(data, rows, first);
      labelTotal += model.countLabels();
    }
    model.tensor("totals").putFloat(rows.length).putFloat((float) labelTotal);
    double loss = 0;
    for (int first = 0; first < rows.length; first += bundle.batchSize) {
      cancellation.check();
      if (rows.length > bundle.batchSize) { // A lone chunk is loaded still.
        model.fill(data, rows, first);
      }
      model.tensor("first_row").putInt(first);
      model.run("gradient", "x y mask totals first_row", "gradient loss");
      FloatBuffer share = model.tensor("gradient").asFloatBuffer();
      for (int i = 0; i < gradient.length; i++) {
        gradient[i] += share.get(i);
      }
      loss += model.tensor("loss").getFloat();
    }
    return loss;
  }

  private void applyGradient(float[] anchor, float mu) throws IOException {
    if (anchor != null) {
      float[] shared = bundle.withLocalOf(anchor, getWeights());
      for (int i = 0; i < gradient.length; i++) {
        gradient[i] += mu * (shared[i] - anchor[i]);
      }
    }
    model.tensor("gradient").asFloatBuffer().put(gradient);
    model.run("apply_gradient", "gradient learning_rate", "done");
  }

  @Override
  public void close() throws IOException {
    model.close();
  }
}
