package org.tfffedavg;

import java.io.File;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.util.Collections;
import java.util.zip.GZIPInputStream;

/** A bundle's file, compressed and in ranges, so that a cut or a stopped job loses nothing. */
final class Download {
  private static final long SIZE_LIMIT = 1L << 31;
  private static final long RANGE_BYTES = 1 << 21;

  private Download() {}

  /** The caller checks the result against its hash. */
  static synchronized void fetch(Connection connection, String path, File target) throws IOException {
    target.getParentFile().mkdirs();
    File packed = new File(target + ".gz.part");
    if (!complete(connection, path + ".gz", packed)) {
      Bytes.writeAtomically(target, connection.get(path).body);
      return;
    }
    try (InputStream file = new FileInputStream(packed);
        InputStream input = new GZIPInputStream(file);
        OutputStream output = new FileOutputStream(target)) {
      Bytes.copy(input, output, SIZE_LIMIT);
    } finally {
      packed.delete();
    }
  }

  /** Goes on from what the part holds. False if the server has no such file. */
  private static boolean complete(Connection connection, String path, File part) throws IOException {
    while (part.length() < SIZE_LIMIT) {
      String range = "bytes=" + part.length() + "-" + (part.length() + RANGE_BYTES - 1);
      Connection.Response response = connection.request("GET", path, null, Collections.singletonMap("Range", range));
      if (response.status != 200 && response.status != 206) {
        return response.status == 416; // It has all of it already.
      }
      try (OutputStream output = new FileOutputStream(part, response.status == 206)) {
        output.write(response.body);
      }
      if (part.length() >= response.wholeSize) {
        break;
      }
    }
    return true;
  }
}
