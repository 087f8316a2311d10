"""Which of a table's columns a model relies on, by shuffling one at a time (Breiman, 2001)."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedavg.core.graphs import GraphFunction
from tff_fedavg.evaluation.evaluator import Evaluator
from tff_fedavg.runtimes.sessions import GraphRunner
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client.tables.columns import Number
from tflite_client.tables.preprocessing import Preprocessing

ON_TEST_ROWS, ON_MADE_UP_ROWS = "test rows", "made-up rows"
MOST_COLUMNS = 200
_MOST_ROWS, _MOST_PREDICTIONS = 1000, 30_000


def _places(table: Preprocessing) -> list[slice]:
    """Where each column is in a model's input. The embedded ones come after all others."""
    widths = [len(column.feature_names()) for column in table.columns]
    widths += [sum(f.width for f in c.fields(place)) for place, c in enumerate(table.columns)]
    parts = [slice(*pair) for pair in itertools.pairwise(itertools.accumulate(widths, initial=0))]
    count = len(table.columns)
    return [parts[place + count * (not widths[place])] for place in range(count)]


def _made_up(table: Preprocessing, count: int, random: np.random.Generator) -> np.ndarray | None:
    """Normal numbers and equally common categories, if the numbers' sizes are known."""
    x = np.zeros((count, table.spec().row_shape[0]), np.float32)
    for column, place in zip(table.columns, _places(table), strict=True):
        part = x[:, place]
        if embedding := column.embedding():
            length, ids = embedding
            part[:, :length] = random.integers(1, ids, (count, length))
            part[:, -length:] = 1 / length
        elif isinstance(column, Number):
            if not column.scaling():
                return None
            part[:, 0] = random.standard_normal(count)
        elif part.size:
            part[np.arange(count), random.integers(part.shape[1], size=count)] = 1
    return x


def _shares(
    table: Preprocessing,
    x: np.ndarray,
    loss: Callable[[np.ndarray], float],
    random: np.random.Generator,
) -> dict[str, float]:
    rises, usual = {}, loss(x)
    for column, place in zip(table.columns, _places(table), strict=True):
        shuffled = x.copy()
        shuffled[:, place] = random.permutation(x[:, place])
        rises[column.name] = max(float(np.nan_to_num(loss(shuffled) - usual, posinf=0)), 0.0)
    total = sum(rises.values()) or 1.0
    return {name: rises[name] / total for name in sorted(rises, key=lambda name: -rises[name])}


def _outputs(model: TaskModel, weights: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    def forward(weights: tf.Tensor, x: tf.Tensor) -> list[tf.Tensor]:
        found = tf.nest.flatten(model(model.layout.split(weights), x, training=False).logits)[0]
        has_classes = model.spec.targets == "classes" and found.shape[-1] > 1
        return [tf.nn.softmax(found) if has_classes else found]

    specs = [tf.TensorSpec([model.layout.size]), model.example_specs(None)[0]]
    run = GraphRunner(GraphFunction.trace(forward, specs))
    return lambda rows: run(weights, rows)[0]


def of(model: TaskModel, weights: np.ndarray, evaluator: Evaluator | None) -> dict[str, Any] | None:
    """Without an `evaluator` it reads nobody's rows, and measures how far the outputs move."""
    if not model.spec.preprocessing or model.spec.targets == "inputs":
        return None
    if model.spec.horizon is not None:  # The label's own past is no column.
        return None
    if model.spec.encoder or model.front:  # Each shuffle would run the frozen layers again.
        return None
    table, random = Preprocessing.of(model.spec), np.random.default_rng(0)
    if not 0 < len(table.columns) <= MOST_COLUMNS:
        return None
    count = min(_MOST_ROWS, _MOST_PREDICTIONS // len(table.columns))
    if evaluator:
        x, y = evaluator.sample(count, random)
        shares = _shares(table, x, lambda rows: evaluator.loss(weights, rows, y), random)
        return {"method": ON_TEST_ROWS, "shares": shares}
    if (made_up := _made_up(table, count, random)) is None:
        return None
    outputs = _outputs(model, weights)
    usual = outputs(made_up)
    shares = _shares(table, made_up, lambda rows: np.square(outputs(rows) - usual).mean(), random)
    return {"method": ON_MADE_UP_ROWS, "shares": shares}
