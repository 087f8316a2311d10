"""Fits a table's preprocessing to a summary: of the training rows, or of a survey's total."""

import logging
import math
from typing import Any

import numpy as np

from tff_fedavg.data import targets
from tff_fedavg.data.limits import MAX_CLASSES
from tflite_client.errors import FedAvgError
from tflite_client.tables import kinds, labels
from tflite_client.tables.columns import KINDS, Column
from tflite_client.tables.options import Options, in_order
from tflite_client.tables.preprocessing import Preprocessing
from tflite_client.tables.summaries import Summary

_MOST_LINES = 40
_REMEDIES = {
    kinds.COUNTER: "name it in --numeric_columns",
    kinds.IDENTIFIER: "name it in --category_columns",
}
_LOGGER = logging.getLogger(__name__)


def classes_of(spelled: list[str], options: Options, source: object) -> tuple[str, ...]:
    names = {labels.class_key(name): name for name in sorted(spelled, reverse=True)}
    if not 2 <= len(names) <= MAX_CLASSES:
        raise FedAvgError(
            f"{source}: '{options.label_columns[0]}' has {len(names):,} distinct labels; there "
            f"must be 2 to {MAX_CLASSES:,}. For a quantity give --task=regression."
        )
    return tuple(in_order(names.values()))


def fit(
    summary: Summary, options: Options, standardise: bool, source: object, **more: Any
) -> Preprocessing:
    """A column whose `kind` is none of `KINDS` is left out, for that reason."""
    parts = {part["name"]: part for part in summary["columns"]}
    found = {
        name: KINDS[kind].fit(name, part, standardise) if (kind := part["kind"]) in KINDS else kind
        for name, part in parts.items()
    }
    left_out = tuple((name, why) for name, why in found.items() if isinstance(why, str))
    for name, why in left_out:
        if why not in (kinds.EMPTY, kinds.IGNORED, kinds.GROUP):
            remedy = _REMEDIES.get(why, "declare it in a --schema")
            _LOGGER.warning("The column '%s' is left out: %s. To keep it, %s.", name, why, remedy)
    if not (columns := tuple(one for one in found.values() if isinstance(one, Column))):
        raise FedAvgError(f"{source} has no feature columns.")
    if options.targets == "one_hot":
        more["classes"] = options.label_columns
    elif "classes" in summary:
        more["classes"] = classes_of(summary["classes"], options, source)
    elif options.targets == "survival":
        time = summary["targets"][0]
        more |= targets.size_of_times(time.get("mean", 1), math.sqrt(time.get("variance", 1)))
    elif options.targets in ("numbers", "any") and standardise:
        sizes = np.array([(t.get("mean", 0), t.get("variance", 1)) for t in summary["targets"]])
        more |= targets.size_of(sizes[:, 0], np.sqrt(sizes[:, 1]))
    more["filled_columns"] = tuple(one.name for one in columns if parts[one.name]["is_filled"])
    more |= {key: summary[key] for key in ("decimal_mark", "separator") if key in summary}
    rows, worth = summary["rows"], summary["effective_rows"]
    more["fitted_rows"] = 2.0 ** round(math.log2(rows))  # It reaches the sites, so it is rough.
    more["design_effect"] = max(float(f"{rows / max(worth, 1):.2g}"), 1.0)
    width = 0 if options.header else summary["width"]
    return Preprocessing(
        options, columns, left_out=left_out, width=width, checks_values=True, **more
    )


def log_columns(preprocessing: Preprocessing) -> None:
    lines = preprocessing.describe()
    if len(lines) > _MOST_LINES:
        others = [line for line in lines if not line[1].startswith("number")]
        numbers = [(f"{len(lines) - len(others):,} columns", "numbers")] * (others != lines)
        lines = numbers + others[-_MOST_LINES:]
    width = min(max(len(name) for name, _ in lines), 30)
    _LOGGER.info("Columns:\n%s", "\n".join(f"  {name:<{width}}  {how}" for name, how in lines))
