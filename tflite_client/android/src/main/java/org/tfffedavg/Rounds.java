package org.tfffedavg;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.json.JSONArray;
import org.json.JSONException;
import org.json.JSONObject;

/** A device's work on one bundle: training, evaluation, and making the model its own. */
final class Rounds {
  private final FederatedClient.Builder settings;
  private final Site site;
  private final Trainer trainer;
  private final Bundle bundle;
  private final Cancellation cancellation;

  Rounds(FederatedClient.Builder settings, Site site, Trainer trainer, Cancellation cancellation) {
    this.site = site;
    this.settings = settings;
    this.trainer = trainer;
    this.cancellation = cancellation;
    bundle = trainer.getBundle();
  }

  /** Returns the mean loss, once the report is accepted. */
  double takePart(JSONObject task, Assignment assignment)
      throws IOException, JSONException, Assignment.LeftOut {
    Dataset data = site.examples(bundle, task, cancellation);
    boolean isTable = site.isTable(bundle);
    site.policy.checkRows(data.size(), isTable, !task.isNull("secure"));
    assignment.admit(data.size(), site.policy.needsHiding(data.size(), isTable));
    float[] received = assignment.receive(bundle.getNumWeights() + bundle.broadcastSize);
    float[] start = Arrays.copyOf(received, bundle.getNumWeights());
    trainer.setWeights(start);
    boolean guardsFew = isTable && task.isNull("secure") && data.size() >= Policy.SMALL_TABLE;
    HoldOut parts = new HoldOut(data, bundle, task, settings.clientId, guardsFew);
    Dataset training = parts.training;
    if (task.getString("status").equals("evaluate")) {
      personalise(task.getJSONObject("own_model"), training);
      return evaluate(task, assignment, parts);
    }
    if (bundle.local.isEmpty()) {
      keep(start);
    }
    TrainingPlan plan = TrainingPlan.of(task, settings.clientId);
    float[] upload = {};
    float loss;
    if (bundle.hasExchange) {
      KeptState state = new KeptState(settings.storage, settings.clientId, task.getJSONObject("last_counted"));
      float[] broadcast = Arrays.copyOfRange(received, start.length, received.length);
      loss = trainer.train(training, plan, broadcast, state.load(bundle.keptSize), cancellation, settings.listener);
      float[][] finished = trainer.finish();
      upload = finished[0];
      state.save(plan.round, finished[1]); // First, since the report's answer may be lost.
    } else {
      loss = trainer.train(training, plan, null, null, cancellation, settings.listener);
    }
    float[] trained = trainer.getWeights();
    float[] delta = bundle.withLocalOf(start, trained.clone());
    for (int i = 0; i < delta.length; i++) {
      delta[i] -= start[i];
    }
    int key = Randomness.noiseKey(plan.seed, plan.round, plan.clientId);
    assignment.report(delta, upload, training.size(), loss, key);
    if (!bundle.local.isEmpty()) {
      keep(bundle.withLocalOf(trained, start));
    }
    return loss;
  }

  private double evaluate(JSONObject task, Assignment assignment, HoldOut parts)
      throws IOException, JSONException, Assignment.LeftOut {
    Map<String, Integer> sizes = new LinkedHashMap<>();
    JSONArray pairs = task.getJSONArray("sums");
    for (int i = 0; i < pairs.length(); i++) {
      sizes.put(pairs.getJSONArray(i).getString(0), pairs.getJSONArray(i).getInt(1));
    }
    Map<String, double[]> sums = trainer.model.sums(parts.test, sizes, cancellation);
    Metrics scores = new Metrics(parts.test.size(), new LinkedHashMap<>(sums));
    settings.listener.onScores(task.getInt("round"), scores);
    if (!task.isNull("bounds")) {
      sums = Collections.singletonMap("bounded", scores.bounded(task.getJSONArray("bounds")));
    } else {
      for (Map.Entry<String, double[]> sum : trainer.model.sums(parts.choosing, sizes, cancellation).entrySet()) {
        sums.put("choosing " + sum.getKey(), sum.getValue());
      }
      List<Map<String, double[]>> each = new ArrayList<>();
      for (Dataset batch : parts.batches) {
        each.add(trainer.model.sums(batch, sizes, cancellation));
      }
      sums.put("spread", parts.spread(each, task.getJSONObject("split").getDouble("unit")));
    }
    JSONObject readable = new JSONObject().put("round", task.getInt("round"));
    for (Map.Entry<String, double[]> sum : sums.entrySet()) {
      readable.put(sum.getKey(), Json.shown(sum.getValue()));
    }
    assignment.reportSums(Bytes.joined(sums.values()), "evaluation", readable);
    return scores.getLoss();
  }

  /** Keeps the final model, with this device's local layers and fine-tuning. */
  void finish(JSONObject terms, float[] weights) throws IOException, JSONException {
    trainer.setWeights(weights);
    boolean needsData = terms.optInt("epochs") > 0;
    personalise(terms, needsData ? site.examples(bundle, terms, cancellation) : null);
    keep(trainer.getWeights());
  }

  private void personalise(JSONObject terms, Dataset data) throws IOException, JSONException {
    Protocol.checkRequired(terms, "The server", "bundle round epochs batch_size learning_rate seed last_counted");
    JSONObject last = terms.optJSONObject("last_counted");
    trainer.begin(null, last == null ? null : new KeptState(settings.storage, settings.clientId, last).load(bundle.keptSize));
    if (terms.optInt("epochs") > 0) {
      TrainingPlan plan = TrainingPlan.of(terms, settings.clientId);
      trainer.train(data, plan, null, null, cancellation, new ProgressListener() {});
    }
  }

  private void keep(float[] weights) throws IOException {
    new ModelStore(settings.storage).saveNewest(bundle, weights);
    settings.listener.onNewModel();
  }
}
