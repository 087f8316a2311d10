"""TFF's SQLite files of federated EMNIST and Shakespeare."""

import collections
import contextlib
import sqlite3
import threading
from pathlib import Path

import numpy as np
import tensorflow as tf

from tff_fedavg.data import characters, emnist
from tff_fedavg.data.population import Examples, FederatedData, Population
from tflite_client.errors import FedAvgError, reading
from tflite_client.examples import DataSpec, conform

_KIND = "a TFF dataset"
_QUERY = "SELECT serialized_example_proto FROM examples WHERE {} ORDER BY rowid"
_BY_CLIENT = _QUERY.format("client_id = ? AND split_name = ?")
_EMNIST_FEATURES = {
    "pixels": tf.io.FixedLenFeature((28, 28), tf.float32),
    "label": tf.io.FixedLenFeature((), tf.int64),
}


def _connect(path: Path) -> sqlite3.Connection:
    uri = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
    return sqlite3.connect(uri, uri=True, check_same_thread=False)


class _EmnistSplit(Population):
    """Reads a client's examples when they are needed."""

    def __init__(self, path: Path, split: str, spec: DataSpec) -> None:
        self._path, self._split, self._spec = path, split, spec
        self._database, self._lock = _connect(path), threading.Lock()
        rows = self._database.execute(
            "SELECT client_id, num_examples FROM client_metadata WHERE split_name = ?", (split,)
        )
        sizes = dict(sorted(rows))
        if any(size < 0 for size in sizes.values()):
            raise FedAvgError(f"{path} gives a client a negative number of examples.")
        super().__init__(list(sizes), list(sizes.values()))
        plan = self._database.execute(f"EXPLAIN QUERY PLAN {_BY_CLIENT}", ("", "")).fetchall()
        self._query = _BY_CLIENT
        if "client_id=" not in str(plan):
            self._index_in_memory()

    def _index_in_memory(self) -> None:
        """Without an index in the file, every client would cost a scan of all examples."""
        self._database.execute("PRAGMA temp_store = MEMORY")
        self._database.execute(
            "CREATE TEMP TABLE places AS SELECT rowid AS place, client_id, split_name FROM examples"
        )
        self._database.execute("CREATE INDEX temp.by_client ON places (client_id, split_name)")
        self._query = _QUERY.format(
            "rowid IN (SELECT place FROM places WHERE client_id = ? AND split_name = ?)"
        )

    def examples(self, client: int) -> Examples:
        name = self.client_ids[client]
        with reading(self._path, _KIND):
            with self._lock:
                rows = self._database.execute(self._query, (name, self._split))
                protos = [proto for (proto,) in rows]
            if len(protos) != self.sizes[client]:
                raise ValueError(f"{name} has {len(protos)} of {self.sizes[client]} examples")
            parsed = tf.io.parse_example(tf.constant(protos, tf.string), _EMNIST_FEATURES)
        x, y = emnist.ink_high(np.asarray(parsed["pixels"])), np.asarray(parsed["label"])
        return conform(x, y, self._spec, f"{self._path}, client {name}")


def _snippets(database: sqlite3.Connection, split: str) -> dict[str, list[str]]:
    lines: dict[str, list[str]] = collections.defaultdict(list)
    for client, proto in database.execute(
        "SELECT client_id, serialized_example_proto FROM examples WHERE split_name = ? "
        "ORDER BY rowid",
        (split,),
    ):
        values = tf.train.Example.FromString(proto).features.feature["snippets"].bytes_list.value
        if not values:
            raise ValueError("it is neither EMNIST nor Shakespeare")
        lines[client].extend(value.decode() for value in values)
    return lines


def read_sqlite(path: Path, emnist_classes: int) -> FederatedData:
    with reading(path, _KIND), contextlib.closing(_connect(path)) as database:
        names = database.execute("SELECT DISTINCT split_name FROM client_metadata")
        splits = {name for (name,) in names}
        if "train" in splits:
            return characters.from_lines(_snippets(database, "train"), _snippets(database, "test"))
        prefix, spec = "digits_only" if emnist_classes == 10 else "all", emnist.spec(emnist_classes)
        if f"{prefix}_train" not in splits:
            raise FedAvgError(
                f"{path} has no split {prefix}_train, only {sorted(splits)}. See --emnist_classes."
            )
        train, test = (_EmnistSplit(path, f"{prefix}_{part}", spec) for part in ("train", "test"))
        return FederatedData(train, test, spec)
