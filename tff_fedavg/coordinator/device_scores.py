"""Adds up the metric sums that devices report on their held-out examples."""

import math
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tff_fedavg.coordinator.attempt import AbandonedError, Message
from tff_fedavg.core import graphs
from tff_fedavg.data.population import Split
from tff_fedavg.evaluation.client_scores import MOST_SCORED
from tff_fedavg.evaluation.evaluator import Evaluation, evaluation_of, in_halves
from tff_fedavg.evaluation.private_scores import PrivateScores
from tff_fedavg.run_folder.metrics import VALIDATION
from tff_fedavg.tasks.gradients import Batch
from tff_fedavg.tasks.sums import metric_sums
from tff_fedavg.tasks.task import Sums
from tff_fedavg.tasks.task_model import TaskModel
from tff_fedavg.training.run import Run
from tflite_client.bundle import Bundle
from tflite_client.holding_out import GROUP, ROWS, RULES, TIME, question
from tflite_client.model import LiteModel
from tflite_client.tables.preprocessing import Preprocessing
from tflite_client.wire import metric_reports


def _shapes(model: TaskModel) -> dict[str, tuple[int, ...]]:
    """A bundle's sums are flat, and a task's metrics expect their own shapes."""
    found: dict[str, tuple[int, ...]] = {}

    def sums(weights: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> list[tf.Tensor]:
        rows, whole = metric_sums(model, model.layout.split(weights), Batch(x, y))
        found.update({name: tuple(value.shape[1:]) for name, value in rows.items()})
        found.update({name: tuple(value.shape) for name, value in whole.items()})
        return [rows["count"]]

    graphs.trace(sums, [tf.TensorSpec([model.layout.size]), *model.example_specs(1)])
    return found


class DeviceScores:
    """A report has the sums on the test examples, those on the part that chooses, and a spread."""

    def __init__(self, model: TaskModel, bundle: Bundle, max_examples: int, split: Message) -> None:
        """`split` has the flags that say how devices hold examples out, and the `share` held."""
        self._task, self._shapes = model.task, _shapes(model)
        self._unit, self._split = float(np.mean(model.spec.target_scale or 1.0)), split
        self._group = Preprocessing.of(model.spec).group if model.spec.preprocessing else None
        self.sizes = sorted(LiteModel(bundle).output_sizes("evaluate").items())
        self._width = sum(size for _, size in self.sizes)
        self.size = 2 * self._width + metric_reports.SPREAD_SIZE
        self._most_labels = max_examples * math.prod(model.spec.label_shape)
        self.clear()

    def clear(self) -> None:
        self._total, self._accuracies = np.zeros(self.size), list[float]()
        self._each: dict[str, Evaluation] = {}

    def _named(self, values: np.ndarray) -> Sums:
        parts = np.split(values[: self._width], np.cumsum([size for _, size in self.sizes])[:-1])
        pairs = zip(self.sizes, parts, strict=True)
        return {name: part.reshape(self._shapes[name]) for (name, _), part in pairs}

    @property
    def metric_names(self) -> list[str]:
        return [*evaluation_of(self._task, self._named(np.ones(self.size))).metrics, "loss"]

    def add(self, values: np.ndarray, clients: int = 1, client_id: str = "") -> bool:
        sums = self._named(values)
        count, correct = float(sums["count"]), sums.get("correct")
        if not (
            (np.abs(values) < 1e38).all()
            and 0 <= count <= clients * self._most_labels
            and (correct is None or ((correct >= 0) & (correct <= 1.001 * count)).all())
            and (count or not values[: self._width].any())
            and 0 <= self._named(values[self._width :])["count"] <= clients * self._most_labels
            and (values[-len(RULES) :] >= 0).all()
        ):
            return False
        self._total += values
        if clients == 1 and count and correct is not None and not correct.ndim:
            self._accuracies.append(float(correct) / count)
        if client_id and len(self._each) < MOST_SCORED:
            own = evaluation_of(self._task, sums) if count else Evaluation(0, None, np.zeros(0))
            self._each[client_id] = own._replace(sums={"count": np.array(count)})
        return True

    def holding_out(self) -> Message:
        """For every task, so that a device never trains on what it is scored on."""
        split = {name: self._split[name] for name in ("split_by", "group_column", "time_column")}
        split |= {"validation": self._split["validation_fraction"], "unit": self._unit}
        return {"held_out": self._split["share"], "split": split}

    def task_keys(self) -> Message:
        return {"sums": self.sizes}

    def _split_of(self, devices: Mapping[str, float]) -> Split:
        """From how many devices went by each rule."""
        columns = {GROUP: self._split["group_column"] or self._group}
        columns[TIME] = self._split["time_column"]
        used = sorted(filter(devices.get, RULES), key=lambda by: -devices[by]) or [ROWS]
        asked = [question(by, columns.get(by) or None) for by in used]
        return Split(used[0], ", and at some sites on ".join(asked), columns.get(used[0]))

    def evaluation(self, run: Run) -> Evaluation:
        if not (sums := self._named(self._total))["count"]:
            raise AbandonedError(
                "its devices hold too few examples out; raise --device_test_fraction"
            )
        choosing = self._named(self._total[self._width :])
        parts = in_halves(self._task, sums, choosing)
        if self._split["validation_fraction"]:
            found = evaluation_of(self._task, choosing).values
            parts = {VALIDATION: found} if choosing["count"] else {}
        products, rules = np.split(self._total[2 * self._width :], [-len(RULES)])
        units = metric_reports.units(self._unit)
        products = products.reshape(len(units), -1) * np.outer(units, units)
        return evaluation_of(self._task, sums, self._accuracies)._replace(
            products=products
            if math.isclose(products[0, 1], sums["count"], rel_tol=1e-4)
            else None,
            parts=parts,
            clients=self._each,
            split=self._split_of(dict(zip(RULES, rules, strict=True))),
        )


class PrivateDeviceScores(DeviceScores):
    def __init__(self, model: TaskModel, bundle: Bundle, max_examples: int, split: Message) -> None:
        super().__init__(model, bundle, max_examples, split)
        self._private = PrivateScores(model, has_accuracy=self._shapes.get("correct") == ())
        self.size = self._private.size
        self.clear()

    def clear(self) -> None:
        self._total, self._clients = np.zeros(self.size), 0

    @property
    def metric_names(self) -> list[str]:
        return self._private.metric_names

    def add(self, values: np.ndarray, clients: int = 1, client_id: str = "") -> bool:
        if not (np.abs(values) <= clients / 2).all():
            return False
        self._total, self._clients = self._total + values, self._clients + clients
        return True

    def task_keys(self) -> Message:
        return {"sums": self.sizes, "bounds": self._private.bounds, "required": ["bounds"]}

    def evaluation(self, run: Run) -> Evaluation:
        if (noised := run.noised(self._private, self._total, self._clients)) is None:
            raise AbandonedError("the privacy budget is spent")
        if (by := self._split["split_by"]) in RULES:
            return noised._replace(split=self._split_of({by: 1}))
        # Which rule a device found is private too.
        return noised._replace(split=Split(by, "examples that each device held out"))
