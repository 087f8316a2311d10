"""A run in progress, whether its rounds are simulated or served: what is kept of each round."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedavg.config import TrainConfig
from tff_fedavg.config.goals import Goal
from tff_fedavg.core.server_state import ServerState
from tff_fedavg.data.population import FederatedData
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
from tff_fedavg.evaluation.evaluator import Evaluation, Evaluator
from tff_fedavg.evaluation.private_scores import PrivateScores
from tff_fedavg.evaluation.verdict import CONSTANT, LAST_VALUE
from tff_fedavg.privacy import private_data
from tff_fedavg.privacy.budget import Budget
from tff_fedavg.privacy.ledger import Ledger
from tff_fedavg.run_folder import changes, checkpoints
from tff_fedavg.run_folder.checkpoints import Checkpoint
from tff_fedavg.run_folder.folder import CHECKPOINTS, RunFolder
from tff_fedavg.run_folder.metrics import VALIDATION, RoundMetrics, reaches, rounds_to_target
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client.client_states import ClientStates
from tflite_client.errors import DivergedError
from tflite_client.examples import DataSpec
from tflite_client.wire import metric_reports

SUMMARY_VERSION = 1
_OF_THE_TEST = ("intervals", "split", "question", "calibration", "baseline", "diagnosis")
_MOST_CUT_ON_A_GRID = 0.1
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


def with_weights(metrics: RoundMetrics, model: TaskModel, run: "Run") -> RoundMetrics:
    """What `on_round` is given."""
    weights = run.state.weights
    return metrics.with_weights(lambda: model.keras_weights(weights), run.config.rounds, run.stop)


class Run:
    def __init__(
        self,
        path: Path,
        record: dict[str, Any],
        initial_state: ServerState,
        config: TrainConfig,
        evaluator: Evaluator | None,
        budget: Budget,
        states: ClientStates | None = None,
        *,
        data: FederatedData | None = None,
        validator: Evaluator | None = None,
    ) -> None:
        """Starts or resumes the run in a locked folder. Only DP needs `budget` and `data`."""
        self.config, self._evaluator, self._ledger = config, evaluator, None
        self._start, self._validator = initial_state.weights, validator
        self._last: Evaluation | None = None
        self._is_stopped = False
        self._is_charged = config.is_private and budget.charges_evaluation
        self._evaluated = config.evaluated_rounds(self._is_charged)
        self._scores = None
        if evaluator and self._is_charged:
            self._scores = PrivateScores(evaluator.model, evaluator.has_accuracy)
            if config.metric:
                config.goal(names := self._scores.metric_names).check_among(names)
        elif evaluator and (config.metric or config.target is not None):
            names = [*evaluator.after_round(self._start, 0).metrics, "loss"]
            config.goal(names).check_among(names)
        if config.is_private:
            self._ledger = Ledger(path, config, budget, (path / CHECKPOINTS).exists())
            mark = data and private_data.mark_of(data.fingerprint, len(data.train))
            if mark and self._ledger.check_data(mark, config.allow_changes):
                saved = checkpoints.rounds_in(path / CHECKPOINTS)
                changes.add(path, changes.DATA, max(saved, default=0))
        self.folder = RunFolder(path, record, initial_state, states)
        self._reached = rounds_to_target(self.history, self.goal) is not None
        if self.history:
            _LOGGER.info("Resuming %s after round %d.", path, len(self.history))
        self._planned = self._ledger.planned(len(self.history)) if self._ledger else 0.0
        if self._ledger:
            self._ledger.announce(len(self.history), self._planned)

    @property
    def state(self) -> ServerState:
        return self.folder.latest.state

    @property
    def history(self) -> list[RoundMetrics]:
        return self.folder.latest.history

    @property
    def latest_scores(self) -> dict[str, float | None]:
        return next(filter(None, (metrics.test_values() for metrics in reversed(self.history))), {})

    @property
    def goal(self) -> Goal:
        return self.config.goal(self.latest_scores or ("accuracy",))

    @property
    def next_round(self) -> int:
        return len(self.history) + 1

    @property
    def epsilon(self) -> float | None:
        return self._ledger.epsilon if self._ledger else None

    @property
    def promised_epsilon(self) -> float | None:
        """The most that the run will have spent, as its settings stand."""
        if self._ledger is None:
            return None
        target = self.config.dp_target_epsilon or math.inf
        return max(min(self._planned, target), self._ledger.epsilon)

    @property
    def is_time_to_evaluate(self) -> bool:
        return self.next_round in self._evaluated

    def go_back(self, earlier: Checkpoint) -> None:
        self.folder.go_back(earlier)
        self._is_stopped = False
        self._reached, self._last = rounds_to_target(self.history, self.goal) is not None, None
        self._planned = self._ledger.planned(len(self.history)) if self._ledger else 0.0

    def stop(self) -> None:
        self._is_stopped = True

    def _is_on_a_plateau(self) -> bool:
        best, patience = self.folder.best, self.config.patience_rounds
        if not (best and patience and self.history[-1].test_values()):
            return False
        if (idle := len(self.history) - best.round) >= patience and not self._is_stopped:
            _LOGGER.info("The %s has not improved for %d rounds.", self.goal.metric, idle)
            self.stop()
        return self._is_stopped

    def goes_on(self) -> bool:
        if self._reached or self.next_round > self.config.rounds:
            return False
        if self._is_stopped or self._is_on_a_plateau():
            return False
        return self._ledger is None or self._ledger.can_afford_a_round()

    def allows(self, client_id: str) -> bool:
        """Whether DP's limits let it count in the next round."""
        return self._ledger is None or self._ledger.allows(client_id)

    def spend_privacy(self, client_ids: Collection[str] = ()) -> None:
        """Call this before the server's update is computed, with the clients that count in it."""
        if self._ledger:
            self._ledger.spend_a_round(client_ids)

    def noised(self, scores: PrivateScores, total: np.ndarray, clients: int) -> Evaluation | None:
        """From the sum of the clients' bounded scores. It is paid for first."""
        assert self._ledger
        if (noise := self._ledger.spend_an_evaluation()) is None:
            return None
        if self.next_round == self.config.rounds and noise:
            _LOGGER.info(
                "The scores carry DP's noise. On an accuracy, its deviation is about %.1f points.",
                100 * scores.deviation(noise) / clients,
            )
        return scores.evaluation(total, noise)

    def _evaluate(self, weights: np.ndarray, number: int) -> Evaluation | None:
        evaluator, scores = self._evaluator, self._scores
        assert evaluator
        if scores is None:
            test = evaluator.after_round(weights, number)
            if self._validator is None:
                return test
            return test._replace(
                parts={VALIDATION: self._validator.after_round(weights, number).values}
            )
        names = evaluator.test.client_ids
        each = evaluator.by_client(lambda k: evaluator.weights_of(names[k], weights, number))
        total = np.sum([metric_reports.bounded(sums, scores.bounds) for _, sums in each], 0)
        noised = self.noised(scores, total, len(names))
        return noised and noised._replace(split=evaluator.split)

    def diverged(self, symptom: str) -> DivergedError:
        return DivergedError(
            f"Training diverged in round {self.next_round}: {symptom}. Try a "
            f"--learning_rate below {self.config.learning_rate}, or scale the features. The "
            f"checkpoint of round {len(self.history)} is kept."
        )

    def add_round(
        self,
        state: ServerState,
        metrics: RoundMetrics,
        save_now: bool = False,
        test: Evaluation | None = None,
    ) -> RoundMetrics:
        """Evaluates if it is time to, and records the round. Returns its full metrics.

        `test` is the devices' own evaluation.
        """
        config = self.config
        if self._evaluator and self.is_time_to_evaluate:
            test = self._evaluate(state.weights, metrics.round)
        if test:
            if not math.isfinite(test.loss):
                raise self.diverged("the test loss was not finite")
            if config.target_accuracy is not None:
                Goal().check_among([*test.metrics, "loss"])
            spread: list[Any] = [None] * 3
            if len(test.client_accuracies) > 1 and not self._ledger:
                spread = np.percentile(test.client_accuracies, [0, 10, 50]).tolist()
            judged = {"accuracy", config.goal(test.values).metric}
            parts = {
                f"{part}_{name}": value
                for part, values in test.parts.items()
                for name, value in values.items()
                if value is not None and (part == VALIDATION or name in judged)
            }
            metrics = dataclasses.replace(
                metrics,
                part_metrics=parts,
                test_loss=test.loss,
                test_accuracy=test.accuracy,
                task_metrics={k: v for k, v in test.metrics.items() if k != "accuracy"},
                client_accuracy_worst=spread[0],
                client_accuracy_p10=spread[1],
                client_accuracy_median=spread[2],
            )
        if self._ledger:  # These follow from the clients' data, without noise.
            metrics = dataclasses.replace(
                metrics,
                examples=None,
                train_loss=None,
                train_seconds=None,
                cut_share=None,
                epsilon=self._ledger.epsilon,
            )
        most_cut = _MOST_CUT_ON_A_GRID if config.has_shared_grid else 0
        if (metrics.cut_share or 0) > most_cut:
            remedy = "--quantization_bits" if config.has_shared_grid else "--secure_range"
            _LOGGER.warning(
                "Fixed point cuts some of the updates' values short. cut_share in metrics.csv says "
                "how many. Raise %s.",
                remedy,
            )
        self.folder.add_round(state, metrics, save_now)
        self._reached, self._last = test is not None and reaches(metrics, self.goal), test
        return metrics

    def _summary(self, test: Evaluation | None, spec: DataSpec) -> dict[str, Any]:
        history = self.history
        final = test.values if test else history[-1].test_values() if history else {}
        goal = self.config.goal(final) if final else self.goal
        rounds = [metrics.cells() for metrics in history]
        if not (history and history[-1].test_values()):
            rounds.append({"round": len(history), **{f"test_{k}": v for k, v in final.items()}})
        chosen, weights = best.among(rounds, goal), (self._start, self.state.weights)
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
            and diagnosis.diagnose(test, spec, self._evaluator, self.config, history, weights),
            "importance": None,
            **({"epsilon": self._ledger.epsilon} if self._ledger else {}),
        }

    def _write_scores(self, test: Evaluation | None, spec: DataSpec) -> client_scores.Scores | None:
        """Under DP, and for very many clients, only `evaluate` goes through them one by one."""
        evaluator, number = self._evaluator, len(self.history)
        if not (test and test.sums):
            return client_scores.Scores.load(self.folder.path, number)
        if evaluator is None:
            scores = client_scores.of_devices(test, spec)
        elif self._ledger or len(evaluator.test) > client_scores.MOST_SCORED:
            return client_scores.overall(evaluator, test.sums)
        elif list(evaluator.test.client_ids) == [client_scores.ALL]:
            scores = client_scores.overall(evaluator, test.sums)
        else:
            weights = self.state.weights
            scores = client_scores.by_client(
                evaluator, lambda name: evaluator.weights_of(name, weights, number)
            )
        scores.save(self.folder.path, number)
        return scores

    def _shown(self, participation: Participation) -> Participation:
        return Participation({}) if self._ledger else participation

    def report_failure(
        self, error: DivergedError, spec: DataSpec, participation: Participation
    ) -> None:
        summary = self._summary(None, spec) | {"loss": None}
        report.write_report(self.folder, summary, None, self._shown(participation), str(error))

    def finish(self, model: TaskModel, participation: Participation) -> RunResult:
        test, weights = self._last, self.state.weights
        if self._evaluator and not (test or self._is_charged):
            test = self._evaluator.after_round(weights, len(self.history))
        summary = self._summary(test, model.spec)
        if test is None:  # Devices' scores and noised ones cannot be had again.
            earlier = self.folder.stored_summary()
            summary |= {name: earlier[name] for name in _OF_THE_TEST if name in earlier}
        if not self.config.local_layers:
            evaluator = None if self._ledger else self._evaluator
            summary["importance"] = importance.of(model, weights, evaluator)
        stored = {k: None if v == math.inf else v for k, v in summary.items()}
        self.folder.write_results(model, {"format_version": SUMMARY_VERSION, **stored}, self.goal)
        scores = self._write_scores(test, model.spec)
        report.write_report(self.folder, summary, scores, self._shown(participation))
        if summary["diagnosis"]:
            _DIAGNOSES.warning(summary["diagnosis"])
        if self.config.local_layers:
            _LOGGER.info(
                "The saved model has its --local_layers untrained. A client's whole model comes "
                "from `export --client=ID`, or on a device from `client --save_model`."
            )
        return RunResult(self.folder.path, model.keras_model, self.history, **summary)
