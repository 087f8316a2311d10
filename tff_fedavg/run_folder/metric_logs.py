"""metrics.csv and TensorBoard's scalars. Both are rebuilt from the checkpoint on resuming."""

import contextlib
import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

import tensorflow as tf

from tff_fedavg.run_folder.metrics import RoundMetrics, columns_of
from tflite_client.errors import FedAvgError, first_line
from tflite_client.files import atomic_path, writing


class MetricLogs:
    def __init__(self, folder: Path, history: Sequence[RoundMetrics]) -> None:
        self._withheld = list[RoundMetrics]()
        self._table, self._events = folder / "metrics.csv", folder / "tensorboard"
        self._history = list(history)
        self._write_table()
        with writing(self._events):
            for old in self._events.glob("events.out.tfevents.*"):
                old.unlink(missing_ok=True)
        with self._writing_events():
            self._writer = tf.summary.create_file_writer(str(self._events), max_queue=1000)
        self._write_events(history)

    def _add_rows(self, path: Path, rows: Sequence[RoundMetrics], header: bool = False) -> None:
        with path.open("a", newline="", encoding="utf-8") as file:
            table = csv.DictWriter(file, self._columns, lineterminator="\n")
            if header:
                table.writeheader()
            table.writerows(metrics.cells() for metrics in rows)

    def _write_table(self) -> None:
        self._columns = columns_of(self._history)
        with atomic_path(self._table) as partial:
            self._add_rows(partial, self._history, header=True)

    @contextlib.contextmanager
    def _writing_events(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            raise FedAvgError(f"Cannot write {self._events}: {first_line(error)}") from error

    def _write_events(self, rows: Sequence[RoundMetrics]) -> None:
        with self._writing_events(), self._writer.as_default():
            for metrics in rows:
                cells = {k: v for k, v in metrics.cells().items() if k != "round" and v is not None}
                values = [{"tag": name, "simple_value": value} for name, value in cells.items()]
                summary = tf.compat.v1.Summary(value=values).SerializeToString()
                tf.summary.experimental.write_raw_pb(summary, metrics.round)
            self._writer.flush()

    def append(self, metrics: RoundMetrics) -> None:
        self._history.append(metrics)
        if metrics.cells().keys() <= set(self._columns):
            with writing(self._table):
                self._add_rows(self._table, [metrics])
        else:  # The task's metrics are known from its first evaluation.
            self._write_table()
        self._withheld.append(metrics)
        if metrics.train_seconds is not None:  # Else the events' times would give it away.
            self.flush()

    def flush(self) -> None:
        self._write_events(self._withheld)
        self._withheld.clear()

    def close(self) -> None:
        """Windows would not let the next delete an open file."""
        with self._writing_events():
            self._writer.close()
