"""Writes every metric for each client, and the confusion matrix, as CSV files."""

from pathlib import Path
from typing import Any

from absl import flags

import tff_fedavg as fedavg
from tff_fedavg.config.goals import format_value

from . import config_flags
from .binary import say

_MOST_SHOWN = 20


def define_flags(values: flags.FlagValues) -> None:
    config_flags.define_source(values, "Labelled rows to score. Default: the run's test data.")
    flags.DEFINE_string("output_file", None, "Default: evaluation.csv in the run's folder.", values)


def _aligned(lines: list[list[Any]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(f"{c!s:>{w}}" for c, w in zip(line, widths, strict=True)) for line in lines
    )


def main(values: flags.FlagValues) -> None:
    if not values.run_dir:
        raise fedavg.FedAvgError("Give --run_dir.")
    values.set_default("output_file", str(Path(values.run_dir, "evaluation.csv")))
    path = config_flags.output_file(values)
    from tff_fedavg.evaluation.client_scores import write_csv, write_records

    scores = fedavg.evaluate(
        values.run_dir,
        config_flags.source(values) if values.dataset else None,
        values.model,
        round=values.round,
    )
    write_records(path, scores.rows)
    *own, whole = scores.rows
    metrics = list(whole)[2:10]
    lines = [
        [row["client"], row["examples"], *(format_value(name, row.get(name)) for name in metrics)]
        for row in [*own[:_MOST_SHOWN], whole]
    ]
    say(_aligned([["client", "examples", *metrics], *lines]))
    say(f"\nWrote {len(scores.rows):,} rows to {path}")
    if scores.confusion and scores.classes:
        counts = ([name, *row] for name, row in zip(scores.classes, scores.confusion, strict=True))
        matrix: list[Any] = [["true \\ predicted", *scores.classes], *counts]
        write_csv(confusion := path.with_name(f"{path.stem}_confusion.csv"), matrix)
        say(f"\n{_aligned(matrix)}\n" * (len(matrix) <= _MOST_SHOWN) + f"\nWrote {confusion}")
