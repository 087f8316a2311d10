package org.tfffedavg.digits;

import android.app.Activity;
import android.content.SharedPreferences;
import android.os.Bundle;
import android.widget.CheckBox;
import android.widget.ProgressBar;
import android.widget.TextView;
import java.io.IOException;
import java.util.concurrent.CancellationException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.tfffedavg.Cancellation;
import org.tfffedavg.FederatedClient;
import org.tfffedavg.Metrics;
import org.tfffedavg.ProgressListener;
import org.tfffedavg.Trainer;
import org.tfffedavg.android.TrainingJobService;

/** Joins a coordinator. It trains at once while on screen, and else leaves that to the job. */
public final class TrainActivity extends Activity {
  private static final int MOST_LOG_CHARACTERS = 4000;
  /** One for the app, so that a session begins only when the one before has ended. */
  private static final ExecutorService WORKER = Executors.newSingleThreadExecutor();

  private Federation federation;
  private Session session;

  @Override
  protected void onCreate(Bundle state) {
    super.onCreate(state);
    setContentView(R.layout.train);
    federation = new Federation(this);
    SharedPreferences settings = federation.settings;
    text(R.id.url).setText(settings.getString(Federation.URL, ""));
    text(R.id.token).setText(settings.getString(Federation.TOKEN, ""));
    box(R.id.plain_http).setChecked(settings.getBoolean(Federation.PLAIN_HTTP, false));
    box(R.id.background).setChecked(settings.getBoolean(Federation.BACKGROUND, false));
    findViewById(R.id.join)
        .setOnClickListener(
            view -> {
              if (session == null) {
                join();
              } else {
                leave(getString(R.string.stopped));
              }
            });
  }

  @Override
  protected void onStart() {
    super.onStart();
    TrainingJobService.cancel(this);
    if (federation.settings.getBoolean(Federation.JOINED, false)) {
      join();
    }
  }

  @Override
  protected void onStop() {
    boolean goesOn = box(R.id.background).isChecked();
    federation.settings.edit().putBoolean(Federation.BACKGROUND, goesOn).apply();
    if (session != null && goesOn) {
      TrainingJobService.schedule(this, DigitTrainingService.class);
    }
    show(null, getString(R.string.stopped));
    super.onStop();
  }

  private TextView text(int id) {
    return findViewById(id);
  }

  private CheckBox box(int id) {
    return findViewById(id);
  }

  private void join() {
    federation
        .settings
        .edit()
        .putString(Federation.URL, text(R.id.url).getText().toString().trim())
        .putString(Federation.TOKEN, text(R.id.token).getText().toString().trim())
        .putBoolean(Federation.PLAIN_HTTP, box(R.id.plain_http).isChecked())
        .putBoolean(Federation.JOINED, true)
        .apply();
    show(new Session(), getString(R.string.connecting));
    WORKER.execute(session);
  }

  private void leave(String reason) {
    federation.settings.edit().putBoolean(Federation.JOINED, false).apply();
    show(null, reason);
  }

  private void show(Session next, String status) {
    if (session != null) {
      session.cancellation.cancel();
    }
    session = next;
    text(R.id.status).setText(status);
    text(R.id.join).setText(next == null ? R.string.join : R.string.leave);
    findViewById(R.id.join).setKeepScreenOn(next != null);
    for (int id : new int[] {R.id.url, R.id.token, R.id.plain_http}) {
      findViewById(id).setEnabled(next == null);
    }
  }

  private final class Session implements Runnable, ProgressListener {
    final Cancellation cancellation = new Cancellation();

    @Override
    public void run() {
      String ending;
      try (FederatedClient client = federation.client().listener(this).build()) {
        client.downloadNewestModel(cancellation);
        boolean hasDigits = federation.digits.size() > 0;
        if (hasDigits) {
          client.runUntilDone(cancellation);
        }
        ending = getString(hasDigits ? R.string.done : R.string.no_digits);
      } catch (CancellationException e) {
        return;
      } catch (IllegalArgumentException e) {
        ending = getString(R.string.bad_url);
      } catch (IOException | OutOfMemoryError | LinkageError e) {
        ending = e.getMessage();
      }
      String reason = ending;
      post(() -> leave(reason));
    }

    private void post(Runnable change) {
      runOnUiThread(
          () -> {
            if (session == this) {
              change.run();
            }
          });
    }

    private void log(String line) {
      post(
          () -> {
            String lines = line + "\n" + text(R.id.rounds).getText();
            text(R.id.rounds).setText(lines.substring(0, Math.min(lines.length(), MOST_LOG_CHARACTERS)));
          });
    }

    @Override
    public void onWaiting(long millis) {
      post(() -> text(R.id.status).setText(R.string.waiting));
    }

    @Override
    public void onRoundStarted(int round, boolean trains) {
      post(() -> text(R.id.status).setText(getString(trains ? R.string.training : R.string.evaluating, round)));
    }

    @Override
    public void onStep(long done, long total) {
      post(() -> TrainActivity.this.<ProgressBar>findViewById(R.id.progress).setProgress((int) (100 * done / total)));
    }

    @Override
    public void onReported(int round, boolean trained, double loss) {
      log(trained ? getString(R.string.trained, round, loss) : getString(R.string.evaluated, round));
    }

    @Override
    public void onLeftOut(int round, String reason) {
      log(getString(R.string.left_out, round, reason));
    }

    @Override
    public void onNewModel() {
      try (Trainer model = federation.openModel()) {
        Metrics metrics = model.evaluate(federation.digits, cancellation);
        if (metrics.getExamples() > 0) {
          String shown = getString(R.string.accuracy, 100 * metrics.getAccuracy(), metrics.getExamples());
          post(() -> text(R.id.accuracy).setText(shown));
        }
      } catch (IOException e) {
        log(e.getMessage());
      }
    }
  }
}
