"""A bundle: model.tflite, and the manifest.json that describes it. See docs/bundle.md."""

import dataclasses
import functools
import hashlib
import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from tflite_client.errors import FedAvgError, reading
from tflite_client.examples import DataSpec
from tflite_client.wire.protocol import check_required, from_known_keys

FORMAT_VERSION = 4
"""The newest. A bundle is written in the lowest version that can hold it."""
MODEL_FILE = "model.tflite"
MANIFEST_FILE = "manifest.json"
INFERENCE_FILE = "inference.tflite"
WEIGHTS_FILE = "weights.npy"
"""Optional: weights that replace those in the model."""
_KEYS = (
    *("format_version", "sha256", "batch_size", "inputs", "tensors", "num_outputs"),
    *("has_batch_statistics", "data", "operators", "exchange", "outputs"),
    *("preprocessing", "output_kind", "inference", "has_front"),
)


def file_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**16):
            digest.update(block)
    return digest.hexdigest()


@dataclasses.dataclass(frozen=True)
class ExchangeSizes:
    """How many float32 an algorithm receives, sends and keeps beside the weights."""

    broadcast: int
    upload: int
    kept: int


@dataclasses.dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: dict[str, Any]
    spec: DataSpec
    batch_size: int
    """The rows that every signature takes. A shorter batch is padded and masked."""
    num_weights: int
    has_batch_statistics: bool
    version: int = 1
    exchange: ExchangeSizes | None = None

    @property
    def model_path(self) -> Path:
        return self.folder / MODEL_FILE

    @property
    def output_kind(self) -> str:
        return self.manifest.get("output_kind", "logits" if self.version == 1 else "numbers")

    @property
    def has_front(self) -> bool:
        """Whether `x` goes through `encode` before any other signature."""
        return bool(self.manifest.get("has_front"))

    @functools.cached_property
    def local(self) -> np.ndarray | None:
        """True for each weight that must not leave the device, or None if all may."""
        tensors = self.manifest["tensors"]
        flags = [bool(tensor.get("local")) for tensor in tensors]
        return np.repeat(flags, [math.prod(t["shape"]) for t in tensors]) if any(flags) else None

    @classmethod
    def open(cls, folder: "str | os.PathLike[str]") -> "Bundle":
        """Reads the manifest, and checks its version and the model's hash."""
        folder = Path(folder)
        with reading(folder / MANIFEST_FILE, "a bundle's manifest"):
            manifest = json.loads((folder / MANIFEST_FILE).read_bytes())
            version = manifest["format_version"]
        if version not in range(1, FORMAT_VERSION + 1):
            raise FedAvgError(
                f"{folder} has format version {version}, and this client reads versions up to "
                f"{FORMAT_VERSION}. Upgrade the client."
            )
        with reading(folder / MANIFEST_FILE, f"a bundle's manifest of format version {version}"):
            sizes = manifest["exchange"] if version > 1 else None
            check_required(manifest, _KEYS, str(folder))
            for tensor in manifest["tensors"]:
                check_required(tensor, ("name", "shape", "trainable", "local"), str(folder))
            bundle = cls(
                folder,
                manifest,
                DataSpec.from_json(manifest["data"], manifest.get("preprocessing")),
                int(manifest["batch_size"]),
                sum(math.prod(tensor["shape"]) for tensor in manifest["tensors"]),
                bool(manifest["has_batch_statistics"]),
                version,
                sizes and from_known_keys(ExchangeSizes, sizes, str(folder)),
            )
            expected = manifest["sha256"]
        with reading(bundle.model_path, "a model"):
            if file_sha256(bundle.model_path) != expected:
                raise FedAvgError(
                    f"{bundle.model_path} does not have the SHA-256 hash in its manifest: it is "
                    "truncated or altered. Copy or export the bundle again."
                )
        return bundle
