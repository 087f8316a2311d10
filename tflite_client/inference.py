"""Predicts with the plain model that `export --inference` adds to a bundle."""

import os
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tflite_client.bundle import INFERENCE_FILE, Bundle, file_sha256
from tflite_client.datasets import read_examples
from tflite_client.errors import FedAvgError, reading
from tflite_client.examples import DataSpec, as_features
from tflite_client.native_logs import quiet_stderr
from tflite_client.predictions import Predictions, in_users_terms
from tflite_client.tables.preprocessing import Preprocessing


def raw_numbers(x: np.ndarray, spec: DataSpec) -> np.ndarray:
    """Undoes the preprocessing of a table of numbers. NaN stands for a missing one."""
    unscaled = iter((x * np.array(spec.feature_scale or 1) + np.array(spec.feature_mean or 0)).T)
    columns = []
    for column in Preprocessing.of(spec).columns:
        values, *mark = (next(unscaled) for _ in column.feature_names())
        columns.append(np.where(mark[0] > 0.5, np.nan, values) if mark else values)
    return np.stack(columns, 1).astype(np.float32)


class InferenceModel:
    """One thread may use it at a time."""

    def __init__(self, bundle: "Bundle | str | os.PathLike[str]", threads: int = 1) -> None:
        self.bundle = bundle if isinstance(bundle, Bundle) else Bundle.open(bundle)
        path = self.bundle.folder / INFERENCE_FILE
        self._form = self.bundle.manifest.get("inference") or {}
        if not self._form or not path.is_file():
            raise FedAvgError(f"{self.bundle.folder} has no {path.name}. Export with --inference.")
        with reading(path, "a TFLite model"), quiet_stderr():
            if file_sha256(path) != self._form["sha256"]:
                raise FedAvgError(f"{path} does not have the hash in its manifest. Export again.")
            self._interpreter = Interpreter(str(path), num_threads=threads)
            self._interpreter.allocate_tensors()
        self._input = self._interpreter.get_input_details()[0]["index"]
        self._output = self._interpreter.get_output_details()[0]["index"]

    def infer(self, x: np.ndarray) -> np.ndarray:
        """Probabilities, or numbers, for prepared examples."""
        is_raw = self._form["input"] == "raw"
        spec, outputs = self.bundle.spec, []
        x = np.asarray(x)
        if x.shape[1:] != spec.input_shape and spec.is_weighted:
            x = x[:, :-1].reshape(-1, *spec.input_shape)
        for row in raw_numbers(x, self.bundle.spec) if is_raw else x:
            self._interpreter.set_tensor(self._input, as_features(row[None]))
            try:
                self._interpreter.invoke()
            except RuntimeError as error:
                raise FedAvgError(f"The model cannot take this data: {error}") from error
            outputs.append(self._interpreter.get_tensor(self._output))
        return np.concatenate(outputs)

    def predict(self, rows: Any) -> Predictions:
        """As `Trainer.predict`."""
        x, *_, places = read_examples(rows, spec := self.bundle.spec, labelled=False)
        return in_users_terms(self.infer(x), self.bundle.output_kind, spec, x) | dict(places)
