package org.tfffedavg.android;

import android.app.job.JobInfo;
import android.os.PersistableBundle;

/** When a {@link TrainingJobService} may train. It always needs a network. */
public final class JobConditions {
  /** Idle, charging, and on an unmetered network. */
  public static final JobConditions DEFAULT = new JobConditions(true, true, true);

  private static final String KEY = "tff-fedavg.waived.v1";

  private final boolean idle;
  private final boolean charging;
  private final boolean unmetered;

  private JobConditions(boolean idle, boolean charging, boolean unmetered) {
    this.idle = idle;
    this.charging = charging;
    this.unmetered = unmetered;
  }

  public JobConditions requireIdle(boolean required) {
    return new JobConditions(required, charging, unmetered);
  }

  public JobConditions requireCharging(boolean required) {
    return new JobConditions(idle, required, unmetered);
  }

  public JobConditions requireUnmetered(boolean required) {
    return new JobConditions(idle, charging, required);
  }

  /** A bit for each condition that is not required. */
  int waived() {
    return (idle ? 0 : 1) | (charging ? 0 : 2) | (unmetered ? 0 : 4);
  }

  static JobConditions of(PersistableBundle extras) {
    int waived = extras == null ? 0 : extras.getInt(KEY);
    return new JobConditions((waived & 1) == 0, (waived & 2) == 0, (waived & 4) == 0);
  }

  /** The job carries them, so that it can hand them on to the next. */
  JobInfo.Builder applyTo(JobInfo.Builder job) {
    PersistableBundle extras = new PersistableBundle();
    extras.putInt(KEY, waived());
    return job.setRequiresDeviceIdle(idle)
        .setRequiresCharging(charging)
        .setRequiredNetworkType(unmetered ? JobInfo.NETWORK_TYPE_UNMETERED : JobInfo.NETWORK_TYPE_ANY)
        .setExtras(extras);
  }
}
