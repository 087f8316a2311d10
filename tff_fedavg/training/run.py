"""A run in progress, whether its rounds are simulated or served: what is kept of each round."""

import dataclasses
import logging
import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from tff_fedavg.config import TrainConfig
from tff_fedavg.config.goals import Goal
from tff_fedavg.core.server_state import ServerState
from tff_fedavg.data.population import FederatedData
from tff_fedavg.evaluation.evaluator import Evaluation, Evaluator
from tff_fedavg.evaluation.private_scores import PrivateScores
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
from tflite_client.wire import metric_reports

_MOST_CUT_ON_A_GRID = 0.1
_LOGGER = logging.getLogger(__name__)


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
        self.config, self.evaluator, self.ledger = config, evaluator, None
        self._validator = validator
        self.last_test: Evaluation | None = None
        self._is_stopped = False
        self.is_charged = config.is_private and budget.charges_evaluation
        self._evaluated = config.evaluated_rounds(self.is_charged)
        self._scores = None
        if evaluator and self.is_charged:
            self._scores = PrivateScores(evaluator.model, evaluator.has_accuracy)
            if config.metric:
                config.goal(names := self._scores.metric_names).check_among(names)
        elif evaluator and (config.metric or config.target is not None):
            names = [*evaluator.after_round(initial_state.weights, 0).metrics, "loss"]
            config.goal(names).check_among(names)
        if config.is_private:
            self.ledger = Ledger(path, config, budget, (path / CHECKPOINTS).exists())
            mark = data and private_data.mark_of(data.fingerprint, len(data.train))
            if mark and self.ledger.check_data(mark, config.allow_changes):
                saved = checkpoints.rounds_in(path / CHECKPOINTS)
                changes.add(path, changes.DATA, max(saved, default=0))
        self.folder = RunFolder(path, record, initial_state, states)
        self._reached = rounds_to_target(self.history, self.goal) is not None
        if self.history:
            _LOGGER.info("Resuming %s after round %d.", path, len(self.history))
        self._planned = self.ledger.planned(len(self.history)) if self.ledger else 0.0
        if self.ledger:
            self.ledger.announce(len(self.history), self._planned)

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
        return self.ledger.epsilon if self.ledger else None

    @property
    def promised_epsilon(self) -> float | None:
        """The most that the run will have spent, as its settings stand."""
        if self.ledger is None:
            return None
        target = self.config.dp_target_epsilon or math.inf
        return max(min(self._planned, target), self.ledger.epsilon)

    @property
    def is_time_to_evaluate(self) -> bool:
        return self.next_round in self._evaluated

    def go_back(self, earlier: Checkpoint) -> None:
        self.folder.go_back(earlier)
        self._is_stopped = False
        self._reached, self.last_test = rounds_to_target(self.history, self.goal) is not None, None
        self._planned = self.ledger.planned(len(self.history)) if self.ledger else 0.0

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
        return self.ledger is None or self.ledger.can_afford_a_round()

    def allows(self, client_id: str) -> bool:
        """Whether DP's limits let it count in the next round."""
        return self.ledger is None or self.ledger.allows(client_id)

    def spend_privacy(self, client_ids: Collection[str] = ()) -> None:
        """Call this before the server's update is computed, with the clients that count in it."""
        if self.ledger:
            self.ledger.spend_a_round(client_ids)

    def noised(self, scores: PrivateScores, total: np.ndarray, clients: int) -> Evaluation | None:
        """From the sum of the clients' bounded scores. It is paid for first."""
        assert self.ledger
        if (noise := self.ledger.spend_an_evaluation()) is None:
            return None
        if self.next_round == self.config.rounds and noise:
            _LOGGER.info(
                "The scores carry DP's noise. On an accuracy, its deviation is about %.1f points.",
                100 * scores.deviation(noise) / clients,
            )
        return scores.evaluation(total, noise)

    def _evaluate(self, weights: np.ndarray, number: int) -> Evaluation | None:
        evaluator, scores = self.evaluator, self._scores
        assert evaluator
        if scores is None:
            test = evaluator.after_round(weights, number)
            if self._validator is None:
                return test
            validation = self._validator.after_round(weights, number)
            return test._replace(parts={VALIDATION: validation.values})
        each = evaluator.by_client(evaluator.own_weights(weights, number))
        total = np.sum([metric_reports.bounded(sums, scores.bounds) for _, sums in each], 0)
        noised = self.noised(scores, total, len(evaluator.test))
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
        if self.evaluator and self.is_time_to_evaluate:
            test = self._evaluate(state.weights, metrics.round)
        if test:
            if not math.isfinite(test.loss):
                raise self.diverged("the test loss was not finite")
            if config.target_accuracy is not None:
                Goal().check_among([*test.metrics, "loss"])
            spread: list[Any] = [None] * 3
            if len(test.client_accuracies) > 1 and not self.ledger:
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
        if self.ledger:  # These follow from the clients' data, without noise.
            metrics = dataclasses.replace(
                metrics,
                examples=None,
                train_loss=None,
                train_seconds=None,
                cut_share=None,
                epsilon=self.ledger.epsilon,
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
        self._reached, self.last_test = test is not None and reaches(metrics, self.goal), test
        return metrics
