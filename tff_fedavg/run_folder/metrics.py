"""What is recorded of each round, and of the run as a whole."""

import csv
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tff_fedavg.config.goals import Goal
from tflite_client.errors import reading

HALVES, VALIDATION = ("half1", "half2"), "validation"
Cells = Mapping[str, float | None]


class _WithWeights:
    """They are no field, so that a run's history neither holds nor prints them."""

    __slots__ = ("_last_round", "_read_weights", "_stop")

    def stop(self) -> None:
        """For `on_round`: makes this round the last. The run then finishes as usual."""
        getattr(self, "_stop", lambda: None)()

    @property
    def last_round(self) -> int | None:
        """For `on_round`: the run's --rounds."""
        return getattr(self, "_last_round", None)

    @property
    def weights(self) -> list[np.ndarray] | None:
        """For `on_round`: a copy of the model's after this round, in `get_weights()` order."""
        return getattr(self, "_read_weights", lambda: None)()


@dataclasses.dataclass(frozen=True, slots=True)
class RoundMetrics(_WithWeights):
    """One row of metrics.csv; docs/run-folder.md explains the columns."""

    round: int
    clients: int
    examples: int | None
    train_loss: float | None
    test_loss: float | None
    test_accuracy: float | None
    bytes_up: int
    bytes_down: int
    train_seconds: float | None
    selected: int
    dropped: int
    rejected: int
    client_accuracy_worst: float | None = None
    client_accuracy_p10: float | None = None
    client_accuracy_median: float | None = None
    abandoned: int = 0
    epsilon: float | None = None
    cut_share: float | None = None
    task_metrics: Mapping[str, float | None] = dataclasses.field(default_factory=dict, hash=False)
    """The task's test metrics other than accuracy. Each has the column test_NAME."""
    part_metrics: Cells = dataclasses.field(default_factory=dict, hash=False)
    """By column: those on the validation examples, or on each half of the test's."""

    def cells(self) -> dict[str, float | None]:
        own = {f"test_{name}": value for name, value in self.task_metrics.items()}
        return {name: getattr(self, name) for name in COLUMNS} | own | dict(self.part_metrics)

    def test_values(self) -> dict[str, float | None]:
        """The test loss and every metric, by name. It is empty if the round was not evaluated."""
        if self.test_loss is None and self.test_accuracy is None:
            return {}
        accuracy = {} if self.test_accuracy is None else {"accuracy": self.test_accuracy}
        return {**accuracy, **self.task_metrics, "loss": self.test_loss}

    def choosing_value(self, metric: str) -> float | None:
        """What the best round and the target go by."""
        return self.part_metrics.get(f"{VALIDATION}_{metric}", self.test_values().get(metric))

    def with_weights(
        self, read: Callable[[], list[np.ndarray]], last: int, stop: Callable[[], None]
    ) -> "RoundMetrics":
        copy = dataclasses.replace(self)
        object.__setattr__(copy, "_stop", stop)
        object.__setattr__(copy, "_last_round", last)
        object.__setattr__(copy, "_read_weights", read)
        return copy


COLUMNS = [field.name for field in dataclasses.fields(RoundMetrics)][:-2]
_WHOLE = {field.name for field in dataclasses.fields(RoundMetrics) if field.type is int}


def columns_of(history: Sequence[RoundMetrics]) -> list[str]:
    own = dict.fromkeys(f"test_{name}" for metrics in history for name in metrics.task_metrics)
    return [*COLUMNS, *own, *dict.fromkeys(name for one in history for name in one.part_metrics)]


def to_table(history: Sequence[RoundMetrics]) -> np.ndarray:
    """A record array in which NaN stands for an empty cell."""
    columns = columns_of(history)
    cells = (map(metrics.cells().get, columns) for metrics in history)
    rows = [tuple(np.nan if value is None else value for value in row) for row in cells]
    return np.array(rows, [(name, np.int64 if name in _WHOLE else np.float64) for name in columns])


def from_table(table: np.ndarray) -> list[RoundMetrics]:
    names = table.dtype.names or ()
    rows: list[dict[str, Any]] = [
        {name: None if value != value else value for name, value in zip(names, row, strict=True)}
        for row in table.tolist()
    ]
    for row in rows:
        row["examples"] = None if row["examples"] is None else int(row["examples"])
        others = {name: row.pop(name) for name in names if name not in COLUMNS}
        others = others if row["test_loss"] is not None else {}
        row["task_metrics"] = {n[5:]: v for n, v in others.items() if n.startswith("test_")}
        row["part_metrics"] = {
            n: v for n, v in others.items() if n[:5] != "test_" and v is not None
        }
    return [RoundMetrics(**row) for row in rows]


def read_cells(folder: Path) -> list[Cells]:
    """Each row of a run's metrics.csv."""
    path = folder / "metrics.csv"
    with reading(path, "a run's metrics"), path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file)
        return [{name: float(cell) if cell else None for name, cell in row.items()} for row in rows]


def read_columns(folder: Path, *names: str) -> list[np.ndarray]:
    """With NaN for an empty cell."""
    rows = read_cells(folder)
    with reading(folder / "metrics.csv", "a run's metrics"):
        return [np.array([row[name] for row in rows], float) for name in names]


def metrics_in(folder: Path) -> list[str]:
    """The test metrics that a run has recorded."""
    filled = (name for row in read_cells(folder) for name, one in row.items() if one is not None)
    return [n.removeprefix("test_") for n in dict.fromkeys(filled) if n.startswith("test_")]


def rounds_to_target(history: Sequence[RoundMetrics], goal: Goal) -> int | None:
    """The first evaluated round that reaches the target."""
    return next((metrics.round for metrics in history if reaches(metrics, goal)), None)


def reaches(metrics: RoundMetrics, goal: Goal) -> bool:
    return goal.is_reached(metrics.choosing_value(goal.metric))
