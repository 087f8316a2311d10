package org.tfffedavg;

import java.io.Closeable;
import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;

/** ClientUpdate and inference on a bundle. Its buffers are made once; use it from one thread. */
public final class Trainer implements Closeable {
  private final Bundle bundle;
  private final ModelRunner runner;
  private final Map<String, ByteBuffer> tensors = new HashMap<>();
  private final float[] features;
  private final int[] labels;
  private float[] gradient;

  public Trainer(Bundle bundle, ModelRunner.Factory runners) throws IOException {
    this.bundle = bundle;
    features = new float[bundle.getFeatureCount()];
    labels = new int[bundle.getLabelCount()];
    allocate("x", bundle.batchSize * features.length);
    allocate("y", bundle.batchSize * labels.length);
    allocate("mask", bundle.batchSize);
    allocate("logits", bundle.batchSize * labels.length * bundle.numOutputs);
    allocate("weights", bundle.getNumWeights());
    tensors.put("gradient", tensors.get("weights")); // The two are never needed at once.
    allocate("noise", 2);
    allocate("totals", 2);
    for (String name : new String[] {"learning_rate", "loss", "first_row", "unused", "done"}) {
      allocate(name, 1);
    }
    runner = runners.open(new File(bundle.folder, Bundle.MODEL));
  }

  private void allocate(String name, int values) {
    tensors.put(name, ByteBuffer.allocateDirect(4 * values).order(ByteOrder.nativeOrder()));
  }

  private ByteBuffer tensor(String name) {
    ByteBuffer buffer = tensors.get(name);
    buffer.rewind();
    return buffer;
  }

  private Map<String, ByteBuffer> named(String... names) {
    Map<String, ByteBuffer> chosen = new HashMap<>();
    for (String name : names) {
      chosen.put(name, tensor(name));
    }
    return chosen;
  }

  public Bundle getBundle() {
    return bundle;
  }

  /** A copy of the model's weights, in the order of Keras's get_weights. */
  public float[] getWeights() throws IOException {
    float[] weights = new float[bundle.getNumWeights()];
    currentWeights().get(weights);
    return weights;
  }

  private FloatBuffer currentWeights() throws IOException {
    runner.run("get_weights", named("unused"), named("weights"));
    return tensor("weights").asFloatBuffer();
  }

  public void setWeights(float[] weights) throws IOException {
    if (weights.length != bundle.getNumWeights()) {
      throw new FedAvgException(
          "The model has " + bundle.getNumWeights() + " weights, not " + weights.length + ".");
    }
    tensor("weights").asFloatBuffer().put(weights);
    runner.run("set_weights", named("weights"), named("done"));
  }

  /** One example's logits: a score for each class, or for a sequence, for each step and class. */
  public float[] infer(float[] example) throws IOException {
    if (example.length != features.length) {
      throw new FedAvgException(
          "An example has " + features.length + " values, not " + example.length + ".");
    }
    tensor("x").asFloatBuffer().put(example);
    runner.run("infer", named("x"), named("logits"));
    float[] logits = new float[labels.length * bundle.numOutputs];
    tensor("logits").asFloatBuffer().get(logits);
    return logits;
  }

