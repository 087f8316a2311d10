package org.tfffedavg;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.json.JSONException;
import org.json.JSONObject;

/** One example's form: the `data` of a manifest. */
final class DataSpec {
  final int featureCount;
  /** Whether the last of those values is the example's weight. */
  final boolean isWeighted;

  final boolean isPadded;
  /** The rows in a window, or 0; and how many rows after its last the label lies. */
  final int window;

  final int horizon;
  /** Null, or the end of each interval that the model has a hazard for. */
  final double[] survivalTimes;
  /** Null where the targets are not scaled. */
  final double[] targetMean;

  final double[] targetScale;
  final int labelCount;
  final int numClasses;
  final boolean isSequence;
  /** classes, numbers, multilabel, survival, or inputs for a reconstruction. */
  final String targets;

  final List<Field> inputs;
  final List<Field> outputs;
  final List<String> classNames;
  final List<String> featureNames;
  final List<String> targetNames;
  /** Both are null unless the model takes a scaled table. */
  final double[] featureMean;

  final double[] featureScale;
  private final Map<String, Integer> classesByName = new HashMap<>();
  private final Map<String, Integer> classesByKey = new HashMap<>();

  DataSpec(JSONObject data) throws JSONException, FedAvgException {
    Protocol.checkRequired(
        data,
        "The bundle",
        "input_shape num_classes label_shape class_names feature_names feature_mean feature_scale"
            + " targets inputs outputs target_names target_mean target_scale encoder"
            + " is_weighted is_padded survival_times horizon");
    isWeighted = data.optBoolean("is_weighted");
    isPadded = data.optBoolean("is_padded");
    window = data.has("horizon") ? data.getJSONArray("input_shape").getInt(0) : 0;
    horizon = data.optInt("horizon");
    survivalTimes = Json.numbers(data, "survival_times");
    targetMean = Json.numbers(data, "target_mean");
    targetScale = Json.numbers(data, "target_scale");
    featureCount = Json.size(data, "input_shape") + (isWeighted ? 1 : 0);
    labelCount = Json.size(data, "label_shape");
    isSequence = data.getJSONArray("label_shape").length() > 0;
    numClasses = data.getInt("num_classes");
    targets = data.optString("targets", "classes");
    inputs = Field.listed(data, "inputs");
    outputs = Field.listed(data, "outputs");
    classNames = Json.texts(data, "class_names");
    featureNames = Json.texts(data, "feature_names");
    targetNames = Json.texts(data, "target_names");
    featureMean = Json.numbers(data, "feature_mean");
    featureScale = Json.numbers(data, "feature_scale");
    for (int i = 0; i < classNames.size(); i++) {
      classesByName.put(classNames.get(i), i);
      classesByKey.put(Cells.classKey(classNames.get(i)), i);
    }
  }

  boolean hasClasses() {
    return targets.equals("classes");
  }

  boolean reconstructs() {
    return targets.equals("inputs");
  }

  double standardised(int feature, double raw) {
    boolean isScaled = featureMean != null && feature < featureMean.length;
    return isScaled ? (raw - featureMean[feature]) / featureScale[feature] : raw;
  }

  /** -1 for a label that is none of the classes. Classes without names go by their numbers. */
  int classNumber(String label) {
    if (classNames.isEmpty()) {
      return label.matches("[0-9]{1,9}") ? Integer.parseInt(label) : -1;
    }
    Integer place = classesByName.containsKey(label) ? classesByName.get(label) : classesByKey.get(Cells.classKey(label));
    return place == null ? -1 : place;
  }
}
