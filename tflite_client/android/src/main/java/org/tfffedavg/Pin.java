package org.tfffedavg;

import java.security.GeneralSecurityException;
import java.security.cert.Certificate;
import java.security.cert.CertificateException;
import java.security.cert.X509Certificate;
import java.util.Locale;
import javax.net.ssl.HttpsURLConnection;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLPeerUnverifiedException;
import javax.net.ssl.SSLSocketFactory;
import javax.net.ssl.TrustManager;
import javax.net.ssl.X509TrustManager;

/** Trusts one certificate, known by its SHA-256 hash, whatever names it holds. */
final class Pin implements X509TrustManager {
  private final String hash;
  private final SSLSocketFactory sockets;

  Pin(String given) {
    hash = given.replace(":", "").toLowerCase(Locale.ROOT);
    if (!hash.matches("[0-9a-f]{64}")) {
      throw new IllegalArgumentException("A pin is the 64 hex digits that serve printed.");
    }
    try {
      SSLContext context = SSLContext.getInstance("TLS");
      context.init(null, new TrustManager[] {this}, null);
      sockets = context.getSocketFactory();
    } catch (GeneralSecurityException e) {
      throw new AssertionError(e);
    }
  }

  void applyTo(HttpsURLConnection https) {
    https.setSSLSocketFactory(sockets);
    https.setHostnameVerifier(
        (host, session) -> {
          try {
            return matches(session.getPeerCertificates());
          } catch (SSLPeerUnverifiedException | CertificateException e) {
            return false;
          }
        });
  }

  private boolean matches(Certificate[] chain) throws CertificateException {
    return Bytes.sha256(chain[0].getEncoded()).equals(hash);
  }

  @Override
  public void checkServerTrusted(X509Certificate[] chain, String authType) throws CertificateException {
    if (!matches(chain)) {
      throw new CertificateException("It is not the certificate that was pinned.");
    }
  }

  @Override
  public void checkClientTrusted(X509Certificate[] chain, String authType) throws CertificateException {
    throw new CertificateException("This is no server.");
  }

  @Override
  public X509Certificate[] getAcceptedIssuers() {
    return new X509Certificate[0];
  }
}
