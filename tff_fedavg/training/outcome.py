"""The end of a run: its summary, scores and report, on disk and for the caller."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tff_fedavg.config.goals import Goal
from tff_fedavg.evaluation import (
    best,
    calibration,
    client_scores,
    diagnosis,
    importance,
    intervals,
    report,
)
from tff_fedavg.evaluation.client_table import Participation
from tff_fedavg.evaluation.evaluator import Evaluation
from tff_fedavg.evaluation.verdict import CONSTANT, LAST_VALUE
from tff_fedavg.run_folder.metrics import RoundMetrics, rounds_to_target
from tff_fedavg.tasks.task_model import TaskModel
from tff_fedavg.training.run import Run
from tflite_client.errors import DivergedError
from tflite_client.examples import DataSpec

SUMMARY_VERSION = 1
_OF_THE_TEST = ("intervals", "split", "question", "calibration", "baseline", "diagnosis")
_LOGGER = logging.getLogger(__name__)
_DIAGNOSES = logging.getLogger(diagnosis.__name__)


@dataclasses.dataclass(frozen=True)
class RunResult:
    output_dir: Path
    model: tf.keras.Model
    """With the final weights."""
    history: list[RoundMetrics]
    rounds: int
    final_accuracy: float | None
    best_accuracy: float | None
    rounds_to_target: int | None
    epsilon: float | None = None
    metrics: Mapping[str, float | None] = dataclasses.field(default_factory=dict)
    """The task's final test metrics."""
    baseline: Mapping[str, float | None] = dataclasses.field(default_factory=dict)
    """Those of the best constant prediction."""
    metric: str = "accuracy"
    best: float | None = None
    best_round: int | None = None
    """The best round by `metric`, and what choosing it scores, by `best_method`."""
    diagnosis: str | None = None
    """Why the model is of no use, or its probabilities are not to be believed."""
    best_method: str | None = None
    intervals: Mapping[str, tuple[float, float]] = dataclasses.field(default_factory=dict)
    """At 95%, for the headline `metrics`."""
    split: str | None = None
    question: str | None = None
    """How the test examples were held out, and so what the scores are scores on."""
    calibration: Mapping[str, Any] | None = None
    loss: float | None = None
    """The final test loss."""
    importance: Mapping[str, Any] | None = None
    """For a table: each column's share in what the model relies on, and the `method`."""
    baseline_kind: str = CONSTANT
    """For a forecast, the `baseline` is that of repeating the `last value`."""


@contextlib.contextmanager
def without_diagnoses() -> Iterator[None]:
    """For many runs, of which some are expected to fail. Their summaries still say why."""
    before, _DIAGNOSES.disabled = _DIAGNOSES.disabled, True
    try:
        yield
    finally:
        _DIAGNOSES.disabled = before


def _summary(run: Run, test: Evaluation | None, model: TaskModel) -> dict[str, Any]:
    history = run.history
    final = test.values if test else history[-1].test_values() if history else {}
    goal = run.config.goal(final) if final else run.goal
    rounds = [metrics.cells() for metrics in history]
    if not (history and history[-1].test_values()):
        rounds.append({"round": len(history), **{f"test_{k}": v for k, v in final.items()}})
    chosen, spec, weights = best.among(rounds, goal), model.spec, run.state.weights
    return {
        "rounds": len(history),
        "final_accuracy": final.get("accuracy"),
        "best_accuracy": best.among(rounds, Goal()).value,
        "rounds_to_target": rounds_to_target(history, goal),
        "metrics": {name: value for name, value in final.items() if name != "loss"},
        "loss": final.get("loss"),
        "intervals": intervals.of(test) if test else {},
        "split": test and test.split.by,
        "question": test and test.split.question,
        "calibration": test and calibration.of(test.sums),
        "baseline": dict(test.baseline) if test else {},
        "baseline_kind": LAST_VALUE if spec.forecasts else CONSTANT,
        "metric": goal.metric,
        "best": chosen.value,
        "best_round": chosen.round,
        "best_method": chosen.method,
        "diagnosis": test
        and diagnosis.diagnose(test, model, run.evaluator, run.config, history, weights),
        "importance": None,
        **({"epsilon": run.ledger.epsilon} if run.ledger else {}),
    }


def _write_scores(run: Run, test: Evaluation | None, spec: DataSpec) -> client_scores.Scores | None:
    """Under DP, and for very many clients, only `evaluate` goes through them one by one."""
    evaluator, weights, number = run.evaluator, run.state.weights, len(run.history)
    if not (test and test.sums):
        return client_scores.Scores.load(run.folder.path, number)
    if evaluator is None:
        scores = client_scores.of_devices(test, spec)
    elif run.ledger or len(evaluator.test) > client_scores.MOST_SCORED:
        return client_scores.overall(evaluator, test.sums)
    elif list(evaluator.test.client_ids) == [client_scores.ALL]:
        scores = client_scores.overall(evaluator, test.sums)
    else:
        scores = client_scores.by_client(evaluator, evaluator.own_weights(weights, number))
    scores.save(run.folder.path, number)
    return scores


def _shown(run: Run, participation: Participation) -> Participation:
    return Participation({}) if run.ledger else participation


def report_failure(
    run: Run, error: DivergedError, model: TaskModel, participation: Participation
) -> None:
    summary = _summary(run, None, model) | {"loss": None}
    report.write_report(
        run.folder, model.task, summary, None, _shown(run, participation), str(error)
    )


def finish(run: Run, model: TaskModel, participation: Participation) -> RunResult:
    test, weights = run.last_test, run.state.weights
    if run.evaluator and not (test or run.is_charged):
        test = run.evaluator.after_round(weights, len(run.history))
    summary = _summary(run, test, model)
    if test is None:  # Devices' scores and noised ones cannot be had again.
        earlier = run.folder.stored_summary()
        summary |= {name: earlier[name] for name in _OF_THE_TEST if name in earlier}
    if not run.config.local_layers:
        evaluator = None if run.ledger else run.evaluator
        summary["importance"] = importance.of(model, weights, evaluator)
    stored = {k: None if v == math.inf else v for k, v in summary.items()}
    run.folder.write_results(model, {"format_version": SUMMARY_VERSION, **stored}, run.goal)
    scores = _write_scores(run, test, model.spec)
    report.write_report(run.folder, model.task, summary, scores, _shown(run, participation))
    if summary["diagnosis"]:
        _DIAGNOSES.warning(summary["diagnosis"])
    if run.config.local_layers:
        _LOGGER.info(
            "The saved model has its --local_layers untrained. A client's whole model comes "
            "from `export --client=ID`, or on a device from `client --save_model`."
        )
    return RunResult(run.folder.path, model.keras_model, run.history, **summary)
