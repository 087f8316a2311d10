"""Sums under encryption, with TenSEAL's BFV. docs/protocol.md specifies the bytes."""

import dataclasses
import hashlib
import secrets
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tflite_client.audit import Entry
from tflite_client.connection import Connection
from tflite_client.errors import FedAvgError, reading
from tflite_client.wire.sending import Encode, HiddenSender

DEGREE, PLAIN_MODULUS = 4096, 1_073_692_673
LARGEST_SUM = PLAIN_MODULUS // 2
TAG_DIGITS, TAG_BASE = 4, 2**14
HEADER = 1 + TAG_DIGITS
"""Each ciphertext begins with a 1, which counts its client, and the digits of its round's tag."""
KEY_ROUTE, SUM_ROUTE = "/v1/public_key", "/v1/sum"
_VALUES = DEGREE - HEADER
_USUAL_BYTES, _MOST_BYTES = 88_600, 2**18
"""Of one ciphertext."""


def library() -> Any:
    try:
        import tenseal
    except ImportError:
        raise FedAvgError("Homomorphic rounds need TenSEAL: pip install tenseal.") from None
    return tenseal


def ciphertexts_for(count: int) -> int:
    return -(-count // _VALUES)


def usual_bytes(count: int) -> int:
    return _USUAL_BYTES * ciphertexts_for(count)


def most_bytes(count: int) -> int:
    return _MOST_BYTES * ciphertexts_for(count)


def new_tag() -> list[int]:
    return [secrets.randbelow(TAG_BASE) for _ in range(TAG_DIGITS)]


def joined(ciphertexts: Sequence[Any]) -> bytes:
    parts = (one.serialize() for one in ciphertexts)
    return b"".join(struct.pack("<I", len(part)) + part for part in parts)


def parsed(context: Any, body: bytes) -> Iterator[Any]:
    """Raises ValueError unless each is one whole ciphertext, of these parameters."""
    end = 0
    while end < len(body):
        try:
            start = end + 4
            end = start + struct.unpack_from("<I", body, end)[0]
            vector = library().bfv_vector_from(context, body[start:end])
            (inner,) = vector.ciphertext()
            is_whole = end <= len(body) and vector.size() == DEGREE and inner.size() == 2
        except Exception as error:  # SEAL's parser raises many kinds.
            raise ValueError("a ciphertext is damaged") from error
        if not is_whole:
            raise ValueError("a ciphertext has the wrong size")
        yield vector


class PublicKey:
    """It can encrypt and add, and it cannot decrypt."""

    def __init__(self, content: bytes, source: str) -> None:
        self.fingerprint = hashlib.sha256(content).hexdigest()
        tenseal = library()
        with reading(source, "a key holder's public key"):
            self.context = tenseal.context_from(content, n_threads=1)
        if self.context.has_secret_key():
            raise FedAvgError(f"{source} is the secret key, which must stay with the key holder.")

    @classmethod
    def from_file(cls, path: Path) -> "PublicKey":
        with reading(path, "a key holder's public key"):
            return cls(path.read_bytes(), str(path))

    @classmethod
    def from_holder(cls, connection: Connection) -> "PublicKey":
        response = connection.request("GET", KEY_ROUTE)
        if response.status != 200:
            raise FedAvgError(f"{connection.url} is no key holder (HTTP {response.status}).")
        return cls(response.body, connection.url)

    def encrypt(self, values: np.ndarray, tag: Sequence[int]) -> bytes:
        """`values` are int32, in the guise of uint32."""
        rows = np.pad(values.view(np.int32), (0, -len(values) % _VALUES)).reshape(-1, _VALUES)
        return joined(
            [library().bfv_vector(self.context, [1, *tag, *row]) for row in rows.tolist()]
        )


@dataclasses.dataclass
class EncryptedSender(HiddenSender):
    key: PublicKey
    hidden = "homomorphic"

    def _send(self, encode: Encode, entry: Entry) -> None:
        terms = self.task["encrypted"]
        self.call("GET", "report")  # Saves the work if the round has closed.
        body = self.key.encrypt(encode(self._grid_in(terms)), terms["tag"])
        self.call("PUT", "report", body, entry=entry)
