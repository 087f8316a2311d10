package org.tfffedavg;

import java.io.IOException;
import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;

/** A model's frozen front. Its outputs are kept for each example, until the cache is full. */
final class Front {
  private static final int CACHE_BYTES = 32 << 20;
  private static final int ENTRY_BYTES = 200;

  private final ModelRunner runner;
  private final ByteBuffer x;
  private final ByteBuffer features;
  private final Map<String, float[]> kept = new HashMap<>();

  Front(ModelRunner runner, Bundle bundle) {
    this.runner = runner;
    x = Signatures.buffer(bundle.spec.featureCount);
    features = Signatures.buffer(bundle.takenCount);
  }

  float[] of(float[] example) throws IOException {
    String key = Bytes.sha256(Bytes.of(example));
    if (kept.containsKey(key)) {
      return kept.get(key);
    }
    ((Buffer) x).rewind();
    ((Buffer) features).rewind();
    x.asFloatBuffer().put(example);
    runner.run("encode", Collections.singletonMap("x", x), Collections.singletonMap("features", features));
    float[] values = new float[features.capacity() / 4];
    ((Buffer) features).rewind();
    features.asFloatBuffer().get(values);
    if (kept.size() < CACHE_BYTES / (features.capacity() + ENTRY_BYTES)) {
      kept.put(key, values);
    }
    return values;
  }
}
