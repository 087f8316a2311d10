"""Epsilon holds only if what a run starts from is public, or has been paid for."""

import os
from pathlib import Path
from typing import Any

from tff_fedavg.algorithm.fedavg import cohort_size
from tff_fedavg.config import TrainConfig
from tff_fedavg.models.loading import ModelSource
from tff_fedavg.privacy import ledger
from tff_fedavg.privacy.accounting import Rounds
from tff_fedavg.run_folder import results, run_config
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec


def is_fitted(spec: DataSpec) -> bool:
    """Whether it holds statistics of somebody's rows, rather than what a person typed."""
    table = spec.preprocessing or {}
    keys = {key for column in table.get("columns", ()) for key in column}
    has_statistics = spec.feature_mean or keys & {"mean", "categories", "codes", "length"}
    return bool((has_statistics or spec.target_mean) and not table.get("is_typed"))


def _run_of(model: ModelSource) -> Path | None:
    path = Path(model).expanduser() if isinstance(model, str | os.PathLike) else Path()
    is_result = path.name in (results.MODEL_FILE, results.RAW_MODEL_FILE)
    return path.parent if is_result and (path.parent / results.SUMMARY_FILE).exists() else None


def _usual_round(record: dict[str, Any]) -> Rounds:
    train, clients = record["train"], record["data"]["num_clients"]
    rate = None if record["serve"] else cohort_size(train["client_fraction"], clients) / clients
    return Rounds(train["dp_noise_multiplier"], rate)


def spent_before(
    config: TrainConfig, model: ModelSource, initial_run: Path | None = None
) -> list[Rounds]:
    """By the run that the model comes from, if that is known."""
    folder = initial_run or _run_of(model)
    if not (folder and config.is_private) or config.public_start:
        return []
    if (record := run_config.read(folder))["train"]["dp_noise_multiplier"] is None:
        raise FedAvgError(
            f"{folder} was trained without differential privacy, so no epsilon holds for the "
            "people in its data. If none of them is in this run, or that data is public, give "
            "--public_start."
        )
    rounds, others, _ = ledger.read(folder, _usual_round(record))
    return [*others, *rounds]
