package org.tfffedavg;

import java.io.IOException;

/** A fault that trying again will not mend: bad data, a damaged bundle, or a refused token. */
public class FedAvgException extends IOException {
  private static final long serialVersionUID = 1;

  public FedAvgException(String message) {
    super(message);
  }

  public FedAvgException(String message, Throwable cause) {
    super(message, cause);
  }
}
