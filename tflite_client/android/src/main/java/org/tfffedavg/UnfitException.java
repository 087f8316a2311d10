package org.tfffedavg;

/** The device's data does not fit the run. The server may hear the reason and the column. */
class UnfitException extends FedAvgException {
  private static final long serialVersionUID = 1;

  final String reason;
  /** One that the server has named, or null. */
  final String column;

  UnfitException(String message, String reason, String column) {
    super(message);
    this.reason = reason;
    this.column = column;
  }
}
