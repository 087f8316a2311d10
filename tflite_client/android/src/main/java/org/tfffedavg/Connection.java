package org.tfffedavg;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.HttpURLConnection;
import java.net.URL;
import java.nio.charset.StandardCharsets;
import java.security.cert.CertificateException;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import javax.net.ssl.HttpsURLConnection;
import javax.net.ssl.SSLPeerUnverifiedException;
import org.json.JSONException;
import org.json.JSONObject;

/** HTTP to a coordinator: time-outs, certificate checks, redirects, and retries with back-off and jitter. */
final class Connection {
  private static final int TIMEOUT_MILLIS = 30_000;
  private static final long ANSWER_LIMIT = 1 << 29;
  private static final long LONGEST_RETRY_AFTER_MILLIS = 3_600_000;
  private static final int MOST_REDIRECTS = 5;

  static final class Response {
    final int status;
    final byte[] body;
    String location;
    long retryAfterMillis;
    /** Where the body is a range of a file. */
    long wholeSize;

    Response(int status, byte[] body) {
      this.status = status;
      this.body = body;
    }

    JSONObject json() throws JSONException {
      return new JSONObject(new String(body, StandardCharsets.UTF_8));
    }

    /** Otherwise it is a proxy's page, or another program's. */
    boolean isFromCoordinator() {
      return body.length > 0 && body[0] == '{';
    }

    /** Why the request was refused. */
    String reason() throws JSONException {
      if (!isFromCoordinator()) {
        return "HTTP " + status + ", and not from a tff-fedavg coordinator";
      }
      String reason = json().optString("reason", "HTTP " + status);
      List<String> missing = Json.texts(json(), "missing");
      if (reason.equals("id_in_use")) {
        return reason + "; another device has this id, or this one has lost its storage";
      }
      return missing.isEmpty() ? reason : reason + "; this client lacks " + missing;
    }
  }

  /** The server asks for a longer wait than the client's patience. */
  static final class Busy extends IOException {
    private static final long serialVersionUID = 1;
    final long millis;

    Busy(long millis) {
      super("The server asks for a wait of " + millis / 1000 + " s.");
      this.millis = millis;
    }
  }

  private final FederatedClient.Builder settings;
  private final Cancellation cancellation;
  long patienceMillis;
  private final URL server;
  private final String deviceKey;

  Connection(FederatedClient.Builder settings, Cancellation cancellation, long patienceMillis)
      throws IOException {
    this.settings = settings;
    this.cancellation = cancellation;
    this.patienceMillis = patienceMillis;
    server = new URL(settings.server);
    deviceKey = DeviceKey.of(settings.storage, server.getHost(), settings.clientId);
  }

  static boolean isLoopback(String host) {
    return host.matches("localhost|127(\\.[0-9]+){3}|\\[::1\\]");
  }

  Response request(String method, String path, Object body) throws IOException {
    if (!method.equals("GET")) {
      audit(path.replace("/v1/", ""), body, body instanceof JSONObject ? body : null);
    }
    return request(method, path, body, Collections.<String, String>emptyMap());
  }

  void audit(String kind, Object body, Object readable) throws IOException {
    AuditLog.add(settings, kind, content(body).length, readable);
  }

  Response get(String path) throws IOException {
    Response response = request("GET", path, null);
    if (response.status != 200) {
      throw new IOException("The server answered HTTP " + response.status + " for " + path + ".");
    }
    return response;
  }

  /**
   * The body is a JSONObject, bytes or null, which the caller has audited. Every request of the
   * protocol is safe to repeat.
   */
  Response request(String method, String path, Object body, Map<String, String> headers)
      throws IOException {
    long started = System.nanoTime();
    for (long delay = 250; ; ) {
      cancellation.check();
      IOException problem;
      long asked = 0;
      try {
        Response response = follow(method, new URL(settings.server + path), body, headers);
        if (response.status < 500 && response.status != 408 && response.status != 429) {
          return unlessHopeless(response, body);
        }
        asked = response.retryAfterMillis;
        problem = asked > 0 ? new Busy(asked) : new IOException("The server answered HTTP " + response.status + ".");
      } catch (FedAvgException e) {
        throw e;
      } catch (IOException e) {
        if (e instanceof SSLPeerUnverifiedException || e.getCause() instanceof CertificateException) {
          throw new FedAvgException("The server's certificate is not trusted.", e);
        }
        if (String.valueOf(e.getMessage()).toLowerCase(Locale.ROOT).startsWith("cleartext")) {
          throw new FedAvgException(
              "Android blocks plain http. Use https, or set android:usesCleartextTraffic in the manifest.", e);
        }
        problem = e;
      }
      long silent = (System.nanoTime() - started) / 1_000_000;
      if (silent + asked >= patienceMillis) {
        throw problem;
      }
      cancellation.sleep(asked + (long) (delay * (1 + Math.random()) / 2));
      delay = Math.min(2 * delay, Math.min(Math.max(silent / 4, 8000), 60_000));
    }
  }

