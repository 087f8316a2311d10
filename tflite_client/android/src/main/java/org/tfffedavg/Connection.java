package org.tfffedavg;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.HttpURLConnection;
import java.net.URL;
import java.nio.charset.StandardCharsets;
import java.security.cert.CertificateException;
import java.util.Collections;
import java.util.Map;
import javax.net.ssl.HttpsURLConnection;
import javax.net.ssl.SSLPeerUnverifiedException;
import org.json.JSONException;
import org.json.JSONObject;

/** HTTP to a coordinator: time-outs, certificate checks, and retries with back-off and jitter. */
final class Connection {
  private static final int TIMEOUT_MILLIS = 30_000;
  private static final long ANSWER_LIMIT = 1 << 29;

  static final class Response {
    final int status;
    final byte[] body;

    Response(int status, byte[] body) {
      this.status = status;
      this.body = body;
    }

    JSONObject json() throws JSONException {
      return new JSONObject(new String(body, StandardCharsets.UTF_8));
    }
  }

  private final FederatedClient.Builder settings;
  private final Cancellation cancellation;
  private final long patienceMillis;

  Connection(FederatedClient.Builder settings, Cancellation cancellation, long patienceMillis) {
    this.settings = settings;
    this.cancellation = cancellation;
    this.patienceMillis = patienceMillis;
  }

  Response get(String path) throws IOException {
    Response response = request("GET", path, null, Collections.<String, String>emptyMap());
    if (response.status != 200) {
      throw new IOException("The server answered HTTP " + response.status + " for " + path + ".");
    }
    return response;
  }

  /** The body is a JSONObject, bytes or null. Every request of the protocol is safe to repeat. */
  Response request(String method, String path, Object body, Map<String, String> headers)
      throws IOException {
    long started = System.nanoTime();
    for (long delay = 250; ; delay = Math.min(2 * delay, 8000)) {
      cancellation.check();
      IOException problem;
      try {
        Response response = once(method, path, body, headers);
        if (response.status < 500 && response.status != 408 && response.status != 429) {
          return response;
        }
        problem = new IOException("The server answered HTTP " + response.status + ".");
      } catch (FedAvgException e) {
        throw e;
      } catch (IOException e) {
        if (e instanceof SSLPeerUnverifiedException || e.getCause() instanceof CertificateException) {
          throw new FedAvgException("The server's certificate is not trusted.", e);
        }
        problem = e;
      }
      if ((System.nanoTime() - started) / 1_000_000 >= patienceMillis) {
        throw problem;
      }
      cancellation.sleep((long) (delay * (1 + Math.random()) / 2));
    }
  }

  private Response once(String method, String path, Object body, Map<String, String> headers)
      throws IOException {
    HttpURLConnection http = (HttpURLConnection) new URL(settings.server + path).openConnection();
    try {
      if (settings.tls != null && http instanceof HttpsURLConnection) {
        ((HttpsURLConnection) http).setSSLSocketFactory(settings.tls);
      }
      http.setConnectTimeout(TIMEOUT_MILLIS);
      http.setReadTimeout(TIMEOUT_MILLIS);
      http.setInstanceFollowRedirects(false); // A redirect must not carry the token elsewhere.
      http.setRequestMethod(method);
      if (settings.token != null) {
        http.setRequestProperty("Authorization", "Bearer " + settings.token);
      }
      for (Map.Entry<String, String> header : headers.entrySet()) {
        http.setRequestProperty(header.getKey(), header.getValue());
      }
      if (body != null) {
        send(http, body);
      }
      int status = http.getResponseCode();
      if (status == 401) {
        throw new FedAvgException("The server refused the enrolment token.");
      }
      InputStream stream = status < 400 ? http.getInputStream() : http.getErrorStream();
      byte[] answer = stream == null ? new byte[0] : Bytes.read(stream, ANSWER_LIMIT);
      if (answer.length < http.getContentLength()) {
        throw new IOException("The server's answer was cut off.");
      }
      return new Response(status, answer);
    } finally {
      http.disconnect();
    }
  }

  private static void send(HttpURLConnection http, Object body) throws IOException {
    boolean isJson = body instanceof JSONObject;
    byte[] content = isJson ? body.toString().getBytes(StandardCharsets.UTF_8) : (byte[]) body;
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
