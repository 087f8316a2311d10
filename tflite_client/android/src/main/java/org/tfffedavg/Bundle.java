package org.tfffedavg;

import java.io.File;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.BitSet;
import java.util.List;
import org.json.JSONException;
import org.json.JSONObject;

/** A folder with model.tflite and manifest.json, whose version and hash have been checked. */
public final class Bundle {
  static final String MANIFEST = "manifest.json";
  static final String MODEL = "model.tflite";
  private static final String WEIGHTS = "weights.npy";
  private static final int FORMAT_VERSION = 4;

  final File folder;
  final int version;
  final int batchSize;
  final boolean hasBatchStatistics;
  /** Whether `x` goes through `encode` first, and how many values the other signatures take. */
  final boolean hasFront;

  final int takenCount;
  final DataSpec spec;
  /** Null unless the model takes a table's rows. */
  final Table table;

  final String outputKind;
  final List<Field> outputs;
  /** The weights that must not leave the device. */
  final BitSet local = new BitSet();
  /** Whether the algorithm receives, sends and keeps vectors of the sizes below. */
  final boolean hasExchange;

  final int broadcastSize;
  final int uploadSize;
  final int keptSize;
  private final int numWeights;

  private Bundle(File folder, JSONObject manifest) throws JSONException, FedAvgException {
    this.folder = folder;
    Protocol.checkRequired(
        manifest,
        "The bundle",
        "format_version sha256 batch_size inputs tensors num_outputs has_batch_statistics data"
            + " operators exchange outputs preprocessing output_kind inference has_front");
    version = manifest.getInt("format_version");
    batchSize = manifest.getInt("batch_size");
    hasBatchStatistics = manifest.getBoolean("has_batch_statistics");
    spec = new DataSpec(manifest.getJSONObject("data"));
    hasFront = manifest.optBoolean("has_front");
    takenCount =
        hasFront ? Json.size(manifest.getJSONObject("inputs").getJSONObject("x"), "shape") / batchSize : spec.featureCount;
    JSONObject preprocessing = manifest.optJSONObject("preprocessing");
    table = preprocessing == null && spec.featureNames.isEmpty() ? null : new Table(preprocessing, spec);
    outputKind = manifest.optString("output_kind", version == 1 ? "logits" : "numbers");
    outputs = Field.listed(manifest, "outputs");
    JSONObject exchange = manifest.optJSONObject("exchange");
    Protocol.checkRequired(exchange, "The bundle", "broadcast upload kept");
    hasExchange = exchange != null;
    broadcastSize = hasExchange ? exchange.getInt("broadcast") : 0;
    uploadSize = hasExchange ? exchange.getInt("upload") : 0;
    keptSize = hasExchange ? exchange.getInt("kept") : 0;
    int total = 0;
    for (JSONObject tensor : Json.objects(manifest, "tensors")) {
      Protocol.checkRequired(tensor, "The bundle", "name shape trainable local");
      local.set(total, total += Json.size(tensor, "shape"), tensor.optBoolean("local"));
    }
    numWeights = total;
  }

  public static Bundle open(File folder) throws IOException {
    File file = new File(folder, MANIFEST);
    try {
      JSONObject manifest = new JSONObject(new String(Bytes.read(file), StandardCharsets.UTF_8));
      int version = manifest.getInt("format_version");
      if (version < 1 || version > FORMAT_VERSION) {
        throw new FedAvgException(
            folder + " has format version " + version + ". Upgrade this library to read it.");
      }
      File model = new File(folder, MODEL);
      if (!Bytes.sha256(Bytes.read(model)).equals(manifest.getString("sha256"))) {
        throw new FedAvgException(model + " is truncated or altered: its SHA-256 hash is wrong.");
      }
      return new Bundle(folder, manifest);
    } catch (JSONException e) {
      throw new FedAvgException(file + " is not a manifest: " + e.getMessage(), e);
    }
  }

  /** The weights that replace the model's own, as a served run's bundle has them, or null. */
  float[] storedWeights() throws IOException {
    File file = new File(folder, WEIGHTS);
    if (!file.exists()) {
      return null;
    }
    byte[] content = Bytes.read(file);
    int start = content.length - 4 * numWeights;
    String header = new String(content, 0, Math.max(start, 0), StandardCharsets.ISO_8859_1);
    if (!(header.contains("'<f4'") && header.contains("(" + numWeights + ",)") && header.endsWith("\n"))) {
      throw new FedAvgException(file + " does not hold " + numWeights + " float32 weights.");
    }
    return Bytes.toFloats(Arrays.copyOfRange(content, start, content.length));
  }

  /** Overwrites the local layers of `weights` with those of `source`. */
  float[] withLocalOf(float[] source, float[] weights) {
    for (int i = local.nextSetBit(0); i >= 0; i = local.nextSetBit(i + 1)) {
      weights[i] = source[i];
    }
    return weights;
  }

  /** The number of values in one example. */
  public int getFeatureCount() {
    return spec.featureCount;
  }

  /** 1, the length of a sequence, or the number of targets. */
  public int getLabelCount() {
    return spec.labelCount;
  }

  public int getNumClasses() {
    return spec.numClasses;
  }

  public int getNumWeights() {
    return numWeights;
  }

  /** The labels' texts by class number, or an empty list where the run had none. */
  public List<String> getClassNames() {
    return new ArrayList<>(spec.classNames);
  }

  /** Scales a row of a table of numbers in place. {@link Example#ofRow} takes any table's. */
  public void standardise(float[] row) {
    for (int i = 0; i < row.length; i++) {
      row[i] = (float) spec.standardised(i, row[i]);
    }
  }
}
