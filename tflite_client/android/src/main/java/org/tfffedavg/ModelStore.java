package org.tfffedavg;

import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;

/** Bundles under their hashes, and the newest weights that the server sent. */
public final class ModelStore {
  /** The newest model's file: this version, the bundle's 32-byte name, then the weights. */
  private static final byte FORMAT_VERSION = 1;

  private final File folder;
  private final File newest;

  public ModelStore(File folder) {
    this.folder = folder;
    newest = new File(folder, "newest.weights");
  }

  /** The newest model, for inference, or null before the first download. Close it after use. */
  public Trainer openNewest(ModelRunner.Factory runners) throws IOException {
    if (!newest.exists()) {
      return null;
    }
    byte[] content = Bytes.read(newest);
    if (content.length < 33 || content[0] != FORMAT_VERSION) {
      throw new FedAvgException(newest + " is damaged, or from a newer version of this library.");
    }
    String name = Bytes.hex(Arrays.copyOfRange(content, 1, 33));
    Trainer trainer = new Trainer(Bundle.open(new File(folder, name)), runners);
    try {
      trainer.setWeights(Bytes.toFloats(Arrays.copyOfRange(content, 33, content.length)));
    } catch (IOException e) {
      trainer.close();
      throw e;
    }
    return trainer;
  }

  void saveNewest(Bundle bundle, byte[] weights) throws IOException {
    if (weights.length != 4L * bundle.getNumWeights()) {
      throw new FedAvgException("The server's weights do not fit its bundle.");
    }
    ByteBuffer content = ByteBuffer.allocate(33 + weights.length).put(FORMAT_VERSION);
    content.put(Bytes.fromHex(bundle.folder.getName())).put(weights);
    Bytes.writeAtomically(newest, content.array());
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
        byte[] content = connection.get("/v1/bundles/" + name + "/" + file).body;
        Bytes.writeAtomically(new File(place, file), content);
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
