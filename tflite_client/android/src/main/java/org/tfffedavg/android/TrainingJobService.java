package org.tfffedavg.android;

import android.app.job.JobInfo;
import android.app.job.JobParameters;
import android.app.job.JobScheduler;
import android.app.job.JobService;
import android.content.ComponentName;
import android.content.Context;
import android.os.Process;
import android.util.Log;
import java.io.IOException;
import java.util.concurrent.CancellationException;
import java.util.concurrent.ExecutionException;
import org.tfffedavg.Cancellation;
import org.tfffedavg.FedAvgException;
import org.tfffedavg.FederatedClient;

/** Trains in the background, while its {@link JobConditions} hold. */
public abstract class TrainingJobService extends JobService {
  /** Scheduling a running job's id would stop it, so each job schedules the other of these two. */
  public static final int FIRST_JOB_ID = 0x0FEDA760;

  public static final int SECOND_JOB_ID = FIRST_JOB_ID ^ 1;
  private static final long LONGEST_WAIT_AWAKE_MILLIS = 10_000;
  private static final long AFTER_NETWORK_FAULT_MILLIS = 15 * 60_000;
  private static final long AFTER_LASTING_FAULT_MILLIS = 24 * 60 * 60_000;

  private Cancellation running;

  /** Called on a background thread, each time the job starts. */
  protected abstract FederatedClient createClient() throws IOException;

  /**
   * Called on a background thread. The job comes back in 15 minutes, or a day if that cannot help.
   * An {@link Error}, such as running out of memory, is the cause of an {@link ExecutionException}.
   */
  protected void onError(Exception error) {
    Log.w("tff-fedavg", "Federated training failed.", error);
  }

  /** Call it whenever the app starts. A job that is already waiting keeps its time. */
  public static void schedule(Context context, Class<? extends TrainingJobService> service) {
    schedule(context, service, JobConditions.DEFAULT);
  }

  /** A job that is waiting for other conditions is replaced. */
  public static void schedule(
      Context context, Class<? extends TrainingJobService> service, JobConditions conditions) {
    for (JobInfo job : scheduler(context).getAllPendingJobs()) {
      boolean isOurs = job.getId() == FIRST_JOB_ID || job.getId() == SECOND_JOB_ID;
      if (isOurs && JobConditions.of(job.getExtras()).waived() == conditions.waived()) {
        return;
      }
    }
    cancel(context);
    scheduleAfter(context, service, conditions, FIRST_JOB_ID, 0);
  }

  /** Stops training until {@link #schedule} is called again. */
  public static void cancel(Context context) {
    scheduler(context).cancel(FIRST_JOB_ID);
    scheduler(context).cancel(SECOND_JOB_ID);
  }

  private static JobScheduler scheduler(Context context) {
    return (JobScheduler) context.getSystemService(Context.JOB_SCHEDULER_SERVICE);
  }

  private static void scheduleAfter(
      Context context, Class<?> service, JobConditions conditions, int id, long millis) {
    JobInfo.Builder job = conditions.applyTo(new JobInfo.Builder(id, new ComponentName(context, service)));
    scheduler(context).schedule(job.setMinimumLatency(millis).setPersisted(true).build());
  }

  @Override
  public final boolean onStartJob(JobParameters job) {
    Cancellation cancellation = new Cancellation();
    running = cancellation;
    new Thread(() -> work(job, cancellation), "tff-fedavg").start();
    return true;
  }

  /** Android calls this when a condition ends. The job runs again once they all hold. */
  @Override
  public final boolean onStopJob(JobParameters job) {
    if (running != null) {
      running.cancel();
    }
    return true;
  }

  private void work(JobParameters job, Cancellation cancellation) {
    Process.setThreadPriority(Process.THREAD_PRIORITY_BACKGROUND);
    long wait;
    try (FederatedClient client = createClient()) {
      while ((wait = client.step(cancellation)) >= 0 && wait <= LONGEST_WAIT_AWAKE_MILLIS) {
        cancellation.sleep(wait);
      }
    } catch (CancellationException e) {
      return;
    } catch (Throwable e) { // Whatever leaves this thread would end the host app.
      onError(e instanceof Exception ? (Exception) e : new ExecutionException(e));
      boolean mayPass = e instanceof IOException && !(e instanceof FedAvgException);
      wait = mayPass ? AFTER_NETWORK_FAULT_MILLIS : AFTER_LASTING_FAULT_MILLIS;
    }
    if (cancellation.isCancelled()) {
      return;
    }
    if (wait != FederatedClient.DONE) {
      scheduleAfter(this, getClass(), JobConditions.of(job.getExtras()), job.getJobId() ^ 1, wait);
    }
    jobFinished(job, false);
  }
}
