package org.tfffedavg;

import java.io.File;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.util.Locale;

/** A device's own key, which it makes itself and enrols at its first check-in. */
final class DeviceKey {
  /** Tells a retried report from a second copy of the device. */
  static final String PROCESS = random(8);

  private DeviceKey() {}

  private static String random(int count) {
    byte[] bytes = new byte[count];
    SecurePrimitives.RANDOM.nextBytes(bytes);
    return Bytes.hex(bytes);
  }

  /** Random text that is made when first asked for, and stays with the folder. */
  static synchronized String stored(File storage, String name, int bytes) throws IOException {
    File file = new File(storage, "identity/" + name);
    if (file.length() == 0) {
      Bytes.writeAtomically(file, random(bytes).getBytes(StandardCharsets.UTF_8));
    }
    return new String(Bytes.read(file), StandardCharsets.UTF_8);
  }

  /** It differs from host to host, so that no server can pose as the device to another. */
  static String of(File storage, String host, String clientId) throws IOException {
    try {
      byte[] secret = stored(storage, "secret", 32).getBytes(StandardCharsets.UTF_8);
      String subject = host.toLowerCase(Locale.ROOT) + '\0' + clientId;
      return Bytes.hex(SecurePrimitives.hmac(secret, subject.getBytes(StandardCharsets.UTF_8)));
    } catch (GeneralSecurityException e) {
      throw new AssertionError(e);
    }
  }
}
