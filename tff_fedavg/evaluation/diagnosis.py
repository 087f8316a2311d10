"""Tells whether a model learned nothing, or is too sure, and names a likely cause."""

import math
from collections.abc import Sequence

import numpy as np
import scipy

from tff_fedavg.config import TrainConfig
from tff_fedavg.evaluation import calibration
from tff_fedavg.evaluation.evaluator import Evaluation, Evaluator
from tff_fedavg.evaluation.verdict import CONSTANT, LAST_VALUE, RIVALS
from tff_fedavg.run_folder.metrics import RoundMetrics
from tff_fedavg.tasks import class_weights
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client.examples import DataSpec, as_features

_LEAST_R2 = 0.01
_LEAST_BALANCED_GAIN = 0.05
_RARE = 0.2
_WORSE = 1.05
_SETTLED = 50
_TOLERATED = 2
"""Times the errors that a probability admits."""
_USEFUL_AUC = 0.7
_LARGE_FEATURE = 30
_MOST_COMPARED = 2**22


def _is_no_better(test: Evaluation) -> bool:
    """Than a constant, on every output. A gain within one standard error is none."""
    verdicts = []
    for name, constant in test.baseline.items():
        if (value := test.metrics.get(name)) is None or constant is None:
            continue
        if name.endswith("balanced_accuracy"):
            verdicts.append(value <= constant + _LEAST_BALANCED_GAIN)
        elif name.endswith("accuracy"):
            labels = test.sums["classes"][0].sum() if "classes" in test.sums else test.sums["count"]
            verdicts.append(value <= constant + math.sqrt(constant * (1 - constant) / labels))
        elif name.endswith("r2"):
            verdicts.append(1 - value >= (1 - _LEAST_R2) * (1 - constant))
        elif name == "c_index":
            verdicts.append(value <= constant + _LEAST_BALANCED_GAIN)
    return bool(verdicts) and all(verdicts)


def _missed_class(test: Evaluation, spec: DataSpec) -> str | None:
    """Of two, one that is rare, if the model finds next to none of it."""
    counts = test.sums.get("classes", np.zeros((3, 0)))
    if counts.shape[1] != 2:
        return None
    actual, _, found = counts[:, rare := counts[0].argmin()]
    name = class_weights.names_of(spec, 2)[rare]
    if found < 2 * _LEAST_BALANCED_GAIN * actual and actual < _RARE * counts[0].sum():
        return f"It finds {found:,.0f} of the {actual:,.0f} test examples of class '{name}'."
    return None


def _cause(
    config: TrainConfig,
    losses: Sequence[float],
    evaluator: Evaluator | None,
    first: np.ndarray,
    last: np.ndarray,
) -> str:
    rate, stride = config.learning_rate, len(first) // _MOST_COMPARED + 1
    start, end = first[::stride], last[::stride]
    if np.mean((start == 0) & (end == 0)) > 0.5 and config.server_optimizer != "proximal_adam":
        return "most weights start at zero and get no gradient. Change their initialiser"
    if config.garbage_share and config.aggregator == "mean":
        return "the mean takes in the garbage. Try --aggregator=median"
    if config.is_private:
        return "DP's noise drowns the updates. Use more clients a round, or tune --dp_clip"
    if np.linalg.norm(end - start) < 0.01 * np.linalg.norm(start):
        return f"the weights have hardly moved. Raise --rounds, or --learning_rate from {rate:g}"
    if config.server_optimizer == "proximal_adam" and len(losses) >= _SETTLED:
        return "the columns say little about the held-out labels, or there are too few examples"
    if config.server_optimizer == "proximal_adam":
        return "too few --rounds"
    is_high = rate >= (0.03 if config.client_optimizer == "adam" else 1)
    if evaluator:
        x = as_features(evaluator.test.examples(int(evaluator.test.sizes.argmax()))[0][:100])
        if (x != x.round()).any() and (size := np.abs(x).max()) > _LARGE_FEATURE:
            return f"features as large as {size:.3g} make the steps too large. Scale them"
    at_start = next(iter(losses), 0)
    if evaluator and not evaluator.model.task.reports_objective:
        at_start = evaluator(first).loss
    if is_high or max(losses, default=0) > 1.5 * at_start:
        return f"--learning_rate={rate:g} is too high. Try {rate / 10:g}"
    if len(losses) < 10:
        return "too few --rounds"
    if losses[-1] < 0.7 * losses[0]:
        return (
            "it fits each client's own examples and no others. Try more clients a round, a lower "
            "--learning_rate or a smaller model"
        )
    return "the features say little about the labels, or --learning_rate is far off"


def _overconfidence(test: Evaluation, config: TrainConfig, train_loss: float | None) -> str | None:
    if (found := calibration.of(test.sums)) is None:
        return None
    sure, wrong, constant = found["sure"], found["sure_and_wrong"], found["constant_loss"]
    by_chance = (
        scipy.special.bdtrc(wrong - 1, sure, _TOLERATED * (1 - calibration.SURE)) if wrong else 1
    )
    if not (test.loss > _WORSE * constant > 0 or by_chance < 0.01):
        return None
    facts, predictions = [], found["predictions"]
    if wrong:
        facts.append(
            f"{sure:,} of {predictions:,} claim over 99%, and {wrong:,} of those are wrong"
        )
    if test.loss > constant > 0:
        facts.append(f"the log loss, {test.loss:.3g}, is worse than a constant's {constant:.3g}")
    cause = "it has not settled. Try more --rounds, or a lower --learning_rate"
    if train_loss is not None and train_loss < 0.7 * test.loss:
        cause = "it has learned its own examples by heart. Try fewer --rounds, or a smaller model"
    if config.class_weights:
        cause = "--class_weights moves them towards the classes that it favours"
    elif config.is_private:
        cause = "DP's clipping and noise"
    return f"The model is too sure: {'; '.join(facts)}. A likely cause: {cause}."


def diagnose(
    test: Evaluation,
    model: TaskModel,
    evaluator: Evaluator | None,
    config: TrainConfig,
    history: Sequence[RoundMetrics],
    weights: np.ndarray,
) -> str | None:
    """`model` still holds the first weights. Devices have no `evaluator`."""
    missed = _missed_class(test, spec := model.spec)
    if not history:
        return None
    if not (missed or _is_no_better(test)):
        return _overconfidence(test, config, history[-1].train_loss)
    verdict = f"The model does no better than {RIVALS[LAST_VALUE if spec.forecasts else CONSTANT]}"
    if missed and (auc := test.metrics.get("auc") or 0) > _USEFUL_AUC:
        return (
            f"{verdict}. {missed} It does rank them (AUC {auc:.2f}), so the likely cause is that "
            "the class is rare. Try --class_weights=balanced."
        )
    losses = [m.train_loss for m in history if m.train_loss is not None]
    cause = _cause(config, losses, evaluator, model.get_weights(), weights)
    hint = f" {missed} For a rare class, see --class_weights." if missed else ""
    return f"{verdict}, so it has learned nothing of use. A likely cause: {cause}.{hint}"
