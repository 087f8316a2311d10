package org.tfffedavg;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** A model's answer for one example, in the run's class names and units. */
public final class Prediction {
  private final Bundle bundle;
  private final List<String> labels = new ArrayList<>();
  private final List<String> givenNames;
  private float[] values;
  private int width;
  private float risk = Float.NaN;
  private float probability = Float.NaN;
  private float reconstructionError = Float.NaN;

  Prediction(Bundle bundle, float[] x, float[] outputs) {
    this.bundle = bundle;
    DataSpec spec = bundle.spec;
    values = outputs;
    width = values.length;
    if (bundle.outputKind.matches("logits|probabilities")) {
      givenNames = spec.classNames;
      chooseClasses(bundle.outputKind.equals("logits"), spec.labelCount);
      return;
    }
    if (spec.survivalTimes != null) {
      givenNames = new ArrayList<>();
      risk = 1;
      for (int i = 0; i < width; i++) {
        values[i] = (i == 0 ? 1 : values[i - 1]) * (1 - sigmoid(values[i]));
        risk -= values[i] / width;
        givenNames.add(Cells.text(spec.survivalTimes[i]));
      }
      return;
    }
    List<String> names = spec.reconstructs() ? spec.featureNames : spec.targetNames;
    givenNames = names.size() == width ? names : new ArrayList<String>();
    for (int i = 0; i < width && bundle.outputKind.startsWith("label_"); i++) {
      values[i] = bundle.outputKind.endsWith("logits") ? sigmoid(values[i]) : values[i];
      if (values[i] > 0.5) {
        labels.add(name(i));
      }
    }
    if (spec.reconstructs()) {
      unscale(spec, x);
    }
  }

  private static float sigmoid(float logit) {
    return (float) (1 + Math.tanh(logit / 2.0)) / 2;
  }

  private void chooseClasses(boolean areLogits, int steps) {
    if (values.length == steps) { // One unit gives the second class's share.
      float[] both = new float[2 * steps];
      for (int step = 0; step < steps; step++) {
        both[2 * step + 1] = areLogits ? sigmoid(values[step]) : values[step];
        both[2 * step] = 1 - both[2 * step + 1];
      }
      values = both;
      areLogits = false;
    }
    width = values.length / steps;
    for (int first = 0; first < values.length; first += width) {
      int best = first;
      for (int i = first; i < first + width; i++) {
        best = values[i] > values[best] ? i : best;
      }
      if (areLogits) {
        softmax(first, values[best]);
      }
      labels.add(name(best - first));
      probability = values[best];
    }
  }

  private void softmax(int first, float largest) {
    double total = 0;
    for (int i = first; i < first + width; i++) {
      total += values[i] = (float) Math.exp(values[i] - largest);
    }
    for (int i = first; i < first + width; i++) {
      values[i] /= total;
    }
  }

  private void unscale(DataSpec spec, float[] x) {
    double squares = 0;
    for (int i = 0; i < width; i++) {
      double scale = spec.featureScale == null ? 1 : spec.featureScale[i];
      squares += Math.pow((values[i] - x[i]) * scale, 2);
      values[i] = (float) (values[i] * scale + (spec.featureMean == null ? 0 : spec.featureMean[i]));
    }
    reconstructionError = (float) Math.sqrt(squares / width);
  }

  private String name(int index) {
    return index < givenNames.size() ? givenNames.get(index) : String.valueOf(index);
  }

  /** The likeliest class's name, or its number as text. For a sequence, the last step's. */
  public String getLabel() {
    if (!bundle.outputKind.matches("logits|probabilities")) {
      throw new IllegalStateException("This model chooses no one class. See getValues and getLabels.");
    }
    return labels.get(labels.size() - 1);
  }

  /** Of {@link #getLabel}. */
  public float getProbability() {
    return probability;
  }

  /** A class for each step of a sequence, or the labels of a multi-label task that are on. */
  public List<String> getLabels() {
    return new ArrayList<>(labels);
  }

  /** The probability of each class or label, step by step; or numbers in the user's units. */
  public float[] getValues() {
    return values.clone();
  }

  /** The part of the values that belongs to one of several named outputs. */
  public float[] getValues(String output) {
    int first = 0;
    for (Field field : bundle.outputs) {
      if (field.name.equals(output)) {
        return Arrays.copyOfRange(values, first, first + field.size);
      }
      first += field.size;
    }
    throw new IllegalArgumentException("The model has no output named '" + output + "'.");
  }

  /** Of one step's values: classes, targets or features. Numbers stand in where there are none. */
  public List<String> getNames() {
    List<String> names = new ArrayList<>();
    for (int i = 0; i < width; i++) {
      names.add(name(i));
    }
    return names;
  }

  /** For survival, else NaN. The values are then the chance to be free of the event at each named time. */
  public float getRisk() {
    return risk;
  }

  /** The root mean square, in the user's units. NaN unless the model reconstructs its input. */
  public float getReconstructionError() {
    return reconstructionError;
  }
}
