package org.tfffedavg;

import java.io.BufferedReader;
import java.io.File;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.json.JSONArray;
import org.json.JSONException;
import org.json.JSONObject;
import org.tfffedavg.android.LiteRtRunner;

/** The library, driven by tests/android_runtime.py, which also says how examples are written. */
public final class JsonMain {
  private JsonMain() {}

  private static Object value(JSONObject given) throws JSONException {
    JSONArray values = given.getJSONArray("values");
    int count = values.length();
    switch (given.getString("type")) {
      case "named":
        Map<String, Object> named = new LinkedHashMap<>();
        for (int i = 0; i < count; i++) {
          named.put(values.getJSONArray(i).getString(0), value(values.getJSONArray(i).getJSONObject(1)));
        }
        return named;
      case "cell":
        return values.isNull(0) ? null : values.get(0);
      case "pixels":
        byte[] pixels = new byte[count];
        for (int i = 0; i < count; i++) {
          pixels[i] = (byte) values.getInt(i);
        }
        return pixels;
      case "whole":
        long[] whole = new long[count];
        for (int i = 0; i < count; i++) {
          whole[i] = values.getLong(i);
        }
        return whole;
      default:
        float[] numbers = new float[count];
        for (int i = 0; i < count; i++) {
          numbers[i] = (float) values.getDouble(i);
        }
        return numbers;
    }
  }

  private static Example example(JSONObject given) throws JSONException {
    Example example;
    Object x = value(given.getJSONObject(given.has("row") ? "row" : "x"));
    if (x instanceof Map) {
      example = given.has("row") ? Example.ofRow(Example.named(x)) : Example.ofInputs(Example.named(x));
    } else {
      example = x instanceof byte[] ? Example.ofPixels((byte[]) x) : Example.of((float[]) x);
    }
    Object y = given.has("y") ? value(given.getJSONObject("y")) : null;
    if (y instanceof long[]) {
      return example.withLabel(java.util.Arrays.stream((long[]) y).mapToInt(one -> (int) one).toArray());
    } else if (y instanceof String) {
      return example.withLabel((String) y);
    } else if (y instanceof Map) {
      return example.withTargets(Example.named(y));
    }
    return y == null ? example : example.withTargets((float[]) y);
  }

  private static List<Example> examples(JSONObject job) throws JSONException {
    List<Example> examples = new ArrayList<>();
    for (JSONObject one : Json.objects(job, "examples")) {
      examples.add(example(one));
    }
    return examples;
  }

  private static Object finite(double value) {
    return Double.isNaN(value) ? JSONObject.NULL : value;
  }

  private static JSONObject onModel(Trainer trainer, JSONObject job) throws IOException, JSONException {
    RawExamples examples = RawExamples.of(examples(job));
    Bundle bundle = trainer.getBundle();
    JSONObject result = new JSONObject();
    switch (job.getString("do")) {
      case "update":
        TrainingPlan plan = TrainingPlan.of(job, "\u00e9");
        result.put("loss", trainer.clientUpdate(examples, plan, new Cancellation()));
        return result.put("weights", new JSONArray(trainer.getWeights()));
      case "forecast":
        return result.put("values", new JSONArray(trainer.predict(examples(job)).getValues()));
      case "weights":
        return result.put("weights", new JSONArray(trainer.getWeights()));
      case "evaluate":
        Metrics metrics = trainer.evaluate(examples, new Cancellation());
        return result.put("loss", finite(metrics.getLoss())).put("accuracy", finite(metrics.getAccuracy()));
      case "prepare":
        Dataset data = Dataset.check(examples, bundle, new Cancellation());
        for (int i = 0; i < data.size(); i++) {
          float[] x = new float[bundle.getFeatureCount()];
          float[] y = new float[bundle.getLabelCount()];
          data.read(i, x, y);
          result.append("x", new JSONArray(x)).append("y", new JSONArray(y));
        }
        return result;
      default:
        for (int i = 0; i < examples.size(); i++) {
          Prediction one = trainer.predict(examples.get(i));
          result.append("values", new JSONArray(one.getValues())).append("labels", new JSONArray(one.getLabels()));
          result.append("probability", finite(one.getProbability())).append("rmse", finite(one.getReconstructionError()));
          result.put("names", new JSONArray(one.getNames()));
        }
        return result;
    }
  }

