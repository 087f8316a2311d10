"""The weights that training never moves. They are stored once, and no checkpoint has them."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from tff_fedavg.core import eight_bits
from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.run_folder import history
from tflite_client.errors import reading, refuse_newer
from tflite_client.files import atomic_path

FILE = Path(history.FOLDER, "frozen.npz")
FORMAT_VERSION = 1


def _arrays(model: PureModel) -> Iterator[tuple[str, np.ndarray]]:
    for place, variable in enumerate(model.frozen):
        values, packed = np.asarray(variable.numpy()), None
        if values.size >= eight_bits.LEAST_SIZE and values.dtype == np.float32:
            packed = eight_bits.packed(values, eight_bits.channel_axis(values))
        if packed and np.array_equal(packed.values, values):
            yield f"scales_{place}", packed.scales
            values = packed.whole
        yield f"arr_{place}", values


def save(folder: Path, model: PureModel) -> None:
    if model.frozen:
        with atomic_path(folder / FILE) as partial:
            np.savez(partial, format_version=FORMAT_VERSION, **dict(_arrays(model)))  # type: ignore[arg-type]


def _values(file: Mapping[str, np.ndarray], place: int) -> np.ndarray:
    stored, scales = file[f"arr_{place}"], file.get(f"scales_{place}")
    return stored if scales is None else stored * scales


def restore(folder: Path, model: PureModel) -> None:
    path = folder / FILE
    with reading(path, "this model's frozen weights"), np.load(path) as file:
        refuse_newer(path, int(file["format_version"]), FORMAT_VERSION)
        count = sum(name.startswith("arr_") for name in file)
        model.set_frozen(_values(file, place) for place in range(count))
