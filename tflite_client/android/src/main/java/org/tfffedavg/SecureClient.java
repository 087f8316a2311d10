package org.tfffedavg;

import static org.tfffedavg.SecurePrimitives.SHARE_BYTES;

import java.math.BigInteger;
import java.security.GeneralSecurityException;
import java.security.KeyPair;
import java.security.interfaces.ECPrivateKey;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Iterator;
import java.util.Map;
import java.util.Set;
import javax.crypto.Cipher;
import org.json.JSONArray;
import org.json.JSONException;
import org.json.JSONObject;

/** A client's side of one round of secure aggregation. Call each method once, in order. */
final class SecureClient {
  private final KeyPair channelKey = SecurePrimitives.newKey();
  private final KeyPair maskKey = SecurePrimitives.newKey();
  private final byte[] seed = new byte[32];
  private final Map<Integer, JSONObject> peers = new HashMap<>();
  /** For each client: our share of its mask key, then our share of its seed. */
  private final Map<Integer, byte[]> held = new HashMap<>();

  int leastSurvivors = 2;

  private int stage;
  private int index;
  private int threshold;

  SecureClient() throws GeneralSecurityException {
    SecurePrimitives.RANDOM.nextBytes(seed);
  }

  private static void require(boolean safe, String problem) throws GeneralSecurityException {
    if (!safe) {
      throw new GeneralSecurityException(problem);
    }
  }

  private void enter(int next) throws GeneralSecurityException {
    require(stage == next - 1, "each stage runs once, in order");
    stage = next;
  }

  private byte[] channel(int peer) throws GeneralSecurityException, JSONException {
    String theirs = peers.get(peer).getString("channel_key");
    return SecurePrimitives.agree(channelKey.getPrivate(), theirs, "shares");
  }

  JSONObject keys() throws GeneralSecurityException, JSONException {
    enter(1);
    return new JSONObject()
        .put("channel_key", Bytes.hex(channelKey.getPublic().getEncoded()))
        .put("mask_key", Bytes.hex(maskKey.getPublic().getEncoded()));
  }

  JSONObject shares(JSONObject roster) throws GeneralSecurityException, JSONException {
    enter(2);
    index = roster.getInt("index");
    threshold = roster.getInt("threshold");
    JSONObject named = roster.getJSONObject("peers");
    for (Iterator<String> names = named.keys(); names.hasNext(); ) {
      String name = names.next();
      peers.put(Integer.parseInt(name), named.getJSONObject(name));
    }
    Set<Integer> holders = new HashSet<>(peers.keySet());
    // A holder of -1 would get the polynomial at 0, which is the secret.
    require(holders.add(index) && Collections.min(holders) >= 0, "the roster has bad indices");
    require(threshold >= 2 && threshold <= holders.size(), "the roster has a bad threshold");
    BigInteger keySecret = ((ECPrivateKey) maskKey.getPrivate()).getS();
    Map<Integer, byte[]> ofKey = SecurePrimitives.split(keySecret, holders, threshold);
    Map<Integer, byte[]> ofSeed = SecurePrimitives.split(new BigInteger(1, seed), holders, threshold);
    JSONObject message = new JSONObject();
    for (int holder : holders) {
      byte[] both = Bytes.joined(ofKey.get(holder), ofSeed.get(holder));
      if (holder == index) {
        held.put(index, both);
      } else {
        byte[] sealed = SecurePrimitives.gcm(Cipher.ENCRYPT_MODE, channel(holder), index, holder, both);
        message.put(String.valueOf(holder), Bytes.hex(sealed));
      }
    }
    return message;
  }

  byte[] masked(JSONObject inbox, int[] values) throws GeneralSecurityException, JSONException {
    enter(3);
    SecurePrimitives.addMask(values, seed, 1);
    for (Iterator<String> names = inbox.keys(); names.hasNext(); ) {
      String name = names.next();
      int peer = Integer.parseInt(name);
      require(peers.containsKey(peer) && !held.containsKey(peer), "shares came from a stranger");
      byte[] sealed = Bytes.fromHex(inbox.getString(name));
      require(sealed.length == 2 * SHARE_BYTES + 16, "a peer's shares have the wrong size");
      held.put(peer, SecurePrimitives.gcm(Cipher.DECRYPT_MODE, channel(peer), peer, index, sealed));
      String theirs = peers.get(peer).getString("mask_key");
      byte[] shared = SecurePrimitives.agree(maskKey.getPrivate(), theirs, "mask");
      SecurePrimitives.addMask(values, shared, index < peer ? 1 : -1);
    }
    require(held.size() >= threshold, "too few peers are left to hide this update");
    return Bytes.of(values);
  }

  /** A share of each survivor's seed and of each other peer's key, so never both. */
  JSONObject reveal(JSONObject request) throws GeneralSecurityException, JSONException {
    enter(4);
    Set<Integer> survivors = new HashSet<>();
    JSONArray named = request.getJSONArray("survivors");
    for (int i = 0; i < named.length(); i++) {
      survivors.add(named.getInt(i));
    }
    survivors.retainAll(held.keySet());
    require(survivors.contains(index) && survivors.size() >= Math.max(threshold, leastSurvivors), "too few survivors");
    JSONObject message = new JSONObject();
    for (Map.Entry<Integer, byte[]> owner : held.entrySet()) {
      int start = survivors.contains(owner.getKey()) ? SHARE_BYTES : 0;
      byte[] share = Arrays.copyOfRange(owner.getValue(), start, start + SHARE_BYTES);
      message.put(String.valueOf(owner.getKey()), Bytes.hex(share));
    }
    return message;
  }
}
