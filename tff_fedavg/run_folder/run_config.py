"""config.json: what a run was started with, and whether new settings may resume it."""

import dataclasses
import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from tff_fedavg import config as settings
from tff_fedavg.config.serving import ServeConfig
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec
from tflite_client.files import reading_json

FORMAT_VERSION = 3
FILE_NAME = "config.json"
MODEL_DIFFERS = "the model differs"
_ON_REQUEST = (
    *("learning_rate", "learning_rate_decay", "server_learning_rate", "proximal_mu"),
    *("local_epochs", "local_steps", "batch_size", "eval_every", "clip_norm"),
    *("learning_rate_schedule", "warmup_rounds"),
)
"""What --allow_changes frees."""
_COHORT = ("client_fraction", "clients_per_round", "async_buffer")
"""It frees these too, except under DP, whose noise and cost are set for one cohort."""
_UNRECORDED = ("rounds", "allow_changes", "port")
SECTIONS = {"train": settings.TrainConfig, "data": settings.DataConfig, "serve": ServeConfig}


def describe(
    config: settings.TrainConfig,
    data: settings.DataConfig,
    spec: DataSpec,
    fingerprint: str | None,
    model: dict[str, Any],
    aggregator: Any = None,
    serve: dict[str, Any] | None = None,
    parts: dict[str, Any] | None = None,
    defaults: dict[str, Any] | None = None,
) -> dict[str, Any]:
    record = {
        "format_version": FORMAT_VERSION,
        "train": settings.to_json(config),
        "data": settings.to_json(data),
        "serve": serve,
        "data_fingerprint": fingerprint,
        "data_spec": spec.to_json(),
        "preprocessing": spec.preprocessing,
        "model": model,
        "aggregator": aggregator and type(aggregator).__name__,
        "parts": parts or {},
        "defaults": defaults or {},
    }
    return dict(json.loads(json.dumps(record)))


def read(folder: Path) -> dict[str, Any]:
    path = folder / FILE_NAME
    if not path.is_file():
        raise FedAvgError(f"{folder} is not a run's folder: it has no {FILE_NAME}.")
    with reading_json(path, "a run's settings", FORMAT_VERSION) as record:
        if record["format_version"] < 3 and record["train"].get("secure_range") == 1024:
            record["train"]["secure_range"] = None  # That was the default.
        if "defaults" not in record and (
            record["serve"] or record["data_spec"]["feature_names"] or record.get("preprocessing")
        ):
            record["data"].setdefault("split_by", "rows")  # There was no other.
        _fixed(record)  # Fails here, with the file's name, if a part is missing.
    return record


def stored_in(folder: str | os.PathLike[str] | None) -> dict[str, Any] | None:
    """The run that an --output_dir holds already, if it holds one."""
    return read(Path(folder)) if folder and Path(folder, FILE_NAME).is_file() else None


def keras_version(record: dict[str, Any]) -> int:
    return int(record["model"].get("keras", 2))


def _fixed(record: dict[str, Any]) -> dict[str, Any]:
    """All that must stay the same. A setting that the record predates had its default."""
    fixed, encoder = {}, record["data_spec"].get("encoder")
    for section, config_class in SECTIONS.items():
        for field in dataclasses.fields(config_class):
            if not field.metadata["may_change"]:
                fixed[section, field.name] = (record[section] or {}).get(field.name, field.default)
    return {
        "settings": fixed,
        "the command, train or serve,": record["serve"] is None,
        "the model": record["model"]["fingerprint"],
        "the data": (record["data_fingerprint"], record["data_spec"]["num_classes"]),
        "the aggregator": record["aggregator"],
        **({"the encoder": encoder["sha256"]} if encoder else {}),
        **{f"the code of --{k}": v["fingerprint"] for k, v in record.get("parts", {}).items()},
    }


def default_folder(record: dict[str, Any]) -> Path:
    """The same for any two commands of which one can resume the other."""
    defaults = {
        (section, field.name): field.default
        for section, config_class in SECTIONS.items()
        for field in dataclasses.fields(config_class)
    }
    fixed = _fixed(record)
    # Leaving defaults out keeps the name stable when a release adds a setting.
    fixed["settings"] = sorted((k, v) for k, v in fixed["settings"].items() if v != defaults[k])
    digest = hashlib.sha256(json.dumps(fixed).encode()).hexdigest()[:8]
    names = (record["data"]["dataset"], record["model"]["source"] or "model")
    return Path(
        "runs", "-".join([*(re.sub(r"\W+", "_", Path(name).name) for name in names), digest])
    )


def changed_settings(stored: dict[str, Any], record: dict[str, Any]) -> dict[str, list[Any]]:
    """The old and the new value of each setting of the rounds that differs."""
    pairs = {
        field.name: [
            (one[section] or {}).get(field.name, field.default) for one in (stored, record)
        ]
        for section in ("train", "serve")
        for field in dataclasses.fields(SECTIONS[section])
    }
    return {n: pair for n, pair in pairs.items() if pair[0] != pair[1] and n not in _UNRECORDED}


def with_settings(record: dict[str, Any], **train: Any) -> dict[str, Any]:
    return record | {"train": record["train"] | train}


def _freed(record: dict[str, Any]) -> tuple[str, ...]:
    train = record["train"]
    if not train.get("allow_changes"):
        return ()
    return _ON_REQUEST + (_COHORT if train["dp_noise_multiplier"] is None else ())


def differences(stored: dict[str, Any], record: dict[str, Any]) -> set[str]:
    """What keeps `record` from resuming the stored run."""
    old, new = _fixed(stored), _fixed(record)
    if "start" in stored["model"] and "start" in record["model"]:
        old["--initial_run"], new["--initial_run"] = (r["model"]["start"] for r in (stored, record))
    if stored["serve"]:  # The data's hash may not show these.
        for fixed, one in ((old, stored), (new, record)):
            spec, table = one["data_spec"], one.get("preprocessing") or {}
            form = table.get("columns") if stored.get("preprocessing") else None
            fixed["the preprocessing"] = form, spec["feature_mean"], spec["class_names"]
    old_settings, new_settings = old.pop("settings"), new.pop("settings")
    return {
        f"--{key[1]} was {old_settings[key]} and is now {value}"
        for key, value in new_settings.items()
        if value != old_settings[key] and key[1] not in _freed(record)
    } or {f"{part} differs" for part in old if old[part] != new.get(part)}


def check_resumable(folder: Path, record: dict[str, Any]) -> None:
    stored = read(folder)
    if found := differences(stored, record):
        if MODEL_DIFFERS in found and keras_version(stored) != keras_version(record):
            found.add(f"the run is on Keras {keras_version(stored)}")
        is_a_choice = not differences(stored, with_settings(record, allow_changes=True))
        raise FedAvgError(
            f"{folder} holds a run with other settings: {'; '.join(sorted(found))}. "
            "Use the same settings to resume it, or another --output_dir."
            + " To go on with the new ones, add --allow_changes." * is_a_choice
            + " An earlier release began it, and CHANGELOG.md says what has changed since."
            * (stored["format_version"] < FORMAT_VERSION)
        )
