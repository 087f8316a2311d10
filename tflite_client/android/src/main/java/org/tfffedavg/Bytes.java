package org.tfffedavg;

import java.io.ByteArrayOutputStream;
import java.io.File;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.DoubleBuffer;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.Arrays;
import java.util.regex.Pattern;

/** What later Android releases have in java.nio.file and java.util.HexFormat. */
final class Bytes {
  private Bytes() {}

  static ByteBuffer littleEndian(byte[] bytes) {
    return ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN);
  }

  static float[] toFloats(byte[] bytes) {
    float[] values = new float[bytes.length / 4];
    littleEndian(bytes).asFloatBuffer().get(values);
    return values;
  }

  static byte[] of(float[] values) {
    byte[] bytes = new byte[4 * values.length];
    littleEndian(bytes).asFloatBuffer().put(values);
    return bytes;
  }

  static byte[] of(double[] values) {
    byte[] bytes = new byte[8 * values.length];
    littleEndian(bytes).asDoubleBuffer().put(values);
    return bytes;
  }

  static byte[] joined(byte[] first, byte[] second) {
    return ByteBuffer.allocate(first.length + second.length).put(first).put(second).array();
  }

  static double[] joined(Iterable<double[]> parts) {
    int size = 0;
    for (double[] part : parts) {
      size += part.length;
    }
    DoubleBuffer whole = DoubleBuffer.allocate(size);
    for (double[] part : parts) {
      whole.put(part);
    }
    return whole.array();
  }

  static byte[] of(int[] values) {
    byte[] bytes = new byte[4 * values.length];
    littleEndian(bytes).asIntBuffer().put(values);
    return bytes;
  }

  /** Writes a value's low bits, least significant first, so many bits after byte {@code start}. */
  static void putBits(byte[] bytes, int start, long place, int value, int count) {
    for (int bit = 0; bit < count; bit++, place++) {
      bytes[start + (int) (place / 8)] |= (byte) ((value >> bit & 1) << place % 8);
    }
  }

  static String hex(byte[] bytes) {
    StringBuilder text = new StringBuilder();
    for (byte value : bytes) {
      text.append(Character.forDigit(value >> 4 & 15, 16));
      text.append(Character.forDigit(value & 15, 16));
    }
    return text.toString();
  }

  static byte[] fromHex(String text) {
    byte[] bytes = new byte[text.length() / 2];
    for (int i = 0; i < bytes.length; i++) {
      bytes[i] = (byte) Integer.parseInt(text.substring(2 * i, 2 * i + 2), 16);
    }
    return bytes;
  }

  /** java.util.Base64 needs Android 8. */
  static byte[] fromBase64(String text) {
    String digits = text.replace("=", "");
    byte[] bytes = new byte[digits.length() * 6 / 8];
    for (int i = 0, bits = 0; i < digits.length(); i++) {
      bits = bits << 6 | "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/".indexOf(digits.charAt(i));
      if (i % 4 > 0) {
        bytes[i * 6 / 8] = (byte) (bits >> 6 - i % 4 * 2);
      }
    }
    return bytes;
  }

  static String sha256(byte[] bytes) {
    try {
      return hex(MessageDigest.getInstance("SHA-256").digest(bytes));
    } catch (NoSuchAlgorithmException e) {
      throw new AssertionError(e);
    }
  }

  static byte[] read(InputStream stream, long limit) throws IOException {
    try (InputStream input = stream) {
      ByteArrayOutputStream content = new ByteArrayOutputStream();
      copy(input, content, limit);
      return content.toByteArray();
    }
  }

  static void copy(InputStream input, OutputStream output, long limit) throws IOException {
    byte[] block = new byte[1 << 16];
    long copied = 0;
    for (int count; (count = input.read(block)) >= 0; ) {
      output.write(block, 0, count);
      if ((copied += count) > limit) {
        throw new FedAvgException("Expected at most " + limit + " bytes, and got more.");
      }
    }
  }

  static byte[] read(File file) throws IOException {
    return read(new FileInputStream(file), Integer.MAX_VALUE);
  }

  /** The numbers of the files that are named by one and an ending, in rising order. */
  static long[] numberedFiles(File folder, String ending) {
    Pattern numbered = Pattern.compile("[0-9]{1,18}" + Pattern.quote(ending));
    String[] names = folder.list((ignored, name) -> numbered.matcher(name).matches());
    long[] numbers = new long[names == null ? 0 : names.length];
    for (int i = 0; i < numbers.length; i++) {
      numbers[i] = Long.parseLong(names[i].substring(0, names[i].length() - ending.length()));
    }
    Arrays.sort(numbers);
    return numbers;
  }

  /** The file is replaced only once the new content is whole and on disk. */
  static void writeAtomically(File file, byte[] content) throws IOException {
    File folder = file.getAbsoluteFile().getParentFile();
    folder.mkdirs();
    File partial = File.createTempFile(".partial-", null, folder);
    try {
      try (FileOutputStream output = new FileOutputStream(partial)) {
        output.write(content);
        output.getFD().sync();
      }
      if (!partial.renameTo(file)) {
        throw new IOException("Cannot write " + file);
      }
    } finally {
      partial.delete();
    }
  }
}
