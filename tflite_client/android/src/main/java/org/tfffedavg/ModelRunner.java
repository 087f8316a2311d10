package org.tfffedavg;

import java.io.Closeable;
import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Map;

/** Runs the signatures of one loaded model.tflite. On Android, use {@code LiteRtRunner}. */
public interface ModelRunner extends Closeable {
  /** Buffers are direct, in native byte order, at position 0, and exactly their tensors' size. */
  void run(String signature, Map<String, ByteBuffer> inputs, Map<String, ByteBuffer> outputs)
      throws IOException;

  /** Each output's number of values. */
  Map<String, Integer> outputSizes(String signature) throws IOException;

  interface Factory {
    ModelRunner open(File model) throws IOException;
  }
}
