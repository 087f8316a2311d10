package org.tfffedavg.android;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertTrue;
import static org.robolectric.Shadows.shadowOf;

import android.app.job.JobInfo;
import android.app.job.JobParameters;
import android.app.job.JobScheduler;
import android.content.Context;
import android.os.IBinder;
import android.os.PersistableBundle;
import com.sun.net.httpserver.HttpServer;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.junit.After;
import org.junit.Before;
import org.junit.Test;
import org.junit.runner.RunWith;
import org.robolectric.Robolectric;
import org.robolectric.RobolectricTestRunner;
import org.robolectric.annotation.Config;
import org.tfffedavg.FederatedClient;

/** The job on Android 6's own classes, against a server that gives one fixed answer. */
@RunWith(RobolectricTestRunner.class)
@Config(sdk = 23, manifest = Config.NONE)
public class TrainingJobServiceTest {
  public static class Service extends TrainingJobService {
    String url;
    volatile Thread worker;
    volatile Error fault;
    volatile Exception reported;

    @Override
    protected void onError(Exception error) {
      reported = error;
    }

    @Override
    protected FederatedClient createClient() {
      worker = Thread.currentThread();
      if (fault != null) {
        throw fault;
      }
      return new FederatedClient.Builder(url, "phone", null, getFilesDir(), LiteRtRunner::new)
          .patienceMillis(0)
          .build();
    }
  }

  private final Semaphore requests = new Semaphore(0);
  private HttpServer server;
  private Service service;
  private JobParameters job;

  @Before
  public void setUp() throws Exception {
    server = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
    server.start();
    service = Robolectric.buildService(Service.class).create().get();
    service.url = "http://127.0.0.1:" + server.getAddress().getPort();
    job = parameters(null);
  }

  /** Through Android 6's constructor, which apps cannot call. */
  private static JobParameters parameters(PersistableBundle extras) throws Exception {
    return JobParameters.class
        .getConstructor(IBinder.class, int.class, PersistableBundle.class, boolean.class)
        .newInstance(null, TrainingJobService.FIRST_JOB_ID, extras, false);
  }

  @After
  public void tearDown() {
    server.stop(0);
  }

  private void startAgainst(int status, String answer) throws Exception {
    server.createContext(
        "/v1/checkin",
        exchange -> {
          byte[] body = answer.getBytes(StandardCharsets.UTF_8);
          exchange.sendResponseHeaders(status, body.length);
          exchange.getResponseBody().write(body);
          exchange.close();
          requests.release();
        });
    assertTrue(service.onStartJob(job));
    assertTrue(requests.tryAcquire(20, TimeUnit.SECONDS));
  }

  private List<JobInfo> pendingOnceStopped() throws Exception {
    if (service.worker != null) {
      service.worker.join(5000);
      assertFalse(service.worker.isAlive());
    }
    return ((JobScheduler) service.getSystemService(Context.JOB_SCHEDULER_SERVICE)).getAllPendingJobs();
  }

  @Test
  public void waitsForIdleChargingAndUnmetered() throws Exception {
    TrainingJobService.schedule(service, Service.class);
    JobInfo info = pendingOnceStopped().get(0);
    assertTrue(info.isRequireDeviceIdle() && info.isRequireCharging() && info.isPersisted());
    assertEquals(JobInfo.NETWORK_TYPE_UNMETERED, info.getNetworkType());
    TrainingJobService.cancel(service);
    assertTrue(pendingOnceStopped().isEmpty());
  }

  @Test
  public void obeysTheRetryWindowEvenIfTheAppStartsAgain() throws Exception {
    startAgainst(200, "{\"status\": \"wait\", \"retry_after\": [300, 400]}");
    pendingOnceStopped();
    TrainingJobService.schedule(service, Service.class);
    List<JobInfo> pending = pendingOnceStopped();
    assertEquals(1, pending.size());
    assertEquals(350_000, pending.get(0).getMinLatencyMillis(), 50_000);
    assertTrue(pending.get(0).isRequireDeviceIdle());
    assertTrue(shadowOf(service).getIsJobFinished());
  }

  @Test
  public void otherConditionsReplaceTheJobAndPassToTheNext() throws Exception {
    TrainingJobService.schedule(service, Service.class);
    TrainingJobService.schedule(service, Service.class, JobConditions.DEFAULT.requireIdle(false).requireUnmetered(false));
    job = parameters(pendingOnceStopped().get(0).getExtras());
    TrainingJobService.cancel(service);
    startAgainst(200, "{\"status\": \"wait\", \"retry_after\": [300, 400]}");
    JobInfo next = pendingOnceStopped().get(0);
    assertTrue(next.isRequireCharging() && !next.isRequireDeviceIdle());
    assertEquals(JobInfo.NETWORK_TYPE_ANY, next.getNetworkType());
  }

  @Test
  public void stopsWhenAConditionEnds() throws Exception {
    startAgainst(200, "{\"status\": \"wait\", \"retry_after\": [9, 9]}");
    assertTrue(service.onStopJob(job));
    assertTrue(pendingOnceStopped().isEmpty());
    assertEquals(0, requests.availablePermits());
  }

  @Test
  public void endsWithTheRun() throws Exception {
    startAgainst(200, "{\"status\": \"done\", \"final\": {\"bundle\": \"" + String.format("%064d", 0) + "\"}}");
    assertTrue(pendingOnceStopped().isEmpty());
    assertTrue(shadowOf(service).getIsJobFinished());
  }

  @Test
  public void comesBackSoonAfterAnOutage() throws Exception {
    startAgainst(503, "{}");
    assertEquals(15 * 60_000, pendingOnceStopped().get(0).getMinLatencyMillis());
  }

  @Test
  public void runningOutOfMemoryIsReportedAndSparesTheApp() throws Exception {
    service.fault = new OutOfMemoryError();
    assertTrue(service.onStartJob(job));
    for (int i = 0; i < 2000 && service.worker == null; i++) {
      Thread.sleep(10);
    }
    assertEquals(24 * 60 * 60_000, pendingOnceStopped().get(0).getMinLatencyMillis());
    assertEquals(service.fault, service.reported.getCause());
    assertTrue(shadowOf(service).getIsJobFinished());
  }

  @Test
  public void comesBackTomorrowAfterARefusedToken() throws Exception {
    startAgainst(401, "{}");
    assertEquals(24 * 60 * 60_000, pendingOnceStopped().get(0).getMinLatencyMillis());
  }
}
