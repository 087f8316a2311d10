package org.tfffedavg;

import java.util.logging.Logger;

/** Android sends these to logcat. */
final class Log {
  private static final Logger LOGGER = Logger.getLogger("tff-fedavg");

  private Log() {}

  static void info(String message) {
    LOGGER.info(message);
  }

  static void warn(String message) {
    LOGGER.warning(message);
  }
}