  private static JSONObject onCells(JSONObject job) throws JSONException {
    JSONObject result = new JSONObject();
    for (String cell : Json.texts(job, "cells")) {
      result.append("codes", Codes.of(Cells.valueKey(cell)));
      result.append("keys", Cells.valueKey(cell)).append("words", new JSONArray(Cells.wordIds(Cells.valueKey(cell))));
    }
    return result;
  }

  private static Policy policy(JSONObject job) throws JSONException {
    JSONObject keys = job.has("policy") ? job.getJSONObject("policy") : new JSONObject();
    Policy.Builder policy = new Policy.Builder().shareValues(Json.texts(keys, "share_values").toArray(new String[0]));
    if (keys.has("columns")) {
      policy.columns(Json.texts(keys, "columns").toArray(new String[0]));
    }
    if (keys.has("label_columns")) {
      policy.labelColumns(Json.texts(keys, "label_columns").toArray(new String[0]));
    }
    if (keys.has("min_rows")) {
      policy.minRows(keys.getInt("min_rows"));
    }
    if (keys.has("max_epsilon")) {
      policy.maxEpsilon(keys.getDouble("max_epsilon"));
    }
    return (keys.optBoolean("require_hidden_updates") ? policy.requireHiddenUpdates() : policy).build();
  }

  private static JSONObject answer(JSONObject job) throws JSONException {
    try {
      if (job.getString("do").equals("cells")) {
        return onCells(job);
      } else if (job.getString("do").equals("tokens")) {
        Tokenizer tokenizer = new Tokenizer(new JSONObject(new String(Bytes.read(new File(job.getString("file"))), StandardCharsets.UTF_8)));
        JSONObject result = new JSONObject();
        for (String text : Json.texts(job, "texts")) {
          result.append("ids", new JSONArray(tokenizer.encode(text, job.getInt("length"))));
        }
        return result;
      } else if (job.getString("do").equals("survey")) {
        Survey survey = new Survey(new SurveyedTable(job, RawExamples.of(examples(job)), policy(job)));
        return job.has("question")
            ? new JSONObject().put("values", new JSONArray(survey.answer(job.getJSONObject("question"), false)))
            : survey.form();
      }
      try (Trainer trainer =
          job.has("storage")
              ? new ModelStore(new File(job.getString("storage"))).openNewest(LiteRtRunner::new)
              : new Trainer(Bundle.open(new File(job.getString("bundle"))), LiteRtRunner::new)) {
        return onModel(trainer, job);
      }
    } catch (IOException e) {
      return new JSONObject().put("error", e.getMessage());
    }
  }

  private static void takePart(JSONObject job) throws IOException, JSONException {
    File storage = new File(job.getString("storage"));
    ExampleStore store = new ExampleStore(new File(storage, "examples"), 1_000_000);
    store.clear();
    for (Example example : examples(job)) {
      store.append(example);
    }
    ProgressListener printer =
        new ProgressListener() {
          @Override
          public void onReported(int round, boolean trained, double loss) {
            System.out.println("Round " + round + (trained ? ": trained" : ": evaluated"));
          }

          @Override
          public void onScores(int round, Metrics scores) {
            System.out.printf("Round %d: accuracy %.4f, a constant %.4f%n", round, scores.getAccuracy(), scores.getConstantAccuracy());
          }

          @Override
          public void onLeftOut(int round, String reason) {
            System.out.println("Round " + round + ": left out, " + reason);
          }
        };
    FederatedClient.Builder settings =
        new FederatedClient.Builder(job.getString("url"), job.getString("id"), store, storage, LiteRtRunner::new)
            .enrolmentToken(Json.text(job, "token"))
            .listener(printer)
            .policy(policy(job));
    try (FederatedClient client = (job.has("pin") ? settings.pin(job.getString("pin")) : settings).build()) {
      client.runUntilDone(new Cancellation());
    }
  }

  /** With a file, it is a device. Without one, it answers a job on each line. */
  public static void main(String[] args) throws Exception {
    if (args.length > 0) {
      takePart(new JSONObject(new String(Bytes.read(new File(args[0])), StandardCharsets.UTF_8)));
      return;
    }
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    PrintStream output = new PrintStream(System.out, true, "UTF-8");
    for (String line; (line = input.readLine()) != null; ) {
      output.println(answer(new JSONObject(line)));
    }
  }
}
