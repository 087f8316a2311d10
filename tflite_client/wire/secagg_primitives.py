"""The building blocks of secure aggregation. All but Shamir's scheme are `cryptography`'s."""

import secrets
import struct
from collections.abc import Mapping, Sequence

import numpy as np
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

PRIME = 2**256 + 297
SHARE_BYTES = 33
SEALED_BYTES = 2 * SHARE_BYTES + 16
PrivateKey = ec.EllipticCurvePrivateKey


def from_hex(text: str, size: int) -> bytes:
    content = bytes.fromhex(text)
    if len(content) != size:
        raise ValueError(f"expected {size} bytes")
    return content


def private_key(secret: int | None = None) -> PrivateKey:
    """A new P-256 key, or the one with this secret."""
    if secret is None:
        return ec.generate_private_key(ec.SECP256R1())
    return ec.derive_private_key(secret, ec.SECP256R1())


def public_text(key: PrivateKey) -> str:
    form = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_key().public_bytes(*form).hex()


def parse_public(text: str) -> ec.EllipticCurvePublicKey:
    key = serialization.load_der_public_key(from_hex(text, 91))
    if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name != "secp256r1":
        raise ValueError("expected a P-256 key")
    return key


def agree(own: PrivateKey, other: str, purpose: str) -> bytes:
    derivation = HKDF(hashes.SHA256(), 32, None, f"tff-fedavg v1 {purpose}".encode())
    return derivation.derive(own.exchange(ec.ECDH(), parse_public(other)))


def _nonce(sender: int, receiver: int) -> bytes:
    """Keys are new in each round, and each carries one message in each direction."""
    return struct.pack("<III", sender, receiver, 0)


def seal(key: bytes, sender: int, receiver: int, content: bytes) -> bytes:
    return AESGCM(key).encrypt(_nonce(sender, receiver), content, None)


def unseal(key: bytes, sender: int, receiver: int, sealed: bytes) -> bytes:
    return AESGCM(key).decrypt(_nonce(sender, receiver), sealed, None)


def mask(seed: bytes, count: int) -> np.ndarray:
    stream = Cipher(algorithms.AES(seed), modes.CTR(bytes(16))).encryptor()
    return np.frombuffer(stream.update(bytes(4 * count)), "<u4")


def split(secret: int, holders: Sequence[int], threshold: int) -> dict[int, bytes]:
    """Shamir's scheme. Holder i gets the polynomial's value at i + 1."""
    coefficients = [*(secrets.randbelow(PRIME) for _ in range(threshold - 1)), secret]
    shares = {}
    for holder in holders:
        value = 0
        for coefficient in coefficients:
            value = (value * (holder + 1) + coefficient) % PRIME
        shares[holder] = value.to_bytes(SHARE_BYTES, "big")
    return shares


def combine(shares: Mapping[int, bytes]) -> int:
    secret = 0
    for holder, share in shares.items():
        numerator = denominator = 1
        for other in shares.keys() - {holder}:
            numerator, denominator = numerator * (other + 1), denominator * (other - holder)
        secret += int.from_bytes(share, "big") * numerator * pow(denominator, -1, PRIME)
    return secret % PRIME
