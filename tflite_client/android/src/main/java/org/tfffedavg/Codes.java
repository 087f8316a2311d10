package org.tfffedavg;

import java.nio.charset.StandardCharsets;

/** Short codes that stand for categories, as codes.py defines them. */
final class Codes {
  static final String DIGITS = "0123456789abcdefghijklmnopqrstuv";
  static final int SHORTEST = 2;
  static final int LONGEST = 6;

  private Codes() {}

  /** A value has each code that this begins with. */
  static String of(String key) {
    String hash = Bytes.sha256(("tff-fedavg category\0" + key).getBytes(StandardCharsets.UTF_8));
    long bits = Long.parseLong(hash.substring(0, 8), 16) >> 2;
    return Long.toString(bits | 1L << 5 * LONGEST, DIGITS.length()).substring(1);
  }
}