  private static Response unlessHopeless(Response response, Object body) throws FedAvgException {
    if (response.status == 401) {
      throw new FedAvgException("The server refused the enrolment token.");
    }
    if (response.status == 413 && !response.isFromCoordinator()) {
      throw new FedAvgException(
          "A proxy in front of the server refuses an upload of " + content(body).length
              + " bytes (HTTP 413). Its operator must raise its limit: in nginx, client_max_body_size.");
    }
    return response;
  }

  /** The answer after any redirects. The token and the key go to no other host. */
  private Response follow(String method, URL url, Object body, Map<String, String> headers)
      throws IOException {
    boolean isHome = true;
    for (int count = 0; count <= MOST_REDIRECTS; count++) {
      Response response = once(method, url, body, headers, isHome);
      if (response.status == 401 && !isHome) {
        throw new FedAvgException("The server redirects to " + url + ", and the token is sent to no other host.");
      }
      if (response.status / 100 != 3 || response.location == null) {
        return response;
      }
      boolean wasLocal = url.getProtocol().equals("http") && isLoopback(url.getHost());
      url = new URL(url, response.location);
      boolean mayBePlain = settings.allowInsecure || wasLocal && isLoopback(url.getHost());
      if (!url.getProtocol().matches(mayBePlain ? "https?" : "https")) {
        throw new FedAvgException("The server redirects to " + url + ", which is not https.");
      }
      isHome &= url.getHost().equalsIgnoreCase(server.getHost());
      if (response.status == 303) {
        method = "GET";
        body = null;
      }
    }
    throw new FedAvgException("The server redirects more than " + MOST_REDIRECTS + " times.");
  }

  private Response once(String method, URL url, Object body, Map<String, String> headers, boolean isHome)
      throws IOException {
    HttpURLConnection http = (HttpURLConnection) url.openConnection();
    try {
      if (settings.tls != null && http instanceof HttpsURLConnection) {
        ((HttpsURLConnection) http).setSSLSocketFactory(settings.tls);
      }
      if (settings.pin != null && http instanceof HttpsURLConnection) {
        settings.pin.applyTo((HttpsURLConnection) http);
      }
      http.setConnectTimeout(TIMEOUT_MILLIS);
      http.setReadTimeout(TIMEOUT_MILLIS);
      http.setInstanceFollowRedirects(false);
      http.setRequestMethod(method);
      http.setRequestProperty("X-Process", DeviceKey.PROCESS);
      if (isHome) {
        http.setRequestProperty("X-Device-Key", deviceKey);
      }
      if (isHome && settings.token != null) {
        http.setRequestProperty("Authorization", "Bearer " + settings.token);
      }
      for (Map.Entry<String, String> header : headers.entrySet()) {
        http.setRequestProperty(header.getKey(), header.getValue());
      }
      if (body != null) {
        send(http, body);
      }
      int status = http.getResponseCode();
      InputStream stream = status < 400 ? http.getInputStream() : http.getErrorStream();
      Matcher range = Pattern.compile(".*/([0-9]{1,18})").matcher(String.valueOf(http.getHeaderField("Content-Range")));
      boolean isRange = status == 206 && range.matches();
      byte[] answer = stream == null ? new byte[0] : isRange ? untilCut(stream) : Bytes.read(stream, ANSWER_LIMIT);
      if (answer.length < (isRange ? 1 : http.getContentLength()) && status != 401) {
        throw new IOException("The server's answer was cut off.");
      }
      Response response = new Response(status, answer);
      response.wholeSize = isRange ? Long.parseLong(range.group(1)) : 0;
      response.location = http.getHeaderField("Location");
      response.retryAfterMillis = retryAfterMillis(http);
      return response;
    } finally {
      http.disconnect();
    }
  }

  /** What came of a range is worth keeping though it was cut. */
  private static byte[] untilCut(InputStream stream) {
    ByteArrayOutputStream content = new ByteArrayOutputStream();
    try (InputStream input = stream) {
      Bytes.copy(input, content, ANSWER_LIMIT);
    } catch (IOException cut) {
      Log.warn("A download was cut, and goes on: " + cut.getMessage());
    }
    return content.toByteArray();
  }

  /** From a number of seconds, or a date. */
  private static long retryAfterMillis(HttpURLConnection http) {
    long now = System.currentTimeMillis();
    int seconds = http.getHeaderFieldInt("Retry-After", -1);
    long millis = seconds >= 0 ? 1000L * seconds : http.getHeaderFieldDate("Retry-After", now) - now;
    return Math.max(0, Math.min(millis, LONGEST_RETRY_AFTER_MILLIS));
  }

  private static byte[] content(Object body) {
    if (body instanceof byte[]) {
      return (byte[]) body;
    }
    return body == null ? new byte[0] : body.toString().getBytes(StandardCharsets.UTF_8);
  }

  private static void send(HttpURLConnection http, Object body) throws IOException {
    boolean isJson = body instanceof JSONObject;
    byte[] content = content(body);
    http.setRequestProperty("Content-Type", isJson ? "application/json" : "application/octet-stream");
    http.setDoOutput(true);
    if (!isJson) {
      http.setFixedLengthStreamingMode(content.length);
    }
    try (OutputStream output = http.getOutputStream()) {
      output.write(content);
    }
  }
}
