"""Frozen variables: rounding them, and saving which they are.

Keras saves that for whole layers only, so it is kept in the .keras file's zip comment.
"""

import json
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tff_fedavg.core import eight_bits, keras_versions
from tff_fedavg.core.pure_model import PureModel

_KEY = "tff_fedavg_frozen_1"
"""It ends in the format's version."""


def bits_for(model: PureModel, given: int | None) -> int:
    return given or (8 if model.spec.encoder else 32)


def round_to_8_bits(model: PureModel) -> None:
    model.set_frozen(eight_bits.rounded(np.asarray(one.numpy())) for one in model.frozen)


def _stored(model: Any) -> list[Any]:
    """Keras merges adapters into their kernels as it saves, and may load a model without them."""
    return [variable for variable in model.weights if not variable.name.startswith("lora_")]


def note_in(path: Path, model: Any) -> None:
    trainable = set(map(id, model.trainable_weights))
    places = [place for place, one in enumerate(_stored(model)) if id(one) not in trainable]
    if places and keras_versions.is_keras_3(model):
        with zipfile.ZipFile(path, "a") as archive:
            archive.comment = json.dumps({_KEY: places}, separators=(",", ":")).encode()


def freeze(variables: Sequence[Any], places: Iterable[int]) -> None:
    for place in places:
        variables[place].trainable = False


def restore_from(path: Path, model: Any) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if _KEY.encode() in archive.comment:
                freeze(_stored(model), json.loads(archive.comment)[_KEY])
