package org.tfffedavg;

import java.util.concurrent.CancellationException;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;

/** Stops training between two batches, and any wait at once. Any thread may cancel. */
public final class Cancellation {
  private final CountDownLatch cancelled = new CountDownLatch(1);

  public void cancel() {
    cancelled.countDown();
  }

  public boolean isCancelled() {
    return cancelled.getCount() == 0;
  }

  void check() {
    if (isCancelled()) {
      throw new CancellationException();
    }
  }

  /** Waits, or throws {@link CancellationException} as soon as it is cancelled. */
  public void sleep(long millis) {
    try {
      cancelled.await(millis, TimeUnit.MILLISECONDS);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      cancel();
    }
    check();
  }
}
