"""Finds a pretrained encoder's files: on Hugging Face, in a folder, or in a run that used it."""

import contextlib
import functools
import importlib.util
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tflite_client.bundle import file_sha256
from tflite_client.errors import FedAvgError, first_line, reading
from tflite_client.tables.columns.tokens import packed_tokenizer

Record = Mapping[str, Any]
"""What a run keeps of its encoder, as its spec's `encoder`."""
_SCHEME, _WEIGHTS, _TOKENIZER = "hf://", "model.safetensors", "tokenizer.json"
_FILES = ["config.json", _WEIGHTS, _TOKENIZER, "preprocessor_config.json", "1_Pooling/config.json"]
_PILLOW_FILTERS = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3}
_PLACES: dict[str, Path] = {}
"""By the weights' hash. Where they lie now is no part of a run."""
_RUNS: dict[str, Path] = {}
_LOGGER = logging.getLogger(__name__)


class Found(NamedTuple):
    record: Record
    tokenizer: str | None


def require_extra() -> None:
    if not all(map(importlib.util.find_spec, ("keras_hub", "huggingface_hub", "safetensors"))):
        raise FedAvgError(
            "A pretrained encoder needs the extra `pretrained`. In the project's folder, run "
            "pip install '.[pretrained]'."
        )


def _downloaded(name: str) -> Path:
    """The copy at hand wins, so that a model does not change between two commands."""
    from huggingface_hub import errors, snapshot_download

    repository, _, revision = name.removeprefix(_SCHEME).partition("@")
    fetch = functools.partial(
        snapshot_download, repository, revision=revision or None, allow_patterns=_FILES
    )
    with contextlib.suppress(Exception):
        if ((folder := Path(fetch(local_files_only=True))) / _WEIGHTS).exists():
            return folder
    _LOGGER.info("Downloading %s.", name)
    try:
        return Path(fetch())
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, ValueError) as error:
        raise FedAvgError(
            f"Hugging Face has no model {name} that is open to you. Check the name, or log in "
            "with `hf auth login`."
        ) from error
    except Exception as error:
        raise FedAvgError(
            f"Cannot download {name}: {first_line(error)} Connect to the internet once, or "
            f"download its files on another computer and give their folder in place of {name}."
        ) from error


def _json(path: Path) -> dict[str, Any]:
    with reading(path, "a model's settings"):
        return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _image_form(folder: Path) -> dict[str, Any] | None:
    """Images are resized to `resized`, and then their middle `size` pixels are taken."""
    if timm := _json(folder / "config.json").get("pretrained_cfg"):
        size, method = timm["input_size"][-1], _PILLOW_FILTERS.get(timm["interpolation"], 3)
        sizes = {"size": size, "resized": int(size / timm.get("crop_pct", 1))}
        crops = timm.get("crop_mode") != "squash"
        return sizes | {"crops": crops, "filter": method, "mean": timm["mean"], "std": timm["std"]}
    if not (given := _json(folder / "preprocessor_config.json")):
        return None

    def side(value: Any) -> int:
        return int(value if isinstance(value, int) else next(iter(value.values())))

    resized, crops = side(given["size"]), bool(given.get("do_center_crop"))
    sizes = {"size": side(given["crop_size"]) if crops else resized, "resized": resized}
    scaling = {"mean": given.get("image_mean", [0] * 3), "std": given.get("image_std", [1] * 3)}
    return sizes | {"crops": crops, "filter": given.get("resample", 2), **scaling}


@functools.cache
def _hash(path: Path, modified: int) -> str:
    return file_sha256(path)


def _in_run(folder: Path, run: dict[str, Any]) -> Found:
    if not (record := run["data_spec"].get("encoder")):
        raise FedAvgError(f"{folder} is a run that has no pretrained encoder.")
    _PLACES[record["sha256"]] = folder
    columns = (run["preprocessing"] or {}).get("columns", ())
    return Found(record, next((one["tokenizer"] for one in columns if "tokenizer" in one), None))


def find_in_run(name: str, folder: Path) -> None:
    """Has the run's own copy stand in for the encoder of this name."""
    _RUNS[name] = folder


def find(name: str) -> Found:
    require_extra()
    name = str(_RUNS[name]) if name in _RUNS and _RUNS[name].exists() else name
    is_on_hub = name.startswith(_SCHEME)
    if not (folder := _downloaded(name) if is_on_hub else Path(name).expanduser()).is_dir():
        raise FedAvgError(f"There is no folder {name}. For Hugging Face, write {_SCHEME}{name}.")
    if "data_spec" in (config := _json(folder / "config.json")):
        return _in_run(folder, config)
    if not (config and (folder / _WEIGHTS).is_file()):
        raise FedAvgError(f"{name} needs the files config.json and {_WEIGHTS}.")
    record: dict[str, Any] = {
        "name": name if is_on_hub else str(folder.absolute()),
        "revision": folder.name if is_on_hub else None,
        "sha256": _hash(folder / _WEIGHTS, (folder / _WEIGHTS).stat().st_mtime_ns),
    }
    _PLACES[record["sha256"]] = folder
    with reading(folder, "a pretrained model"):
        if form := _image_form(folder):
            return Found(record | {"image": form}, None)
        if not (folder / _TOKENIZER).is_file():
            raise FedAvgError(f"{name} has no {_TOKENIZER}, and no settings for images.")
        takes_first = _json(folder / "1_Pooling/config.json").get("pooling_mode_cls_token")
        record["pooling"] = "first" if takes_first else "mean"
        record["longest"] = config.get("max_position_embeddings", 512)
        return Found(record, packed_tokenizer((folder / _TOKENIZER).read_bytes()))


def place_of(record: Record) -> Path:
    """The folder with its files, or that of a run."""
    require_extra()
    if not (record["sha256"] in _PLACES and _PLACES[record["sha256"]].exists()):
        revision = f"@{record['revision']}" * bool(record["revision"])
        if find(record["name"].partition("@")[0] + revision).record["sha256"] != record["sha256"]:
            raise FedAvgError(f"{record['name']} has other weights than the run began with.")
    return _PLACES[record["sha256"]]


def for_devices(record: Record | None) -> Record | None:
    """Without the server's own paths."""
    if record is None or record["name"].startswith(_SCHEME):
        return record
    return {**record, "name": Path(record["name"]).name}
