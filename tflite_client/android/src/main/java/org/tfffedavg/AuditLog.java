package org.tfffedavg;

import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.text.SimpleDateFormat;
import java.util.Date;
import java.util.Locale;
import java.util.TimeZone;
import org.json.JSONException;
import org.json.JSONObject;

/** audit.jsonl: a line for each message that leaves, written before it does. */
final class AuditLog {
  private static final int FORMAT_VERSION = 1;

  private AuditLog() {}

  /** `content` is what the server can read of the message, or null. */
  static void add(FederatedClient.Builder settings, String kind, int size, Object content) throws IOException {
    SimpleDateFormat time = new SimpleDateFormat("yyyy-MM-dd'T'HH:mm:ss'+00:00'", Locale.ROOT);
    time.setTimeZone(TimeZone.getTimeZone("UTC"));
    try (FileOutputStream file = new FileOutputStream(new File(settings.storage, "audit.jsonl"), true)) {
      JSONObject line = new JSONObject().put("format_version", FORMAT_VERSION).put("time", time.format(new Date()));
      line.put("server", settings.server).put("client_id", settings.clientId).put("kind", kind).put("size", size);
      line.put("content", content == null ? JSONObject.NULL : content);
      file.write((line + "\n").getBytes(StandardCharsets.UTF_8));
    } catch (JSONException e) {
      throw new IOException("Cannot write audit.jsonl.", e);
    }
  }
}
