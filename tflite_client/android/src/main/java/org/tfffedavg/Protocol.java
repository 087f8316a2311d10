package org.tfffedavg;

import java.util.Arrays;
import java.util.List;
import org.json.JSONArray;
import org.json.JSONException;
import org.json.JSONObject;

/** How the protocol and the bundle grow: capabilities, and keys that a reader must know. */
final class Protocol {
  static final List<String> CAPABILITIES =
      Arrays.asList(
          "bundle_1", "bundle_2", "bundle_3", "bundle_4", "compression", "secure_aggregation", "grid",
          "wide_grid", "split_evaluation", "local_steps", "windows");

  /** In a sum of two, each can work out the other's part. */
  static final int LEAST_HIDDEN = 3;

  private Protocol() {}

  /** An object's "required" lists the keys that must not be ignored. Any other may be. */
  static void checkRequired(JSONObject message, String source, String known)
      throws FedAvgException, JSONException {
    if (message == null || message.isNull("required")) {
      return;
    }
    JSONArray required = message.getJSONArray("required");
    for (int i = 0; i < required.length(); i++) {
      if (!Arrays.asList(known.split(" ")).contains(required.getString(i))) {
        throw new FedAvgException(
            source + " requires '" + required.getString(i)
                + "', which this client does not know. Upgrade the client.");
      }
    }
  }

  static void checkAssignment(JSONObject task) throws FedAvgException, JSONException {
    checkRequired(
        task,
        "The server",
        "status token round seconds_left bundle epochs batch_size learning_rate proximal_mu seed"
            + " max_examples compression secure last_counted held_out sums bounds own_model"
            + " options question protection admitted split steps");
    checkRequired(task.optJSONObject("compression"), "The server", "bits subsampling rotation");
    checkRequired(task.optJSONObject("secure"), "The server", "limit scale clip");
  }
}
