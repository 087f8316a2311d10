package org.tfffedavg;

/** Told what a {@link FederatedClient} does, on the thread that runs it. Override what you need. */
public interface ProgressListener {
  /** The server has no work for this device yet. */
  default void onWaiting(long millis) {}

  /** Before any of the data leaves: the label and the columns that the run uses, and its protection. */
  default void onTerms(String description) {}

  /** The model's scores on this device's own held-out examples. */
  default void onScores(int round, Metrics scores) {}

  /** The round trains, or else it evaluates on the examples that are held out. */
  default void onRoundStarted(int round, boolean trains) {}

  /** After each step of a round's training. */
  default void onStep(long done, long total) {}

  /** The server took the report. The loss is the mean of the training, or of the evaluation. */
  default void onReported(int round, boolean trained, double loss) {}

  /** The round goes on without this device. */
  default void onLeftOut(int round, String reason) {}

  /** {@link ModelStore#openNewest} now gives a newer model. */
  default void onNewModel() {}

  /** The run has ended. */
  default void onDone() {}
}
