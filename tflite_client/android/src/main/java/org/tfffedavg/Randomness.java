package org.tfffedavg;

import java.nio.charset.StandardCharsets;
import java.util.Arrays;

/** The simulator's batch order and noise, as docs/bundle.md specifies them. */
final class Randomness {
  private static final int UPLOAD_STEP = Integer.MAX_VALUE - 1;

  private Randomness() {}

  private static long splitMix(long state, long index) {
    long z = state + (index + 1L) * 0x9E3779B97F4A7C15L;
    z = (z ^ z >>> 30) * 0xBF58476D1CE4E5B9L;
    z = (z ^ z >>> 27) * 0x94D049BB133111EBL;
    return z ^ z >>> 31;
  }

  private static long key(long seed, int round, String clientId, long epoch) {
    long name = 0xCBF29CE484222325L;
    for (byte value : clientId.getBytes(StandardCharsets.UTF_8)) {
      name = (name ^ value & 0xFF) * 0x100000001B3L;
    }
    long key = 0;
    for (long part : new long[] {seed, round, name, epoch}) {
      key = splitMix(key ^ part, 0);
    }
    return key;
  }

  static int[] batchOrder(long seed, int round, String clientId, int epoch, int size) {
    long key = key(seed, round, clientId, epoch);
    long[] draws = new long[size];
    for (int i = 0; i < size; i++) {
      draws[i] = splitMix(key, i) ^ Long.MIN_VALUE; // Signed order is then unsigned order.
    }
    long[] sorted = draws.clone();
    Arrays.sort(sorted);
    int[] order = new int[size];
    for (int i = 0; i < size; i++) {
      order[Arrays.binarySearch(sorted, draws[i])] = i;
    }
    return order;
  }

  static double lotOfExample(long seed, String clientId, long example) {
    return (splitMix(key(seed, 0, clientId, 0), example) >>> 11) / 0x1p53;
  }

  /** Of a group or a client. */
  static double lotOf(long seed, String name) {
    return (key(seed, 0, name, 1) >>> 11) / 0x1p53;
  }

  static int noiseKey(long seed, int round, String clientId) {
    return (int) (key(seed, round, clientId, -1) >>> 33);
  }

  private static int mix(int value) {
    value = (value ^ value >>> 16) * 0x85EBCA6B;
    value = (value ^ value >>> 13) * 0xC2B2AE35;
    return value ^ value >>> 16;
  }

  private static int absorb(int state, int value) {
    return mix(state ^ (value + 1) * 0x9E3779B9);
  }

  static int uploadStream(int key, int stream) {
    return absorb(absorb(absorb(mix(key), UPLOAD_STEP), stream), 0);
  }

  /** A value in (0, 1). */
  static float uniform(int stream, int index) {
    return ((absorb(stream, index) >>> 9) + 0.5f) / (1 << 23);
  }
}
