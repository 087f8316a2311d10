package org.tfffedavg.digits;

import android.app.Activity;
import android.app.AlertDialog;
import android.content.Intent;
import android.os.Bundle;
import android.widget.Button;
import android.widget.LinearLayout;
import android.widget.TextView;
import java.io.IOException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.tfffedavg.Example;
import org.tfffedavg.Prediction;
import org.tfffedavg.Trainer;

/** The user draws a digit, sees the model's guess, and says what it is. */
public final class DrawActivity extends Activity {
  /** Work off the main thread. It returns what to tell the user. */
  private interface Task {
    String run() throws IOException;
  }

  private final ExecutorService worker = Executors.newSingleThreadExecutor();
  private Federation federation;
  private DigitView canvas;

  @Override
  protected void onCreate(Bundle state) {
    super.onCreate(state);
    setContentView(R.layout.draw);
    federation = new Federation(this);
    canvas = findViewById(R.id.canvas);
    canvas.setOnClickListener(view -> guess(canvas.pixels()));
    for (int digit = 0; digit < 10; digit++) {
      Button button = new Button(this);
      button.setText(String.valueOf(digit));
      button.setOnClickListener(view -> label(button.getText().toString()));
      LinearLayout row = findViewById(digit < 5 ? R.id.low_digits : R.id.high_digits);
      row.addView(button, new LinearLayout.LayoutParams(0, LinearLayout.LayoutParams.WRAP_CONTENT, 1));
    }
    findViewById(R.id.clear).setOnClickListener(view -> startAfresh());
    findViewById(R.id.undo).setOnClickListener(view -> deleteLast());
    findViewById(R.id.delete_all).setOnClickListener(view -> askToDeleteAll());
    findViewById(R.id.train).setOnClickListener(view -> startActivity(new Intent(this, TrainActivity.class)));
    startAfresh();
  }

  @Override
  protected void onDestroy() {
    worker.shutdown();
    super.onDestroy();
  }

  private void startAfresh() {
    canvas.clear();
    inBackground(() -> null);
  }

  private void guess(byte[] pixels) {
    inBackground(
        () -> {
          try (Trainer model = pixels == null ? null : federation.openModel()) {
            if (model == null) {
              return pixels == null ? null : getString(R.string.no_model);
            }
            Prediction guess = model.predict(Example.ofPixels(pixels));
            return getString(R.string.guess, guess.getLabel(), 100 * guess.getProbability());
          }
        });
  }

  private void label(String digit) {
    byte[] pixels = canvas.pixels();
    if (pixels != null) {
      canvas.clear();
      inBackground(
          () -> {
            federation.digits.append(Example.ofPixels(pixels).withLabel(digit));
            return null;
          });
    }
  }

  private void deleteLast() {
    inBackground(
        () -> {
          long[] ids = federation.digits.ids();
          if (ids.length > 0) {
            federation.digits.delete(ids[ids.length - 1]);
          }
          return null;
        });
  }

  private void askToDeleteAll() {
    Task delete =
        () -> {
          federation.digits.clear();
          return null;
        };
    new AlertDialog.Builder(this)
        .setMessage(R.string.delete_question)
        .setPositiveButton(R.string.delete_all, (dialog, which) -> inBackground(delete))
        .setNegativeButton(android.R.string.cancel, null)
        .show();
  }

  private void inBackground(Task task) {
    worker.execute(
        () -> {
          String message;
          try {
            message = task.run();
          } catch (IOException | IllegalStateException | OutOfMemoryError | LinkageError e) {
            // The second is for a model of another task.
            message = e.getMessage();
          }
          String shown = message == null ? getString(R.string.draw_hint) : message;
          String stored = getString(R.string.stored, federation.digits.size());
          runOnUiThread(
              () -> {
                this.<TextView>findViewById(R.id.guess).setText(shown);
                this.<TextView>findViewById(R.id.stored).setText(stored);
              });
        });
  }
}
