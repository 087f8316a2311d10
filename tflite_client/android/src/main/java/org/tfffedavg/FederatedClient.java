package org.tfffedavg;

import java.io.Closeable;
import java.io.File;
import java.io.IOException;
import java.net.URI;
import javax.net.ssl.SSLSocketFactory;
import org.json.JSONArray;
import org.json.JSONException;
import org.json.JSONObject;

/** A device in a coordinator's rounds. Its methods block, so call them off the main thread. */
public final class FederatedClient implements Closeable {
  /** From {@link #step}: the run has ended. */
  public static final long DONE = -1;

  private static final long WITHOUT_ROWS_MILLIS = 60_000;

  private final Builder settings;
  private final ModelStore store;
  private final Site site;
  private Trainer trainer;
  private String tried;
  private int acceptedReports;
  private boolean hasJoined;

  private FederatedClient(Builder settings) {
    this.settings = settings;
    store = new ModelStore(settings.storage);
    site = new Site(settings);
  }

  public int getAcceptedReports() {
    return acceptedReports;
  }

  /** Takes part until the run ends. Once it has joined, it waits out a server that is away. */
  public void runUntilDone(Cancellation cancellation) throws IOException {
    while (true) {
      long wait = step(cancellation, settings.joinedPatienceMillis);
      if (wait == DONE) {
        return;
      }
      cancellation.sleep(wait);
    }
  }

  /**
   * Checks in once, and trains or evaluates if the server asks for it.
   *
   * @return the milliseconds to wait before the next step, or {@link #DONE}
   * @throws FedAvgException if trying again cannot help; any other IOException may pass
   * @throws java.util.concurrent.CancellationException if cancelled
   */
  public long step(Cancellation cancellation) throws IOException {
    return step(cancellation, settings.patienceMillis);
  }

  private long step(Cancellation cancellation, long joinedPatienceMillis) throws IOException {
    Connection connection =
        new Connection(settings, cancellation, hasJoined ? joinedPatienceMillis : settings.patienceMillis);
    try {
      Connection.Response response = connection.request("POST", "/v1/checkin", hello().put("wants_model", true));
      if (response.status != 200) {
        throw new FedAvgException("The server refused the check-in: " + response.reason() + ".");
      }
      JSONObject answer = response.json();
      hasJoined = true;
      connection.patienceMillis = joinedPatienceMillis;
      switch (answer.getString("status")) {
        case "done":
          finish(answer.getJSONObject("final"), cancellation);
          return DONE;
        case "survey":
          throw new FedAvgException("The server asks for categories as text. It needs an upgrade.");
        case "describe":
          return describe(connection, answer);
        case "summarise":
        case "train":
        case "evaluate":
          return takePart(connection, answer, cancellation);
        default:
          Protocol.checkRequired(answer, "The server", "status retry_after");
          JSONArray window = answer.getJSONArray("retry_after");
          double from = window.getDouble(0);
          return waiting((long) Math.ceil(1000 * (from + Math.random() * (window.getDouble(1) - from))));
      }
    } catch (UnfitException e) {
      return decline(connection, e);
    } catch (Connection.Busy e) {
      return waiting((long) (e.millis * (1 + Math.random() / 10)));
    } catch (JSONException | IllegalArgumentException e) {
      throw new FedAvgException("The server does not follow protocol version 1: " + e.getMessage(), e);
    }
  }

  private JSONObject hello() throws JSONException {
    JSONArray capabilities = new JSONArray(Protocol.CAPABILITIES);
    if (settings.examples instanceof RawExamples) {
      // A server that asks for the older survey would otherwise let this client wait for ever.
      capabilities.put("summed_survey").put("survey");
    }
    return new JSONObject().put("client_id", settings.clientId).put("capabilities", capabilities);
  }

  private long waiting(long millis) {
    settings.listener.onWaiting(millis);
    return millis;
  }

  /** Fetches the server's present model into the {@link ModelStore}, without training. */
  public void downloadNewestModel(Cancellation cancellation) throws IOException {
    Connection connection = new Connection(settings, cancellation, settings.patienceMillis);
    try {
      Bundle bundle = store.fetch(connection, connection.get("/v1/model").json().getString("bundle"));
      store.saveShared(bundle, Bytes.toFloats(connection.get("/v1/model/weights").body));
      settings.listener.onNewModel();
    } catch (JSONException e) {
      throw new FedAvgException("The server did not name its bundle.", e);
    }
  }

  private void finish(JSONObject terms, Cancellation cancellation) throws IOException, JSONException {
    Connection connection = new Connection(settings, cancellation, 0);
    float[] weights = null;
    try {
      open(connection, terms.getString("bundle"));
      weights = Bytes.toFloats(connection.get("/v1/model/weights").body);
      connection.request("POST", "/v1/checkin", hello()); // It only lets the server go sooner.
    } catch (IOException e) {
      if (weights == null) {
        Log.warn("The final model could not be fetched, so the one before stays: " + e.getMessage());
      }
    }
    if (weights != null) {
      new Rounds(settings, site, trainer, cancellation).finish(terms, weights);
    }
    settings.listener.onDone();
  }

  /** Tells the server why, so that it need not wait. Too few rows may yet become enough. */
  private long decline(Connection connection, UnfitException fault) throws IOException {
    connection.patienceMillis = settings.patienceMillis; // Last words are not worth a long wait.
    try {
      JSONObject message = new JSONObject().put("client_id", settings.clientId).put("reason", fault.reason);
      connection.request("PUT", "/v1/decline", message.putOpt("column", fault.column));
    } catch (IOException | JSONException e) {
      fault.addSuppressed(e);
    }
    if (!fault.reason.equals("few_rows")) {
      throw fault;
    }
    settings.listener.onLeftOut(0, fault.getMessage());
    return waiting(WITHOUT_ROWS_MILLIS);
  }

