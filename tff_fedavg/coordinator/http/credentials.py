"""The token and the certificate that a server makes for itself. They outlast its restarts."""

import datetime
import ipaddress
import socket
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tflite_client.errors import reading
from tflite_client.files import secret_in, write_secret

FOLDER = "credentials"
_VALID = datetime.timedelta(days=3650)


def token_in(folder: Path) -> str:
    return secret_in(folder / "token").decode().strip()


def _self_signed() -> bytes:
    key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "tff-fedavg coordinator")])
    start = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=1)
    own = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    serial = x509.random_serial_number()
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial, start, start + _VALID)
        .add_extension(x509.SubjectAlternativeName(own), critical=False)
        .sign(key, hashes.SHA256())
    )
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem) + secret


def certificate_in(folder: Path) -> Path:
    """A PEM file that holds its key too. Sites know it by its pin, so it names no host."""
    if not (path := folder / "server.pem").exists():
        write_secret(path, _self_signed())
    return path


def pin_of(path: Path) -> str:
    with reading(path, "a certificate"):
        return x509.load_pem_x509_certificate(path.read_bytes()).fingerprint(hashes.SHA256()).hex()


def _from_elsewhere(url: str) -> str:
    for anywhere in ("//0.0.0.0:", "//[::]:"):
        url = url.replace(anywhere, f"//{socket.gethostname()}:")
    return url


def site_link(url: str, token: str | None) -> str:
    """A browser sends no fragment, so the token shows in no proxy's log."""
    return f"{_from_elsewhere(url)}/join" + f"#token={token}" * bool(token)


def site_command(url: str, pin: str | None, token: str | None) -> str:
    """It needs no quotes in any shell. A token that the operator chose is never shown."""
    url = _from_elsewhere(url)
    secrets = [f"--pin={pin}"] * bool(pin) + [f"--token={token}" if token else "--token_file=TOKEN"]
    return f"tff-fedavg-client --server={url} {' '.join(secrets)} --client_id=NAME --dataset=FILE"
