/** Bad input or a failing resource. The message names the cause. */
export class FedAvgError extends Error {
  override name = "FedAvgError";
}

/** A site's data does not fit the run. The server may hear the reason and the column. */
export class UnfitError extends FedAvgError {
  constructor(
    message: string,
    readonly reason = "cells",
    readonly column = "",
  ) {
    super(message);
  }
}

/** The round goes on without this client, which checks in again. */
export class LeftOutError extends Error {}

/** The function's result, or undefined if it finds its input bad. */
export function unlessBad<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (error instanceof FedAvgError) return undefined;
    throw error;
  }
}