  private long describe(Connection connection, JSONObject request) throws IOException, JSONException {
    Protocol.checkAssignment(request);
    JSONObject form = site.respondent(request, !request.getJSONObject("protection").isNull("hidden")).form();
    JSONObject message = new JSONObject().put("client_id", settings.clientId).put("form", form);
    Connection.Response response = connection.request("PUT", "/v1/survey", message);
    if (response.status != 200 && response.status != 410) {
      String detail = response.isFromCoordinator() ? Json.text(response.json(), "detail") : null;
      throw new FedAvgException("The server refused this table: " + (detail == null ? response.reason() : detail));
    }
    return 0;
  }

  private void summarise(JSONObject task, Assignment assignment) throws IOException, JSONException, Assignment.LeftOut {
    Survey survey = site.respondent(task, !task.isNull("secure"));
    assignment.admit(survey.table.size(), site.policy.needsHiding(survey.table.size(), true));
    JSONObject question = task.getJSONObject("question");
    double[] answer = survey.answer(question, task.optBoolean("admitted"));
    assignment.reportSums(answer, "survey/" + question.getString("stage"), survey.readable);
  }

  private void open(Connection connection, String name) throws IOException {
    if (trainer == null || !trainer.getBundle().folder.getName().equals(name)) {
      close();
      trainer = new Trainer(store.fetch(connection, name), settings.runners);
    }
  }

  private long takePart(Connection connection, JSONObject task, Cancellation cancellation)
      throws IOException, JSONException {
    if (task.getString("token").equals(tried)) {
      return 1000;
    }
    Assignment assignment = new Assignment(connection, task);
    int round = task.getInt("round");
    boolean trains = task.getString("status").equals("train");
    try {
      Protocol.checkAssignment(task);
      if (task.getString("status").equals("summarise")) {
        summarise(task, assignment);
        return 0;
      }
      site.policy.checkProtection(!task.isNull("secure"), task.optJSONObject("protection"));
      settings.listener.onRoundStarted(round, trains);
      open(connection, task.getString("bundle"));
      double loss = new Rounds(settings, site, trainer, cancellation).takePart(task, assignment);
      acceptedReports += trains ? 1 : 0;
      settings.listener.onReported(round, trains, loss);
    } catch (Assignment.LeftOut | ExampleStore.DeletedException e) {
      if (e instanceof ExampleStore.DeletedException) {
        assignment.withdraw("client_error");
      }
      tried = task.getString("token");
      settings.listener.onLeftOut(round, e.getMessage());
    } catch (FedAvgException | OutOfMemoryError | LinkageError e) {
      connection.patienceMillis = settings.patienceMillis;
      assignment.withdraw(e instanceof UnfitException ? "unfit" : "client_error");
      throw e;
    }
    return 0;
  }

  @Override
  public void close() throws IOException {
    if (trainer != null) {
      trainer.close();
      trainer = null;
    }
  }

  public static final class Builder {
    final String server;
    final String clientId;
    final Examples examples;
    final File storage;
    final ModelRunner.Factory runners;
    String token;
    SSLSocketFactory tls;
    Pin pin;
    long patienceMillis = 60_000;
    long joinedPatienceMillis = 7 * 24 * 3_600_000L;
    boolean requireSecureAggregation;
    Policy policy = new Policy.Builder().build();
    boolean allowInsecure;
    ProgressListener listener = new ProgressListener() {};

    /**
     * @param clientId this installation's name, the same in every round
     * @param storage a private folder that is not backed up, for a {@link ModelStore}
     */
    public Builder(
        String server, String clientId, Examples examples, File storage, ModelRunner.Factory runners) {
      this.server = server.replaceAll("/+$", "");
      this.clientId = clientId;
      this.examples = examples;
      this.storage = storage;
      this.runners = runners;
    }

    public Builder enrolmentToken(String token) {
      this.token = token;
      return this;
    }

    public Builder listener(ProgressListener listener) {
      this.listener = listener;
      return this;
    }

    /** For a private certificate authority. The default trusts what the system does. */
    public Builder sslSocketFactory(SSLSocketFactory factory) {
      tls = factory;
      return this;
    }

    /** Trusts only the certificate with this SHA-256 hash, as {@code serve} prints it. */
    public Builder pin(String hash) {
      pin = new Pin(hash);
      return this;
    }

    /**
     * How long to keep retrying a server that does not answer. The default is a minute, and in
     * {@link FederatedClient#runUntilDone} a week once the device has joined.
     */
    public Builder patienceMillis(long millis) {
      patienceMillis = joinedPatienceMillis = millis;
      return this;
    }

    /** What may leave this device. */
    public Builder policy(Policy policy) {
      this.policy = policy;
      return this;
    }

    /** Never sends an update that the server could read. */
    public Builder requireSecureAggregation() {
      requireSecureAggregation = true;
      return this;
    }

    /**
     * Allows plain http to another machine, such as an emulator's host. From Android 9, the app's
     * manifest must allow it too, with {@code android:usesCleartextTraffic}.
     */
    public Builder allowInsecure() {
      allowInsecure = true;
      return this;
    }

    public FederatedClient build() {
      URI uri = URI.create(server);
      boolean isLocal = Connection.isLoopback(String.valueOf(uri.getHost()));
      boolean plainAllowed = "http".equals(uri.getScheme()) && (isLocal || allowInsecure) && pin == null;
      if (!"https".equals(uri.getScheme()) && !plainAllowed) {
        throw new IllegalArgumentException("The server's URL must be https, or see allowInsecure.");
      }
      return new FederatedClient(this);
    }
  }
}
