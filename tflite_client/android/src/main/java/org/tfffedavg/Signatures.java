package org.tfffedavg;

import java.io.Closeable;
import java.io.File;
import java.io.IOException;
import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;

/** A bundle's model and the buffers of its signatures, which are made once. See docs/bundle.md. */
final class Signatures implements Closeable {
  private final Bundle bundle;
  private final ModelRunner runner;
  private final Front front;
  private final Map<String, ByteBuffer> tensors = new HashMap<>();
  private final float[] features;
  private final float[] labels;
  private int outputCount;

  Signatures(Bundle bundle, ModelRunner.Factory runners) throws IOException {
    this.bundle = bundle;
    features = new float[bundle.spec.featureCount];
    labels = new float[bundle.spec.labelCount];
    tensors.put("x", buffer(bundle.batchSize * bundle.takenCount));
    tensors.put("y", buffer(bundle.batchSize * labels.length));
    tensors.put("mask", buffer(bundle.batchSize));
    tensors.put("weights", buffer(bundle.getNumWeights()));
    tensors.put("gradient", tensors.get("weights")); // The two are never needed at once.
    tensors.put("noise", buffer(2));
    tensors.put("totals", buffer(2));
    tensors.put("broadcast", buffer(bundle.hasExchange ? bundle.broadcastSize : 1));
    tensors.put("kept", buffer(bundle.hasExchange ? bundle.keptSize : 1));
    tensors.put("upload", buffer(bundle.uploadSize));
    for (String name : "learning_rate examples loss count first_row unused done".split(" ")) {
      tensors.put(name, buffer(1));
    }
    runner = runners.open(new File(bundle.folder, Bundle.MODEL));
    front = bundle.hasFront ? new Front(runner, bundle) : null;
  }

  static ByteBuffer buffer(int values) {
    return ByteBuffer.allocateDirect(4 * values).order(ByteOrder.nativeOrder());
  }

  /** At position 0. */
  ByteBuffer tensor(String name) {
    ByteBuffer buffer = tensors.get(name);
    ((Buffer) buffer).rewind();
    return buffer;
  }

  float[] floats(String name) {
    FloatBuffer source = tensor(name).asFloatBuffer();
    float[] values = new float[source.remaining()];
    source.get(values);
    return values;
  }

  private Map<String, ByteBuffer> named(String names) {
    Map<String, ByteBuffer> chosen = new HashMap<>();
    for (String name : names.split(" ")) {
      chosen.put(name, tensor(name));
    }
    return chosen;
  }

  /** The tensors' names are separated by spaces. */
  void run(String signature, String inputs, String outputs) throws IOException {
    runner.run(signature, named(inputs), named(outputs));
  }

  /** Loads the chunk of `rows` that begins at `first`. Its last example pads it, and is masked. */
  void fill(Dataset data, int[] rows, int first) throws IOException {
    FloatBuffer x = tensor("x").asFloatBuffer();
    ByteBuffer y = tensor("y");
    ByteBuffer mask = tensor("mask");
    boolean areWhole = bundle.spec.hasClasses() || bundle.spec.reconstructs();
    for (int row = first; row < first + bundle.batchSize; row++) {
      if (row < rows.length) {
        data.read(rows[row], features, labels);
      }
      x.put(front == null ? features : front.of(features));
      for (float label : labels) {
        y.putInt(areWhole ? (int) label : Float.floatToRawIntBits(label));
      }
      mask.putFloat(row < rows.length ? 1 : 0);
    }
  }

  /** How much the loaded chunk's labels count. */
  double countLabels() throws IOException {
    if (bundle.version > 1) {
      run("count", bundle.version > 2 ? "x y mask" : "y mask", "count");
      return tensor("count").getFloat();
    }
    int count = 0;
    for (int i = 0; i < bundle.batchSize * labels.length; i++) {
      boolean isReal = tensor("mask").getFloat(4 * (i / labels.length)) > 0;
      count += isReal && tensor("y").getInt(4 * i) >= 0 ? 1 : 0;
    }
    return count;
  }

  Map<String, Integer> outputSizes(String signature) throws IOException {
    return runner.outputSizes(signature);
  }

  float[] infer(float[] example) throws IOException {
    if (outputCount == 0) {
      outputCount = outputSizes("infer").get("logits") / bundle.batchSize;
      tensors.put("logits", buffer(bundle.batchSize * outputCount));
    }
    FloatBuffer x = tensor("x").asFloatBuffer();
    while (x.hasRemaining()) {
      x.put(front == null ? example : front.of(example));
    }
    run("infer", "x", "logits");
    float[] outputs = new float[outputCount];
    tensor("logits").asFloatBuffer().get(outputs);
    return outputs;
  }

  /** Adds up `evaluate` over the data. The result has the order of `sizes`. */
  Map<String, double[]> sums(Dataset data, Map<String, Integer> sizes, Cancellation cancellation)
      throws IOException {
    Map<String, double[]> sums = new LinkedHashMap<>();
    Map<String, ByteBuffer> outputs = new HashMap<>();
    for (Map.Entry<String, Integer> size : sizes.entrySet()) {
      sums.put(size.getKey(), new double[size.getValue()]);
      outputs.put(size.getKey(), buffer(size.getValue()));
    }
    int[] rows = new int[data.size()];
    for (int i = 0; i < rows.length; i++) {
      rows[i] = i;
    }
    for (int first = 0; first < rows.length; first += bundle.batchSize) {
      cancellation.check();
      fill(data, rows, first);
      runner.run("evaluate", named("x y mask"), outputs);
      for (Map.Entry<String, double[]> sum : sums.entrySet()) {
        ByteBuffer output = outputs.get(sum.getKey());
        ((Buffer) output).rewind();
        for (int i = 0; i < sum.getValue().length; i++) {
          sum.getValue()[i] += output.getFloat(4 * i);
        }
      }
    }
    return sums;
  }

  @Override
  public void close() throws IOException {
    runner.close();
  }
}
