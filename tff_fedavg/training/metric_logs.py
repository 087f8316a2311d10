"""metrics.csv and TensorBoard's scalars. Both are rebuilt from the checkpoint on resuming."""

import contextlib
import io
import time
from collections.abc import Sequence
from pathlib import Path

from tensorboard.summary.writer.record_writer import RecordWriter
from tensorflow.core.util.event_pb2 import Event

from tff_fedavg.training.metrics import COLUMNS, RoundMetrics
from tflite_client.files import atomic_path, writing


def _csv_line(cells: Sequence[object]) -> bytes:
    return (",".join("" if cell is None else str(cell) for cell in cells) + "\n").encode()


def _record(event: Event) -> bytes:
    buffer = io.BytesIO()
    RecordWriter(buffer).write(event.SerializeToString())
    return buffer.getvalue()


def _event(metrics: RoundMetrics) -> bytes:
    event = Event(wall_time=time.time(), step=metrics.round)
    for name, value in zip(COLUMNS[1:], metrics.values()[1:], strict=True):
        if value is not None:
            event.summary.value.add(tag=name, simple_value=value)
    return _record(event)


class MetricLogs:
    def __init__(self, folder: Path, history: Sequence[RoundMetrics]) -> None:
        self._table = folder / "metrics.csv"
        with atomic_path(self._table) as partial:
            rows = b"".join(_csv_line(metrics.values()) for metrics in history)
            partial.write_bytes(_csv_line(COLUMNS) + rows)
        # A running TensorBoard notices only files with a later name.
        self._events = folder / "tensorboard" / f"events.out.tfevents.{time.time():.6f}"
        with writing(self._events):
            self._events.parent.mkdir(exist_ok=True)
            header = _record(Event(wall_time=time.time(), file_version="brain.Event:2"))
            self._events.write_bytes(header + b"".join(map(_event, history)))
            for old in set(self._events.parent.glob("events.out.tfevents.*")) - {self._events}:
                with contextlib.suppress(FileNotFoundError):
                    old.unlink()

    def append(self, metrics: RoundMetrics) -> None:
        for path, content in (
            (self._table, _csv_line(metrics.values())),
            (self._events, _event(metrics)),
        ):
            with writing(path), path.open("ab") as file:
                file.write(content)
