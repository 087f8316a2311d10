package org.tfffedavg;

import java.io.IOException;
import java.security.GeneralSecurityException;
import java.util.HashMap;
import java.util.Map;
import org.json.JSONException;
import org.json.JSONObject;

/** One assignment's requests, from fetching the weights to reporting. */
final class Assignment {
  /** The round goes on without this client. */
  static final class LeftOut extends Exception {
    private static final long serialVersionUID = 1;

    LeftOut(String reason) {
      super(reason);
    }
  }

  /** A report as integers: an update needs the roster's grid, and metric sums do not. */
  private interface Encoding {
    int[] on(JSONObject roster) throws JSONException;
  }

  private final Connection connection;
  private final JSONObject task;
  private final Map<String, String> headers = new HashMap<>();

  /** A masked sum of fewer is not opened. */
  private int leastSurvivors = 2;

  Assignment(Connection connection, JSONObject task) throws JSONException {
    this.connection = connection;
    this.task = task;
    headers.put("X-Assignment", task.getString("token"));
  }

  /** Refuses more examples than the server takes. Those that need hiding need a larger sum. */
  void admit(int examples, boolean needsHiding) throws FedAvgException, JSONException {
    if (examples > task.getInt("max_examples")) {
      throw new FedAvgException("The server takes at most " + task.getInt("max_examples") + " examples.");
    }
    leastSurvivors = needsHiding ? Protocol.LEAST_HIDDEN : 2;
  }

  private Connection.Response call(String method, String path, Object body)
      throws IOException, JSONException, LeftOut {
    Connection.Response response = connection.request(method, "/v1/" + path, body, headers);
    if (response.status >= 300) {
      throw new LeftOut(response.reason());
    }
    return response;
  }

  private void send(String method, String path, Object body, String kind, Object readable)
      throws IOException, JSONException, LeftOut {
    connection.audit(kind, body, readable);
    call(method, path, body);
  }

  /** The weights, then the algorithm's own broadcast. */
  float[] receive(int count) throws IOException, JSONException, LeftOut {
    byte[] body = call("GET", "weights", null).body;
    if (body.length != 4L * count) {
      throw new FedAvgException("The server's weights do not fit its bundle.");
    }
    return Bytes.toFloats(body);
  }

  /** Its place goes to another device. The cause is `diverged`, `unfit` or `client_error`. */
  void withdraw(String cause) {
    headers.put("X-Cause", cause);
    try {
      send("DELETE", "report", null, "withdrawal", new JSONObject().put("cause", cause));
    } catch (IOException | JSONException | LeftOut e) {
      // The deadline frees the place as well.
    }
  }

  void report(float[] delta, float[] upload, int examples, float loss, int key)
      throws IOException, JSONException, LeftOut {
    try {
      Encoder.checkFinite(delta);
      Encoder.checkFinite(upload);
      Encoder.checkFinite(new float[] {loss});
    } catch (FedAvgException e) {
      withdraw("diverged");
      throw new LeftOut("its training diverged");
    }
    if (!task.isNull("secure")) {
      reportMasked("update", roster -> Grid.encode(roster.getJSONObject("grid"), delta, examples, loss, key));
      return;
    }
    call("GET", "report", null); // Saves the upload if the round has closed.
    headers.put("X-Examples", String.valueOf(examples));
    headers.put("X-Loss", String.valueOf(loss));
    byte[] encoded = Compression.encode(task.getJSONObject("compression"), delta, key);
    JSONObject readable = new JSONObject().put("round", task.getInt("round")).put("weights", delta.length);
    readable.put("examples", examples).put("loss", (double) loss);
    send("PUT", "report", Bytes.joined(encoded, Bytes.of(upload)), "update", readable);
  }

  void reportSums(double[] sums, String kind, JSONObject readable) throws IOException, JSONException, LeftOut {
    boolean isSecure = !task.isNull("secure");
    for (double sum : sums) {
      if (!(Math.abs(sum) < (isSecure ? Limbs.LARGEST : 1e38))) {
        withdraw("diverged");
        throw new LeftOut("the model's loss is not finite on its examples");
      }
    }
    if (isSecure) {
      reportMasked(kind, roster -> Limbs.of(sums));
    } else {
      send("PUT", "report", Bytes.of(sums), kind, readable);
    }
  }

  private void reportMasked(String kind, Encoding encoding) throws IOException, JSONException, LeftOut {
    try {
      SecureClient client = new SecureClient();
      client.leastSurvivors = leastSurvivors;
      JSONObject keys = client.keys();
      send("PUT", "secure/keys", keys, "secure/keys", keys);
      JSONObject roster = waitFor("roster", "index threshold peers grid");
      JSONObject grid = roster.optJSONObject("grid");
      Protocol.checkRequired(grid, "The server", "scale low high offset width clip rotation_key measures base");
      send("PUT", "secure/shares", client.shares(roster), "secure/shares", null);
      int[] values = encoding.on(roster);
      byte[] masked = client.masked(waitFor("inbox", ""), values);
      send("PUT", "report", grid == null ? masked : Grid.pack(grid, masked), "masked " + kind, null);
      send("PUT", "secure/reveal", client.reveal(waitFor("survivors", "survivors")), "secure/reveal", null);
    } catch (GeneralSecurityException e) {
      throw (LeftOut) new LeftOut(e.getMessage()).initCause(e);
    }
  }

  private JSONObject waitFor(String name, String known) throws IOException, JSONException, LeftOut {
    Connection.Response response;
    do { // The server holds each request for seconds.
      response = call("GET", "secure/" + name, null);
    } while (response.status == 202);
    JSONObject message = response.json();
    Protocol.checkRequired(message, "The server", known);
    return message;
  }
}
