package org.tfffedavg;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;

import java.security.GeneralSecurityException;
import org.json.JSONObject;
import org.junit.Test;

public class SecureClientTest {
  private static JSONObject roster(int index, int threshold, String peer, JSONObject keys) throws Exception {
    JSONObject peers = new JSONObject().put(peer, keys);
    return new JSONObject().put("index", index).put("threshold", threshold).put("peers", peers);
  }

  @Test
  public void revealsOneShareOfEachPeerAndOnlyOnce() throws Exception {
    SecureClient first = new SecureClient();
    SecureClient second = new SecureClient();
    JSONObject firstKeys = first.keys();
    first.shares(roster(0, 2, "1", second.keys()));
    String sealed = second.shares(roster(1, 2, "0", firstKeys)).getString("0");
    first.masked(new JSONObject().put("1", sealed), new int[4]);
    JSONObject request = new JSONObject("{\"survivors\": [0, 1]}");
    assertEquals(2 * 33, first.reveal(request).getString("1").length());
    assertThrows(GeneralSecurityException.class, () -> first.reveal(request));
    assertThrows(GeneralSecurityException.class, () -> second.masked(new JSONObject(), new int[4]));
  }

  @Test
  public void refusesARosterThatWouldGiveASecretAway() throws Exception {
    JSONObject keys = new SecureClient().keys();
    for (JSONObject roster : new JSONObject[] {roster(0, 1, "1", keys), roster(0, 2, "-1", keys)}) {
      SecureClient client = new SecureClient();
      client.keys();
      assertThrows(GeneralSecurityException.class, () -> client.shares(roster));
    }
  }
}
