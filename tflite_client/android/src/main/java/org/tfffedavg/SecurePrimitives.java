package org.tfffedavg;

import java.math.BigInteger;
import java.nio.IntBuffer;
import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.security.KeyFactory;
import java.security.KeyPair;
import java.security.KeyPairGenerator;
import java.security.PrivateKey;
import java.security.SecureRandom;
import java.security.spec.ECGenParameterSpec;
import java.security.spec.X509EncodedKeySpec;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import javax.crypto.Cipher;
import javax.crypto.KeyAgreement;
import javax.crypto.Mac;
import javax.crypto.spec.GCMParameterSpec;
import javax.crypto.spec.IvParameterSpec;
import javax.crypto.spec.SecretKeySpec;

/** The building blocks of secure aggregation, on what Android 6 provides. */
final class SecurePrimitives {
  static final int SHARE_BYTES = 33;
  static final SecureRandom RANDOM = new SecureRandom();
  private static final BigInteger PRIME = BigInteger.ONE.shiftLeft(256).add(BigInteger.valueOf(297));

  private SecurePrimitives() {}

  static KeyPair newKey() throws GeneralSecurityException {
    KeyPairGenerator generator = KeyPairGenerator.getInstance("EC");
    generator.initialize(new ECGenParameterSpec("secp256r1"), RANDOM);
    return generator.generateKeyPair();
  }

  /** ECDH, then one block of HKDF-SHA256 without a salt. */
  static byte[] agree(PrivateKey own, String other, String purpose) throws GeneralSecurityException {
    KeyAgreement agreement = KeyAgreement.getInstance("ECDH");
    agreement.init(own);
    X509EncodedKeySpec encoded = new X509EncodedKeySpec(Bytes.fromHex(other));
    agreement.doPhase(KeyFactory.getInstance("EC").generatePublic(encoded), true);
    byte[] info = ("tff-fedavg v1 " + purpose + "\1").getBytes(StandardCharsets.UTF_8);
    return hmac(hmac(new byte[32], agreement.generateSecret()), info);
  }

  static byte[] hmac(byte[] key, byte[] content) throws GeneralSecurityException {
    Mac mac = Mac.getInstance("HmacSHA256");
    mac.init(new SecretKeySpec(key, "HmacSHA256"));
    return mac.doFinal(content);
  }

  /** Seals or unseals, according to the {@link Cipher} mode. */
  static byte[] gcm(int mode, byte[] key, int sender, int receiver, byte[] content)
      throws GeneralSecurityException {
    Cipher cipher = Cipher.getInstance("AES/GCM/NoPadding");
    GCMParameterSpec nonce = new GCMParameterSpec(128, Bytes.of(new int[] {sender, receiver, 0}));
    cipher.init(mode, new SecretKeySpec(key, "AES"), nonce);
    return cipher.doFinal(content);
  }

  static void addMask(int[] values, byte[] seed, int sign) throws GeneralSecurityException {
    Cipher cipher = Cipher.getInstance("AES/CTR/NoPadding");
    cipher.init(Cipher.ENCRYPT_MODE, new SecretKeySpec(seed, "AES"), new IvParameterSpec(new byte[16]));
    IntBuffer mask = Bytes.littleEndian(cipher.doFinal(new byte[4 * values.length])).asIntBuffer();
    for (int i = 0; i < values.length; i++) {
      values[i] += sign * mask.get(i);
    }
  }

  /** Shamir's scheme. Holder i gets the polynomial's value at i + 1. */
  static Map<Integer, byte[]> split(BigInteger secret, Set<Integer> holders, int threshold) {
    BigInteger[] coefficients = new BigInteger[threshold];
    for (int i = 0; i < threshold - 1; i++) {
      coefficients[i] = new BigInteger(384, RANDOM).mod(PRIME);
    }
    coefficients[threshold - 1] = secret;
    Map<Integer, byte[]> shares = new HashMap<>();
    for (int holder : holders) {
      BigInteger value = BigInteger.ZERO;
      for (BigInteger coefficient : coefficients) {
        value = value.multiply(BigInteger.valueOf(holder + 1L)).add(coefficient).mod(PRIME);
      }
      byte[] digits = value.toByteArray();
      byte[] share = new byte[SHARE_BYTES];
      System.arraycopy(digits, 0, share, SHARE_BYTES - digits.length, digits.length);
      shares.put(holder, share);
    }
    return shares;
  }
}
