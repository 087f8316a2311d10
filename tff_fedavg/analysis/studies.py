"""`study`: several variants of one run, each over seeds, as a table and a plot."""

import dataclasses
import itertools
import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tff_fedavg.analysis.plot import plot_runs
from tff_fedavg.analysis.sweeps import markdown_table, require_new_models, save_table
from tff_fedavg.config import TrainConfig, rules
from tff_fedavg.config.goals import format_value
from tff_fedavg.data.population import FederatedData
from tff_fedavg.models.loading import ModelSource, papers_default
from tff_fedavg.run_folder import locking
from tff_fedavg.run_folder.metrics import metrics_in
from tff_fedavg.training.loop import train
from tff_fedavg.training.outcome import without_diagnoses
from tflite_client.errors import DivergedError, FedAvgError

_LOGGER = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class StudyRow:
    variant: str
    seed: int
    metric: str | None
    final: float | None
    best: float | None
    """The three are None for a run that diverged."""
    run_dir: str


def _run(
    data: FederatedData, model: ModelSource, label: str, config: TrainConfig, path: Path
) -> StudyRow:
    name = "/".join(path.parts[-2:])
    try:
        result = train(data, model, config, path)
    except DivergedError:
        _LOGGER.info("%s, seed %d: diverged.", label, config.seed)
        return StudyRow(label, config.seed, None, None, None, name)
    final = result.history[-1].test_values().get(result.metric)
    _LOGGER.info("%s, seed %d: %s.", label, config.seed, format_value(result.metric, final))
    return StudyRow(label, config.seed, result.metric, final, result.best, name)


def markdown(rows: Sequence[StudyRow]) -> str:
    metric = next((row.metric for row in rows if row.metric), "metric")
    lines = [["variant", f"mean final {metric}", "lowest", "highest", "diverged"]]
    for label in dict.fromkeys(row.variant for row in rows):
        own = [row for row in rows if row.variant == label]
        finals = [row.final for row in own if row.final is not None]
        spread = [np.mean(finals), min(finals), max(finals)] if finals else [None] * 3
        cells = [format_value(metric, value) for value in spread]
        diverged = sum(row.metric is None for row in own)
        lines.append([label.replace("|", "\\|"), *cells, f"{diverged} of {len(own)}"])
    return markdown_table(lines)


def study(
    data: FederatedData,
    model: ModelSource,
    variants: Mapping[str, TrainConfig],
    seeds: Sequence[int],
    output_dir: str | os.PathLike[str],
    *,
    lowest: float | None = None,
) -> list[StudyRow]:
    """Trains each variant with each seed, or resumes. `lowest` is the bottom of the plot."""
    folder = Path(output_dir)
    names = {label: re.sub(r"\W+", "_", label).lower() for label in variants}
    if not (variants and seeds) or len(set(names.values())) < len(names):
        raise FedAvgError("A study needs seeds, and variants whose labels differ in their letters.")
    for config in variants.values():
        rules.check(train=config, command="study", has_test_data=data.test is not None)
    require_new_models(model, folder)
    model = papers_default(model, data.spec)  # Variants share it, and some name an optimiser.
    with locking.exclusive(folder), without_diagnoses():
        rows = []
        for (label, config), seed in itertools.product(variants.items(), seeds):
            path = folder / names[label] / f"seed={seed}"
            rows.append(_run(data, model, label, dataclasses.replace(config, seed=seed), path))
        header = [field.name for field in dataclasses.fields(StudyRow)]
        save_table(folder / "study", [header, *map(dataclasses.astuple, rows)], markdown(rows))
        # A run that diverged would end its variant's mean early, so the table alone counts it.
        lasted = {row.variant for row in rows if row.metric}
        drawn = [row for row in rows if row.metric or row.variant not in lasted]
        if drawn := [row for row in drawn if metrics_in(folder / row.run_dir)]:
            runs, labels = [folder / row.run_dir for row in drawn], [row.variant for row in drawn]
            plot_runs(runs, folder / "study.png", labels=labels, lowest=lowest)
    return rows
