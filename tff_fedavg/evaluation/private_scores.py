"""Scores under DP: each client's mean accuracy and loss is bounded, and their sum is noised."""

import math

import numpy as np

from tff_fedavg.evaluation.evaluator import Evaluation
from tff_fedavg.privacy.secret_noise import standard_normal
from tff_fedavg.tasks.regression import Regression
from tff_fedavg.tasks.task_model import TaskModel

_TIMES_A_CONSTANTS_LOSS = 4


class PrivateScores:
    """A client sends `metric_reports.bounded`, whose values lie within ±1/2."""

    def __init__(self, model: TaskModel, has_accuracy: bool) -> None:
        spec, self._has_rmse = model.spec, isinstance(model.task, Regression)
        constant = float(np.mean(np.square(spec.target_scale or 1.0)))
        if spec.targets == "classes":
            constant = math.log(max(spec.num_classes, 2))
        self.bounds = [("loss", _TIMES_A_CONSTANTS_LOSS * constant)]
        if has_accuracy:
            self.bounds.append(("correct", 1.0))
        self.size = len(self.bounds) + 1

    @property
    def metric_names(self) -> list[str]:
        return [*self.evaluation(np.zeros(self.size), 0).metrics, "loss"]

    def deviation(self, noise_multiplier: float) -> float:
        return noise_multiplier * math.sqrt(self.size) / 2

    def evaluation(self, total: np.ndarray, noise_multiplier: float) -> Evaluation:
        """Each client weighs the same."""
        noise = self.deviation(noise_multiplier) * standard_normal(self.size)
        *sums, half_the_clients = total + noise
        shares = np.clip(np.array(sums) / max(2 * half_the_clients, 1) + 0.5, 0, 1)
        means = {
            name: top * float(one) for (name, top), one in zip(self.bounds, shares, strict=True)
        }
        metrics = {"accuracy": means["correct"]} if "correct" in means else {}
        metrics |= {"rmse": math.sqrt(means["loss"])} if self._has_rmse else {}
        return Evaluation(means["loss"], metrics.get("accuracy"), np.zeros(0), metrics)
