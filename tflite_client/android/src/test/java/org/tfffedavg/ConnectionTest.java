package org.tfffedavg;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNotEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Iterator;
import javax.net.ssl.SSLSocketFactory;
import org.junit.After;
import org.junit.Before;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;

public class ConnectionTest {
  @Rule public final TemporaryFolder folder = new TemporaryFolder();
  private HttpServer server;

  @Before
  public void setUp() throws Exception {
    server = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
    server.start();
    answer("/echo", 200, "X-None", "");
  }

  @After
  public void tearDown() {
    server.stop(0);
  }

  /** Its body is the request's, then the secrets that came with it. */
  private void answer(String path, int status, String header, String value) {
    server.createContext(
        path,
        exchange -> {
          String text =
              new String(Bytes.read(exchange.getRequestBody(), 999), StandardCharsets.UTF_8)
                  + " " + exchange.getRequestHeaders().getFirst("Authorization")
                  + " " + exchange.getRequestHeaders().getFirst("X-Device-Key");
          exchange.getResponseHeaders().add(header, value);
          exchange.sendResponseHeaders(status, text.length());
          exchange.getResponseBody().write(text.getBytes(StandardCharsets.UTF_8));
          exchange.close();
        });
  }

  private FederatedClient.Builder client(String schemeAndHost) {
    String url = schemeAndHost + ":" + server.getAddress().getPort();
    return new FederatedClient.Builder(url, "phone", null, folder.getRoot(), null).enrolmentToken("secret");
  }

  private String put(FederatedClient.Builder client, String path) throws IOException {
    return new String(new Connection(client, new Cancellation(), 0).request("PUT", path, new byte[] {'x'}).body, "UTF-8");
  }

  private void assertRefused(FederatedClient.Builder client, String path, String words) {
    String message = assertThrows(FedAvgException.class, () -> put(client, path)).getMessage();
    assertTrue(message, message.contains(words));
  }

  @Test
  public void onlyAClientThatHasJoinedWaitsOutAnAbsence() throws Exception {
    Iterator<Integer> statuses = Arrays.asList(502, 200, 502, 502, 403).iterator();
    byte[] wait = "{\"status\": \"wait\", \"retry_after\": [0, 0]}".getBytes(StandardCharsets.UTF_8);
    server.createContext(
        "/v1/checkin",
        exchange -> {
          exchange.sendResponseHeaders(statuses.next(), wait.length);
          exchange.getResponseBody().write(wait);
          exchange.close();
        });
    FederatedClient.Builder settings = client("http://127.0.0.1");
    settings.patienceMillis = 0;
    FederatedClient client = settings.build();
    for (String words : new String[] {"answered HTTP 502", "refused the check-in: HTTP 403"}) {
      String message = assertThrows(IOException.class, () -> client.runUntilDone(new Cancellation())).getMessage();
      assertTrue(message, message.contains(words));
    }
  }

  @Test
  public void redirectsAreFollowedAndSecretsStayWithTheirHost() throws Exception {
    answer("/moved", 301, "Location", "/echo");
    answer("/away", 307, "Location", "http://localhost:" + server.getAddress().getPort() + "/echo");
    answer("/loop", 301, "Location", "/loop");
    answer("/ftp", 301, "Location", "ftp://localhost/");
    FederatedClient.Builder client = client("http://127.0.0.1");
    String direct = put(client, "/echo");
    assertTrue(direct, direct.matches("x Bearer secret [0-9a-f]{64}"));
    assertEquals(direct, put(client, "/moved"));
    assertEquals("x null null", put(client, "/away"));
    assertNotEquals(direct, put(client("http://localhost"), "/echo"));
    assertRefused(client, "/loop", "more than 5 times");
    assertRefused(client, "/ftp", "not https");
  }

  @Test
  public void aLongRetryAfterBecomesTheWait() throws Exception {
    answer("/v1/checkin", 503, "Retry-After", "600");
    assertEquals(630_000, client("http://127.0.0.1").build().step(new Cancellation()), 30_000);
  }

  @Test
  public void androidsBanOnPlainHttpIsNamed() {
    SSLSocketFactory banning =
        new SSLSocketFactory() { // Any way to make the connection throw as Android's does.
          @Override
          public Socket createSocket() throws IOException {
            throw new IOException("Cleartext HTTP traffic to 10.0.2.2 not permitted");
          }

          public Socket createSocket(Socket socket, String host, int port, boolean closes) { return null; }

          public Socket createSocket(String host, int port) { return null; }

          public Socket createSocket(String host, int port, java.net.InetAddress own, int ownPort) { return null; }

          public Socket createSocket(java.net.InetAddress host, int port) { return null; }

          public Socket createSocket(java.net.InetAddress host, int port, java.net.InetAddress own, int ownPort) { return null; }

          public String[] getDefaultCipherSuites() { return null; }

          public String[] getSupportedCipherSuites() { return null; }
        };
    assertRefused(client("https://127.0.0.1").sslSocketFactory(banning), "/echo", "usesCleartextTraffic");
  }
}
