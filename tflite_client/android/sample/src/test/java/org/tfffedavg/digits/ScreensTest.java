package org.tfffedavg.digits;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;
import static org.robolectric.Shadows.shadowOf;

import android.app.Activity;
import android.app.AlertDialog;
import android.app.job.JobScheduler;
import android.os.Looper;
import android.view.MotionEvent;
import android.view.ViewGroup;
import android.widget.CheckBox;
import android.widget.TextView;
import org.junit.Test;
import org.junit.runner.RunWith;
import org.robolectric.Robolectric;
import org.robolectric.RobolectricTestRunner;
import org.robolectric.android.controller.ActivityController;
import org.robolectric.annotation.Config;
import org.robolectric.shadows.ShadowAlertDialog;

/** A user's way through the app. test_android_app.py starts the coordinator. */
@RunWith(RobolectricTestRunner.class)
@Config(sdk = 26, qualifiers = "w360dp-h640dp")
public class ScreensTest {
  private static final float[] SEVEN = {60, 60, 220, 60, 130, 280};
  private static final float[] ONE = {150, 50, 140, 290};

  private final DrawActivity drawing = Robolectric.buildActivity(DrawActivity.class).setup().get();

  private static String await(Activity screen, int id, String wanted) throws InterruptedException {
    String shown = "";
    for (int tries = 0; tries < 3000 && !shown.contains(wanted); tries++) {
      Thread.sleep(20);
      shadowOf(Looper.getMainLooper()).idle();
      shown = screen.<TextView>findViewById(id).getText().toString();
    }
    assertTrue(shown, shown.contains(wanted));
    return shown;
  }

  private void draw(float[] points) {
    for (int i = 0; i < points.length; i += 2) {
      int last = points.length - 2;
      int action = i == 0 ? MotionEvent.ACTION_DOWN : i == last ? MotionEvent.ACTION_UP : MotionEvent.ACTION_MOVE;
      drawing.findViewById(R.id.canvas).dispatchTouchEvent(MotionEvent.obtain(0, i, action, points[i], points[i + 1], 0));
    }
  }

  private void label(int digit) {
    drawing.<ViewGroup>findViewById(digit < 5 ? R.id.low_digits : R.id.high_digits).getChildAt(digit % 5).performClick();
  }

  private static void join(Activity screen, String url, String token) {
    screen.<TextView>findViewById(R.id.url).setText(url);
    screen.<TextView>findViewById(R.id.token).setText(token);
    screen.findViewById(R.id.join).performClick();
  }

  @Test
  public void digitsAreKeptAndDeleted() throws Exception {
    label(3); // Nothing is drawn yet.
    for (int i = 0; i < 3; i++) {
      draw(SEVEN);
      label(7);
    }
    await(drawing, R.id.stored, ": 3");
    assertEquals("7", new Federation(drawing).digits.get(0).getLabel());
    drawing.findViewById(R.id.undo).performClick();
    await(drawing, R.id.stored, ": 2");
    drawing.findViewById(R.id.delete_all).performClick();
    ShadowAlertDialog.getLatestAlertDialog().getButton(AlertDialog.BUTTON_POSITIVE).performClick();
    await(drawing, R.id.stored, ": 0");
  }

  @Test
  public void theUserJoinsTrainsAndSeesAGuess() throws Exception {
    draw(SEVEN);
    await(drawing, R.id.guess, "No model yet");
    label(7);
    draw(ONE);
    label(1);
    await(drawing, R.id.stored, ": 2");
    drawing.findViewById(R.id.train).performClick();
    assertEquals(TrainActivity.class.getName(), shadowOf(drawing).getNextStartedActivity().getComponent().getClassName());

    ActivityController<TrainActivity> controller = Robolectric.buildActivity(TrainActivity.class).setup();
    TrainActivity training = controller.get();
    String url = System.getProperty("coordinator");
    join(training, "fedavg", "");
    await(training, R.id.status, "Give an https URL");
    join(training, url, "not-the-right-token");
    await(training, R.id.status, "refused the enrolment token");

    JobScheduler jobs = training.getSystemService(JobScheduler.class);
    training.<CheckBox>findViewById(R.id.background).setChecked(true);
    join(training, url + "/ ", System.getProperty("token"));
    controller.pause().stop();
    assertEquals(DigitTrainingService.class.getName(), jobs.getAllPendingJobs().get(0).getService().getClassName());
    controller.restart().resume();
    assertTrue(jobs.getAllPendingJobs().isEmpty());

    await(training, R.id.status, "The run has ended");
    await(training, R.id.rounds, "Round 3: update sent, loss");
    await(training, R.id.accuracy, "100% of your 2 digits");
    draw(new float[] {10, 300, 100, 305, 50, 420}); // A smaller seven, elsewhere.
    await(drawing, R.id.guess, "The model sees 7");
  }
}
