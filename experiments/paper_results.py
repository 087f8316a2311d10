"""What one cell gave with one seed, kept so that it outlives the run folders.

A new result is a file of its own, so that several commands can share a folder. `fold` gathers
those into one table for each experiment.
"""

import csv
import dataclasses
import glob
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tflite_client.errors import reading, refuse_newer
from tflite_client.files import atomic_path

from .paper_cells import Cell

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Result:
    seed: int
    learning_rate: float
    """The best one."""
    rounds_to_target: float | None
    best_rate_on_edge: bool
    trials: list[dict[str, Any]]
    """As in a sweep's summary.json."""
    curve: list[tuple[int, float]]
    """Test accuracy by round. With a target, it is the running best of all rates."""

    @property
    def best_accuracy(self) -> float:
        return max((accuracy for _, accuracy in self.curve), default=0.0)

    @property
    def best_trial(self) -> dict[str, Any]:
        return {trial["learning_rate"]: trial for trial in self.trials}[self.learning_rate]


_FIELDS = [field.name for field in dataclasses.fields(Result)]


def _stem(cell: Cell) -> str:
    return "_".join(cell.words) + "_seed="


def save(cell: Cell, result: Result, folder: Path) -> None:
    record = {"format_version": FORMAT_VERSION, **dataclasses.asdict(result)}
    with atomic_path(folder / "cells" / f"{_stem(cell)}{result.seed}.json") as partial:
        partial.write_text(json.dumps(record) + "\n", "utf-8")


def _parse(record: dict[str, Any], path: Path) -> Result:
    refuse_newer(path, record["format_version"], FORMAT_VERSION)
    record["curve"] = [(int(number), float(accuracy)) for number, accuracy in record["curve"]]
    result = Result(**{name: record[name] for name in _FIELDS})
    if result.learning_rate not in [trial["learning_rate"] for trial in result.trials]:
        raise ValueError("its best rate is not among its trials")
    return result


def _loose_files(cell: Cell, folder: Path) -> list[Path]:
    return list((folder / "cells").glob(glob.escape(_stem(cell)) + "*.json"))


def load(cell: Cell, folder: Path) -> list[Result]:
    """One for each seed that was run. A cell may stand in another experiment's table."""
    csv.field_size_limit(2**26)  # A curve is one field.
    found = []
    for path in sorted((folder / "cells").glob("*.csv")):
        with reading(path, "a table of results"), path.open(newline="", encoding="utf-8") as file:
            own = (row for row in csv.DictReader(file) if row.pop("cell") == cell.name)
            found += [_parse({k: json.loads(v) for k, v in row.items()}, path) for row in own]
    for path in _loose_files(cell, folder):  # Last, since they are newer than any table.
        with reading(path, "a cell's result"):
            found.append(_parse(json.loads(path.read_bytes()), path))
    by_seed = {result.seed: result for result in found}
    return [by_seed[seed] for seed in sorted(by_seed)]


def fold(experiments: dict[str, Sequence[Cell]], folder: Path) -> None:
    """A cell that several experiments share goes into the first one's table."""
    owners: dict[str, tuple[str, Cell]] = {}
    for name, cells in experiments.items():
        for cell in cells:
            owners.setdefault(cell.name, (name, cell))
    loose = [path for _, cell in owners.values() for path in _loose_files(cell, folder)]
    for name in experiments:
        rows = [
            [FORMAT_VERSION, cell.name, *(json.dumps(getattr(result, key)) for key in _FIELDS)]
            for owner, cell in owners.values()
            if owner == name
            for result in load(cell, folder)
        ]
        if rows:
            path = folder / "cells" / f"{name}.csv"
            with (
                atomic_path(path) as partial,
                partial.open("w", newline="", encoding="utf-8") as file,
            ):
                header = ["format_version", "cell", *_FIELDS]
                csv.writer(file, lineterminator="\n").writerows([header, *rows])
    for path in loose:
        path.unlink()
