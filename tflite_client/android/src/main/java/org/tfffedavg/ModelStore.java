package org.tfffedavg;

import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;

/** Bundles under their hashes, the newest model, and the device's key and state. */
public final class ModelStore {
  /** The newest model's file: this version, the bundle's 32-byte name, then the weights. */
  private static final byte FORMAT_VERSION = 1;

  private final File folder;
  private final File newest;

  public ModelStore(File folder) {
    this.folder = folder;
    newest = new File(folder, "newest.weights");
  }

  /** A random client id that lasts as long as the folder, and so as the device's key in it. */
  public String installationId() throws IOException {
    return DeviceKey.stored(folder, "id", 16);
  }

  /** The newest model, for inference, or null before the first download. Close it after use. */
  public Trainer openNewest(ModelRunner.Factory runners) throws IOException {
    byte[] content = readNewest();
    if (content == null) {
      return null;
    }
    Trainer trainer = new Trainer(Bundle.open(new File(folder, bundleOf(content))), runners);
    try {
      trainer.setWeights(weightsOf(content));
    } catch (IOException e) {
      trainer.close();
      throw e;
    }
    return trainer;
  }

  private byte[] readNewest() throws IOException {
    byte[] content = newest.exists() ? Bytes.read(newest) : null;
    if (content != null && (content.length < 33 || content[0] != FORMAT_VERSION)) {
      throw new FedAvgException(newest + " is damaged, or from a newer version of this library.");
    }
    return content;
  }

  private static String bundleOf(byte[] content) {
    return Bytes.hex(Arrays.copyOfRange(content, 1, 33));
  }

  private static float[] weightsOf(byte[] content) {
    return Bytes.toFloats(Arrays.copyOfRange(content, 33, content.length));
  }

  void saveNewest(Bundle bundle, float[] weights) throws IOException {
    ByteBuffer content = ByteBuffer.allocate(33 + 4 * weights.length).put(FORMAT_VERSION);
    content.put(Bytes.fromHex(bundle.folder.getName())).put(Bytes.of(weights));
    Bytes.writeAtomically(newest, content.array());
  }

  /** The server lacks this device's local layers, so those of the model before stay. */
  void saveShared(Bundle bundle, float[] weights) throws IOException {
    if (weights.length != bundle.getNumWeights()) {
      throw new FedAvgException("The server's weights do not fit its bundle.");
    }
    byte[] before = bundle.local.isEmpty() ? null : readNewest();
    boolean isSameModel = before != null && bundleOf(before).equals(bundle.folder.getName());
    saveNewest(bundle, isSameModel ? bundle.withLocalOf(weightsOf(before), weights) : weights);
  }

  Bundle fetch(Connection connection, String name) throws IOException {
    if (!name.matches("[0-9a-f]{64}")) {
      throw new FedAvgException("The server's name for its bundle is not a SHA-256 hash.");
    }
    File place = new File(folder, name);
    try {
      return open(place);
    } catch (IOException absentOrDamaged) {
      for (String file : new String[] {Bundle.MODEL, Bundle.MANIFEST}) {
        Download.fetch(connection, "/v1/bundles/" + name + "/" + file, new File(place, file));
      }
      return open(place);
    }
  }

  private static Bundle open(File place) throws IOException {
    if (!Bytes.sha256(Bytes.read(new File(place, Bundle.MANIFEST))).equals(place.getName())) {
      throw new FedAvgException("The manifest does not have the hash that the server announced.");
    }
    return Bundle.open(place);
  }
}
