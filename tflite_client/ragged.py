"""Sequences of unequal length, and the padding that makes one array of them."""

import pickle
from typing import IO, Any

import numpy as np

from tflite_client.errors import FedAvgError


def is_ragged(values: Any) -> bool:
    is_listed = isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype("O")
    if not (is_listed and len(values) and all(np.ndim(one) for one in values)):
        return False
    return len(set(map(len, values))) > 1


def padded(values: Any, length: int | None = None, fill: int = 0, source: str = "") -> np.ndarray:
    """To `length`, or else to the longest. Anything that is no sequences comes back as it is."""
    if not (len(values) and np.ndim(values[0])):
        return np.asarray(values)
    if isinstance(values, np.ndarray) and values.dtype != object and values.shape[1] == length:
        return values
    rows = list(map(np.asarray, values))
    longest = max(rows, key=len)
    if len(longest) > (length := length or len(longest)):
        raise FedAvgError(f"{source}: a sequence has {len(longest)} steps, and the model {length}.")
    kind = np.result_type(*{row.dtype for row in rows if len(row)} or {np.dtype("f")})
    whole = np.full((len(rows), length, *longest.shape[1:]), fill, np.int32 if fill else kind)
    for place, row in enumerate(rows):
        if len(row) and (row.shape[1:] != longest.shape[1:] or (fill and (row % 1).any())):
            raise FedAvgError(f"{source}: the steps of example {place} are unlike the others.")
        whole[place, : len(row)] = row if len(row) else fill
    return whole


class _ArraysOnly(pickle.Unpickler):
    """NumPy pickles an array of sequences. A pickle that names anything else could run code."""

    def find_class(self, module: str, name: str) -> Any:
        is_numpys = module in ("numpy", "numpy.core.multiarray", "numpy._core.multiarray")
        if not (is_numpys and name in ("ndarray", "dtype", "_reconstruct", "scalar")):
            raise ValueError(f"it holds Python objects ({name}). Save numbers or text")
        return super().find_class(module, name)


def read_array(file: IO[bytes]) -> np.ndarray:
    """One of an .npz file's."""
    form = np.lib.format
    is_first = form.read_magic(file) == (1, 0)
    *_, dtype = (form.read_array_header_1_0 if is_first else form.read_array_header_2_0)(file)
    if dtype.hasobject:
        return np.asarray(_ArraysOnly(file).load())
    file.seek(0)
    return form.read_array(file)
