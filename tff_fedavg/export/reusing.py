"""Keeps the last few exports that passed their check, under a hash of all that they follow from."""

import contextlib
import hashlib
import importlib.metadata
import json
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import tensorflow as tf

from tff_fedavg.core import graphs
from tff_fedavg.core.internals.tensorflow import loop_graphs
from tff_fedavg.export.signatures import Signatures
from tff_fedavg.export.verification import Differences
from tflite_client.errors import FedAvgError
from tflite_client.files import atomic_path

FOLDER_VARIABLE = "TFF_FEDAVG_EXPORT_CACHE"
_FORMAT_VERSION, _MOST_KEPT = 1, 2


class Checked(NamedTuple):
    content: bytes
    differences: Differences


def folder_for(run_dir: Path | None) -> Path | None:
    """They hold a run's weights, so they stay with it, unless the user names another place."""
    given = os.environ.get(FOLDER_VARIABLE)
    return run_dir and run_dir / "exports" if given is None else Path(given) if given else None


def _graph_hash(inputs: Sequence[tf.Tensor], outputs: Sequence[tf.Tensor]) -> bytes:
    """Operations go by their places, since their names depend on what the process built before."""
    places = {tensor.op: place for place, tensor in enumerate(inputs)}
    digest = hashlib.sha256(repr([(one.dtype, one.shape) for one in inputs]).encode())
    for operation in graphs.needed_operations(outputs):
        places.setdefault(operation, len(places))
        reads = [(places[one.op], one.value_index) for one in operation.inputs]
        digest.update(repr((places[operation], operation.type, reads)).encode())
        is_loop = operation.type in graphs.LOOPS
        for graph in loop_graphs(operation) if is_loop else ():
            digest.update(_graph_hash(graph.inputs, graph.outputs))
        # Any other function goes by a name that is new each time, so it never matches.
        for name, value in sorted(operation.node_def.attr.items()):
            if not (is_loop or name.startswith("_")):
                digest.update(name.encode() + value.SerializeToString(deterministic=True))
    digest.update(repr([(places[one.op], one.value_index) for one in outputs]).encode())
    return digest.digest()


def name_of(signatures: Signatures) -> str:
    """From what the model computes, its weights, and the exporter."""
    traced = signatures.essence()
    digest = hashlib.sha256(_graph_hash(traced.inputs, traced.outputs))
    for tensor in [*signatures.state.weights, *traced.captured_inputs]:
        digest.update(tensor.numpy().tobytes())
    versions = _FORMAT_VERSION, tf.__version__, importlib.metadata.version("ai-edge-litert")
    digest.update(repr(versions).encode())
    package = Path(__file__).parents[1]
    for path in sorted(package.rglob("*.py")):
        if "_bundled" not in path.relative_to(package).parts:
            digest.update(path.read_bytes())
    return f"{digest.hexdigest()}.zip"


def find(path: Path) -> Checked | None:
    with contextlib.suppress(OSError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as kept:
        found = Checked(kept.read("model"), Differences(*json.loads(kept.read("differences"))))
        path.touch()
        return found
    return None


def keep(path: Path, export: Checked) -> None:
    """A folder that cannot be written only costs the next export its time."""
    folder = path.parent
    with contextlib.suppress(OSError, FedAvgError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as kept:
            kept.writestr("model", export.content)
            kept.writestr("differences", json.dumps(export.differences))
        ours = folder.glob("[0-9a-f]" * 64 + ".zip")
        for old in sorted(ours, key=lambda one: one.stat().st_mtime)[:-_MOST_KEPT]:
            old.unlink()
