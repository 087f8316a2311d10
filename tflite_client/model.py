"""A bundle's model in the LiteRT runtime: its signatures, on batches of any size up to its own."""

import os
from collections.abc import Iterator

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tflite_client.bundle import MANIFEST_FILE, Bundle, ExchangeSizes
from tflite_client.errors import FedAvgError, reading
from tflite_client.examples import PADDING, as_features
from tflite_client.feature_cache import FeatureCache
from tflite_client.native_logs import quiet_stderr
from tflite_client.progress import Progress

CACHE_BYTES = 2**27
_LARGE_FILE, _MOST_THREADS = 2**21, 4
_UNUSED = np.zeros(1, np.float32)


def threads_for(bundle: Bundle) -> int:
    """A small model's threads would only wait for each other."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS) if bundle.model_path.stat().st_size > _LARGE_FILE else 1


class LiteModel:
    """It holds the weights, so one thread may use it at a time."""

    def __init__(self, bundle: Bundle, threads: int = 1) -> None:
        self.bundle, self._cache = bundle, FeatureCache(CACHE_BYTES)
        self._progress, self._encoded = Progress("The frozen layers"), 0
        with reading(bundle.model_path, "a trainable TFLite model"), quiet_stderr():
            self._interpreter = Interpreter(str(bundle.model_path), num_threads=threads)
            names = self._interpreter.get_signature_list()
            self._runners = {name: self._interpreter.get_signature_runner(name) for name in names}
            self._check_manifest()
            self.set_noise(0)  # XNNPACK announces itself on the first call.

    def _check_manifest(self) -> None:
        bundle, spec = self.bundle, self.bundle.spec
        inputs = self._runners["train"].get_input_details()
        weights = self._runners["set_weights"].get_input_details()["weights"]
        outputs = self._runners["infer"].get_output_details()["logits"]["shape"][-1]
        x, rows = inputs["x"], bundle.batch_size
        if bundle.has_front:
            x, rows = self._runners["encode"].get_input_details()["x"], 1
        for name, tensor, stated in (
            ("x", x, (rows, *spec.row_shape)),
            ("y", inputs["y"], (bundle.batch_size, *spec.label_shape)),
            ("weights", weights, (bundle.num_weights,)),
        ):
            if (shape := tuple(tensor["shape"].tolist())) != stated:
                raise self._altered(f"{name} has shape {shape}, not {stated}")
        if bundle.version == 1 and outputs < spec.num_classes:
            raise self._altered(f"there are {outputs} classes, not {spec.num_classes}")

    def _altered(self, detail: str) -> FedAvgError:
        path = self.bundle.folder / MANIFEST_FILE
        return FedAvgError(f"{path} was altered and disagrees with its model, in which {detail}.")

    def call(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        try:
            return self._runners[signature](**inputs)
        except RuntimeError as error:
            raise FedAvgError(f"The model cannot take this data: {error}") from error

    def output_sizes(self, signature: str) -> dict[str, int]:
        details = self._runners[signature].get_output_details()
        return {name: int(np.prod(one["shape"])) for name, one in details.items()}

    def begin(self, broadcast: np.ndarray | None = None, kept: np.ndarray | None = None) -> None:
        if self.bundle.version == 1:
            return
        sizes = self.bundle.exchange or ExchangeSizes(1, 1, 1)
        vectors = {}
        for name, vector in {"broadcast": broadcast, "kept": kept}.items():
            size = getattr(sizes, name)
            vectors[name] = np.zeros(size, "f4") if vector is None else np.asarray(vector, "f4")
            if vectors[name].shape != (size,):
                raise FedAvgError(f"`{name}` must be a vector of {size:,} values.")
        self.call("begin", **vectors)

    def set_noise(self, key: int) -> None:
        self.call("set_noise", noise=np.array([key, 0], np.int32))

    def get_weights(self) -> np.ndarray:
        return self.call("get_weights", unused=_UNUSED)["weights"]

    def set_weights(self, weights: np.ndarray) -> None:
        weights = np.ascontiguousarray(weights, np.float32)
        if weights.shape != (self.bundle.num_weights,):
            raise FedAvgError(
                f"The model takes a vector of {self.bundle.num_weights:,} weights, "
                f"not an array of shape {weights.shape}."
            )
        self.call("set_weights", weights=weights)

    def _encode(self, x: np.ndarray) -> np.ndarray:
        self._encoded += len(x)
        self._progress(f"{self._encoded:,} examples so far")
        rows = as_features(x)[:, None]
        return np.concatenate([self.call("encode", x=row)["features"] for row in rows])

    def _taken(self, x: np.ndarray) -> np.ndarray:
        has_front = self.bundle.has_front
        return np.array(self._cache.rows(x, self._encode)) if has_front else as_features(x)

    def gradient(self, x: np.ndarray, y: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, float]:
        """Of the rows' mean loss, and that loss. It moves any batch statistics."""
        if self.bundle.version == 1:
            labels = float(np.count_nonzero(y[rows] != PADDING))
        else:
            names = ("y", "mask", "x") if self.bundle.version > 2 else ("y", "mask")
            labels = sum(
                self.call("count", **{name: chunk[name] for name in names})["count"].item()
                for chunk in self.chunks(x, y, rows)
            )
        totals = np.array([len(rows), labels], np.float32)
        gradient, loss = np.zeros(self.bundle.num_weights, np.float32), 0.0
        for index, chunk in enumerate(self.chunks(x, y, rows)):
            first_row = np.array([index * self.bundle.batch_size], np.int32)
            outputs = self.call("gradient", totals=totals, first_row=first_row, **chunk)
            gradient += outputs.pop("gradient")
            loss += outputs["loss"].item()
        return gradient, loss

    def chunks(
        self, x: np.ndarray, y: np.ndarray, rows: np.ndarray
    ) -> Iterator[dict[str, np.ndarray]]:
        """The given rows as inputs of the model's size, the last one padded and masked."""
        size = self.bundle.batch_size
        for first in range(0, len(rows), size):
            chosen = rows[first : first + size]
            mask = np.ones(size, np.float32)
            if len(chosen) < size:  # Real rows are safer padding than zeros, which may give NaN.
                mask[len(chosen) :] = 0
                chosen = np.resize(chosen, size)
            yield {"x": self._taken(x[chosen]), "y": y[chosen], "mask": mask}
