"""Every metric for each client, and the confusion matrix: a run's evaluation.json."""

import csv
import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tff_fedavg.evaluation.evaluator import Evaluation, Evaluator, WeightsOf, added
from tff_fedavg.run_folder.results import SCORES_FILE
from tff_fedavg.tasks import class_weights
from tff_fedavg.tasks.task import Sums
from tflite_client.examples import DataSpec
from tflite_client.files import as_cell, atomic_path, reading_json, write_json

FORMAT_VERSION = 1
ALL = "all"
MOST_SCORED = 2000
Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Scores:
    rows: list[Row]
    """Each has `client`, `examples`, the metrics and `loss`. The last is of `all`."""
    classes: list[str] | None = None
    confusion: list[list[float]] | None = None
    """A row for each true class, and a column for each predicted one."""
    baselines: list[Row] | None = None
    """For each of the `rows`, the metrics of the best constant prediction on its own examples."""

    def save(self, folder: Path, rounds: int) -> None:
        content = {"format_version": FORMAT_VERSION, "rounds": rounds, **dataclasses.asdict(self)}
        write_json(folder / SCORES_FILE, content)

    @classmethod
    def load(cls, folder: Path, rounds: int) -> "Scores | None":
        """None unless the folder has them for that round."""
        if not (path := folder / SCORES_FILE).is_file():
            return None
        with reading_json(path, "a run's scores", FORMAT_VERSION) as content:
            scores = cls(
                content["rows"], content["classes"], content["confusion"], content.get("baselines")
            )
            return scores if content["rounds"] == rounds else None


def row_name(client_id: str) -> str:
    """A client must not pass for the total."""
    return f"{client_id} (a client)" if client_id.casefold() == ALL else client_id


def _row(client: str, examples: float, found: Evaluation | None) -> Row:
    if found is None:
        return {"client": client, "examples": 0}
    loss = found.loss if np.isfinite(found.loss) else None
    return {"client": client, "examples": int(examples), **found.metrics, "loss": loss}


def _scores(
    spec: DataSpec,
    whole: Evaluation,
    examples: float,
    each: Iterable[tuple[str, float, Evaluation | None]],
) -> Scores:
    lines = [*((row_name(name), count, one) for name, count, one in each), (ALL, examples, whole)]
    rows = [_row(*line) for line in lines]
    baselines = [dict(found.baseline) if found else {} for *_, found in lines]
    if "confusion" not in whole.sums:
        return Scores(rows, baselines=baselines)
    width = len(confusion := whole.sums["confusion"])
    counts = [[int(n) if n == int(n) else n for n in row] for row in confusion.tolist()]
    return Scores(rows, class_weights.names_of(spec, width)[:width], counts, baselines)


def overall(evaluator: Evaluator, sums: Sums) -> Scores:
    return _scores(evaluator.model.spec, evaluator.of_sums(sums), evaluator.test.num_examples, ())


def of_devices(test: Evaluation, spec: DataSpec) -> Scores:
    each = (
        (name, float(one.sums["count"]), one if one.sums["count"] else None)
        for name, one in sorted(test.clients.items())
    )
    return _scores(spec, test, float(test.sums["count"]), each)


def of_sums(evaluator: Evaluator, each: Iterable[tuple[int, Sums]]) -> Scores:
    """From clients' places and sums. A client without test examples has a row without metrics."""
    test, total = evaluator.test, dict[str, Any]()
    found: list[Evaluation | None] = [None] * len(test)
    for place, sums in each:
        found[place], total = evaluator.of_sums(sums)._replace(sums={}), dict(added(total, sums))
    clients = zip(test.client_ids, test.sizes, found, strict=True)
    has_clients = list(test.client_ids) != [ALL]
    whole = evaluator.of_sums(total)
    return _scores(evaluator.model.spec, whole, test.num_examples, clients if has_clients else ())


def by_client(evaluator: Evaluator, weights_of: WeightsOf) -> Scores:
    return of_sums(evaluator, evaluator.by_client(weights_of))


def write_csv(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    with atomic_path(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(map(as_cell, row) for row in rows)


def write_records(path: Path, records: list[Mapping[str, Any]] | list[Row]) -> None:
    names = list(dict.fromkeys(name for record in records for name in record))
    write_csv(path, [names, *(map(record.get, names) for record in records)])
