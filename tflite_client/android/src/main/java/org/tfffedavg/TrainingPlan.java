package org.tfffedavg;

import org.json.JSONException;
import org.json.JSONObject;

/** One client's work in one round: E, B, the rate, and what its randomness follows from. */
public final class TrainingPlan {
  /** B = ∞. */
  public static final int WHOLE_SET = Integer.MAX_VALUE;

  final int epochs;
  final int batchSize;
  final float learningRate;
  final float proximalMu;
  final long seed;
  final int round;
  final String clientId;
  /** If above 0, training ends after so many batches, however many epochs that takes. */
  int steps;

  public TrainingPlan(int epochs, int batchSize, float learningRate) {
    this(epochs, batchSize, learningRate, 0, 0, 1, "");
  }

  public TrainingPlan(
      int epochs,
      int batchSize,
      float learningRate,
      float proximalMu,
      long seed,
      int round,
      String clientId) {
    if (epochs < 1 || batchSize < 1 || !(learningRate >= 0) || !(proximalMu >= 0)) {
      throw new IllegalArgumentException("E and B must be 1 or more; the rate and mu, 0 or more.");
    }
    this.epochs = epochs;
    this.batchSize = batchSize;
    this.learningRate = learningRate;
    this.proximalMu = proximalMu;
    this.seed = seed;
    this.round = round;
    this.clientId = clientId;
  }

  /** From an assignment, or from the fine-tuning that the server asks for. */
  static TrainingPlan of(JSONObject terms, String clientId) throws JSONException {
    TrainingPlan plan = new TrainingPlan(
        terms.getInt("epochs"),
        terms.isNull("batch_size") ? WHOLE_SET : terms.getInt("batch_size"),
        (float) terms.getDouble("learning_rate"),
        (float) terms.optDouble("proximal_mu", 0),
        terms.getLong("seed"),
        terms.getInt("round"),
        clientId);
    plan.steps = terms.optInt("steps");
    return plan;
  }
}