  /**
   * Runs E epochs of SGD from the model's present weights, and returns the mean loss.
   *
   * @throws java.util.concurrent.CancellationException between two batches, if cancelled
   */
  public float clientUpdate(Examples examples, TrainingPlan plan, Cancellation cancellation)
      throws IOException {
    int count = examples.size();
    int size = Math.min(plan.batchSize, count);
    if (size > bundle.batchSize && bundle.hasBatchStatistics) {
      throw new FedAvgException(
          "Batch normalisation needs a bundle with a batch size of at least " + size + ".");
    }
    int[] labelsCounted = check(examples, cancellation);
    float[] anchor = plan.proximalMu > 0 ? getWeights() : null;
    tensor("noise").putInt(Randomness.noiseKey(plan.seed, plan.round, plan.clientId)).putInt(0);
    runner.run("set_noise", named("noise"), named("done"));
    tensor("learning_rate").putFloat(plan.learningRate);
    double lossSum = 0;
    for (int epoch = 0; epoch < plan.epochs; epoch++) {
      int[] order = Randomness.batchOrder(plan.seed, plan.round, plan.clientId, epoch, count);
      for (int first = 0; first < count; first += size) {
        cancellation.check();
        int end = Math.min(first + size, count);
        if (anchor == null && end - first <= bundle.batchSize) {
          fill(examples, order, first, end);
          runner.run("train", named("x", "y", "mask", "learning_rate"), named("loss"));
          lossSum += (double) tensor("loss").getFloat() * (end - first);
        } else {
          int[] rows = Arrays.copyOfRange(order, first, end);
          lossSum += addUpGradient(examples, rows, labelsCounted, cancellation) * rows.length;
          applyGradient(anchor, plan.proximalMu);
        }
      }
    }
    return count == 0 ? 0 : (float) (lossSum / plan.epochs / count);
  }

  /** Reads every example before training. Returns how many of each one's labels are not padding. */
  private int[] check(Examples examples, Cancellation cancellation) throws IOException {
    int[] counted = new int[examples.size()];
    for (int index = 0; index < counted.length; index++) {
      cancellation.check();
      examples.read(index, features, labels);
      for (float value : features) {
        if (Float.isNaN(value) || Float.isInfinite(value)) {
          throw new FedAvgException("Example " + index + " holds NaN or infinity.");
        }
      }
      for (int label : labels) {
        if (label < (labels.length > 1 ? -1 : 0) || label >= bundle.getNumClasses()) {
          throw new FedAvgException(
              "Example " + index + " has the label " + label + "; labels run from 0 to "
                  + (bundle.getNumClasses() - 1) + ".");
        }
        counted[index] += label >= 0 ? 1 : 0;
      }
    }
    return counted;
  }

  /** A short batch is padded with its last example, which the mask leaves out. */
  private void fill(Examples examples, int[] rows, int first, int end) throws IOException {
    FloatBuffer x = tensor("x").asFloatBuffer();
    ByteBuffer y = tensor("y");
    ByteBuffer mask = tensor("mask");
    for (int row = first; row < first + bundle.batchSize; row++) {
      if (row < end) {
        examples.read(rows[row], features, labels);
      }
      x.put(features);
      for (int label : labels) {
        y.putInt(label);
      }
      mask.putFloat(row < end ? 1 : 0);
    }
  }

  private double addUpGradient(
      Examples examples, int[] rows, int[] labelsCounted, Cancellation cancellation)
      throws IOException {
    if (gradient == null) {
      gradient = new float[bundle.getNumWeights()];
    }
    Arrays.fill(gradient, 0);
    long labelTotal = 0;
    for (int row : rows) {
      labelTotal += labelsCounted[row];
    }
    tensor("totals").putFloat(rows.length).putFloat(labelTotal);
    double loss = 0;
    for (int first = 0; first < rows.length; first += bundle.batchSize) {
      cancellation.check();
      fill(examples, rows, first, Math.min(first + bundle.batchSize, rows.length));
      tensor("first_row").putInt(first);
      runner.run(
          "gradient", named("x", "y", "mask", "totals", "first_row"), named("gradient", "loss"));
      FloatBuffer share = tensor("gradient").asFloatBuffer();
      for (int i = 0; i < gradient.length; i++) {
        gradient[i] += share.get(i);
      }
      loss += tensor("loss").getFloat();
    }
    return loss;
  }

  private void applyGradient(float[] anchor, float mu) throws IOException {
    if (anchor != null) {
      FloatBuffer weights = currentWeights();
      for (int i = 0; i < gradient.length; i++) {
        gradient[i] += mu * (weights.get(i) - anchor[i]);
      }
    }
    tensor("gradient").asFloatBuffer().put(gradient);
    runner.run("apply_gradient", named("gradient", "learning_rate"), named("done"));
  }

  @Override
  public void close() throws IOException {
    runner.close();
  }
}
