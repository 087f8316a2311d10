package org.tfffedavg;

import java.io.File;
import java.io.FileInputStream;
import java.io.IOException;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.concurrent.CancellationException;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;
import org.tfffedavg.android.LiteRtRunner;

/** A digits file has a label and 784 pixels an example. */
public final class DesktopMain {
  private DesktopMain() {}

  private static Examples digits(byte[] records, int count, Runnable onRead) {
    return new Examples() {
      @Override
      public int size() {
        return count;
      }

      @Override
      public void read(int index, float[] features, int[] labels) {
        onRead.run();
        labels[0] = records[785 * index];
        for (int i = 0; i < 784; i++) {
          features[i] = (records[785 * index + 1 + i] & 0xFF) / 255f;
        }
      }
    };
  }

  /** update DIGITS BUNDLE, then cases of the form examples,E,B,mu,reads before cancelling. */
  private static void update(byte[] records, String[] args) throws IOException {
    try (Trainer trainer = new Trainer(Bundle.open(new File(args[2])), LiteRtRunner::new)) {
      float[] start = trainer.getWeights();
      for (int i = 3; i < args.length; i++) {
        String[] parts = args[i].split(",");
        int size = parts[2].equals("inf") ? TrainingPlan.WHOLE_SET : Integer.parseInt(parts[2]);
        TrainingPlan plan =
            new TrainingPlan(Integer.parseInt(parts[1]), size, 0.1f, Float.parseFloat(parts[3]), 3, 2, "é");
        Cancellation cancellation = new Cancellation();
        int[] readsLeft = {parts.length > 4 ? Integer.parseInt(parts[4]) : -1};
        Runnable onRead =
            () -> {
              if (--readsLeft[0] == 0) {
                cancellation.cancel();
              }
            };
        trainer.setWeights(start);
        try {
          trainer.clientUpdate(digits(records, Integer.parseInt(parts[0]), onRead), plan, cancellation);
        } catch (CancellationException e) {
          System.out.println("cancelled after " + -readsLeft[0] + " more reads");
        }
        Bytes.writeAtomically(new File(args[2], "result" + (i - 3)), Bytes.of(trainer.getWeights()));
      }
    }
  }

  /** client DIGITS URL ID STORAGE CERTIFICATE. It ends by saving the first digit's logits. */
  private static void client(byte[] records, String[] args) throws Exception {
    Examples examples = digits(records, records.length / 785, () -> {});
    File storage = new File(args[4]);
    FederatedClient.Builder builder =
        new FederatedClient.Builder(args[2], args[3], examples, storage, LiteRtRunner::new)
            .enrolmentToken(System.getenv("TFF_FEDAVG_TOKEN"));
    if (args.length > 5) {
      KeyStore trusted = KeyStore.getInstance(KeyStore.getDefaultType());
      trusted.load(null, null);
      trusted.setCertificateEntry(
          "test", CertificateFactory.getInstance("X.509").generateCertificate(new FileInputStream(args[5])));
      TrustManagerFactory trust = TrustManagerFactory.getInstance("PKIX");
      trust.init(trusted);
      SSLContext context = SSLContext.getInstance("TLS");
      context.init(null, trust.getTrustManagers(), null);
      builder.sslSocketFactory(context.getSocketFactory());
    }
    try (FederatedClient client = builder.build()) {
      client.runUntilDone(new Cancellation());
      System.out.println(client.getAcceptedReports() + " reports were accepted");
    }
    try (Trainer newest = new ModelStore(storage).openNewest(LiteRtRunner::new)) {
      float[] features = new float[784];
      examples.read(0, features, new int[1]);
      Bytes.writeAtomically(new File(storage, "logits"), Bytes.of(newest.infer(features)));
    }
  }

  public static void main(String[] args) throws Exception {
    byte[] records = Bytes.read(new File(args[1]));
    if (args[0].equals("update")) {
      update(records, args);
    } else {
      client(records, args);
    }
  }
}
