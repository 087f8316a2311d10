"""The server's side of the compiled round, and the run's folder. It is for one thread."""

import dataclasses
import logging
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from tff_fedavg.aggregation import encodings
from tff_fedavg.algorithm.fedbuff import discounted
from tff_fedavg.config.serving import ServeConfig
from tff_fedavg.coordinator.attempt import Broadcast
from tff_fedavg.coordinator.device_scores import DeviceScores
from tff_fedavg.coordinator.roster import Roster
from tff_fedavg.coordinator.screening import TOO_LARGE, Report, Screen, SumScreen, norm_of
from tff_fedavg.core.server_state import ServerState
from tff_fedavg.evaluation.evaluator import Evaluation
from tff_fedavg.run_folder.metrics import RoundMetrics
from tff_fedavg.runtimes.compiled import Pieces
from tff_fedavg.runtimes.interface import Arrays
from tff_fedavg.training.run import Run
from tflite_client.bundle import ExchangeSizes
from tflite_client.errors import DivergedError
from tflite_client.wire.quantization import Total

NOT_FINITE = "the new model was not finite; lower --learning_rate or set --clip_norm"
_LOGGER = logging.getLogger(__name__)


class GlobalModel:
    """A round is begun, added to, proposed and recorded. Devices evaluate before the last step."""

    def __init__(
        self,
        pieces: Pieces,
        run: Run,
        on_round: Callable[[RoundMetrics], None],
        exchange: ExchangeSizes | None,
        server: ServeConfig,
        scores: DeviceScores | None,
        roster: Roster,
    ) -> None:
        self.exchange, self.scores = exchange, scores
        self._pieces, self.run, self._on_round = pieces, run, on_round
        self.roster, self._examples = roster, dict[str, int]()
        self._counting, self._faulty = set[str](), set[str]()
        self.set_aside = set[str]()
        """In this round. Their scores would be as faulty as their updates."""
        self._message: Arrays = []
        self._total: Arrays = []
        self._proposal: tuple[ServerState, RoundMetrics] | None = None
        self._norm, self._fault, self._rounding = 0.0, "", (0.0, 0.0, 0)
        self._screen: Screen | None = None
        self._sum_screen: SumScreen | None = None
        # Under DP the clip bounds every update, and a screen would let one client decide on others.
        if server.screen_updates and not run.config.is_private:
            if run.config.hides_updates:
                self._sum_screen = SumScreen(run.config)
            else:
                self._screen = Screen(run.config, not server.clip_norm, self._note_fault)

    def _note_fault(self, client_id: str, reason: str, words: str) -> None:
        if reason == TOO_LARGE:
            self.set_aside.add(client_id)
        self._faulty.add(client_id)
        is_new = self.roster.note(client_id, reason, self.run.next_round)
        hint = " If it is sound, serve with --noscreen_updates." * is_new
        _LOGGER.warning("Round %d, device %r: %s.%s", self.run.next_round, client_id, words, hint)

    def _broadcast(self, message: Arrays) -> Broadcast:
        weights, rate, *own = message[: 3 if self.exchange else 2]
        vector = np.concatenate([weights, *own]) if own else weights
        return Broadcast(vector.astype("<f4", copy=False).data.cast("B"), float(rate))

    def begin(self) -> Broadcast:
        """Returns the weights with the algorithm's own vector, and the rate."""
        self._message = self._pieces.prepare(self.run.state)
        self._total, self._proposal, self._fault = self._pieces.accumulate([]), None, ""
        self._examples, self.set_aside, self._faulty = {}, set(), set()
        self._norm = norm_of(self.run.state.weights)
        if self._screen:
            self._screen.begin_round(self._norm)
        return self._broadcast(self._message)

    def last_counted(self, client_id: str, with_proposal: bool = False) -> dict[str, Any]:
        """Tells a device which of its states to go on from."""
        states = self.run.folder.states
        assert states
        number, _ = states.get(client_id, len(self.run.history) + with_proposal)
        return {"run": states.run_id, "round": number}

    def add(self, report: Report) -> None:
        if self._screen is None or self._screen.passes(report):
            self._count(report)

    def _count(self, report: Report) -> None:
        self._examples[report.client_id] = report.examples
        inputs = [
            discounted(report.delta, report.staleness),
            np.array(report.examples, np.int32),
            np.array(report.loss, np.float32),
            *([report.upload] if self.exchange else []),
            np.array(0, "i4"),
        ]
        update = self._pieces.work(inputs, self._message)
        self._total = self._pieces.accumulate([update], self._total)

    def add_sum(self, total: Total) -> None:
        """Adds a hidden sum. Under DP the mean of clipped updates stands in for each of them."""
        mean, examples, loss, clients, cut, squares = total
        self._rounding = cut, squares, clients
        if self.run.config.is_private:
            for _ in range(clients):
                self.add(Report("", mean, 1, 0.0))
            return
        if self._sum_screen:
            self._fault = self._sum_screen.fault(mean, self._norm, examples, clients) or ""
        self.add(Report("", mean, examples, loss))

    def propose(self, client_ids: Collection[str] = (), **counts: Any) -> str | None:
        """Computes the round's result, or returns why there is none. DP notes who reported."""
        run = self.run
        if self._screen:
            for report in self._screen.released():
                self._count(report)
            if not self._examples and self._screen.set_aside:
                return "every update was far larger than those before; lower --learning_rate"
            counts["clients"] -= self._screen.set_aside
            counts["rejected"] += self._screen.set_aside
        if self._fault:
            return self._fault
        run.spend_privacy(client_ids)
        state, sums = self._pieces.finish(run.state, self._total)
        if not sums.examples and not run.config.is_private:
            _LOGGER.warning("Round %d had no examples, so the model is unchanged.", run.next_round)
        elif not sums.applied:
            return NOT_FINITE
        state, cut_share = encodings.after_round(run.config, state, *self._rounding)
        metrics = RoundMetrics(
            cut_share=cut_share,
            round=run.next_round,
            examples=sums.examples,
            train_loss=sums.mean_loss,
            test_loss=None,
            test_accuracy=None,
            **counts,
        )
        self._counting = set(client_ids) - self.set_aside
        if states := run.folder.states:
            states.forget_after(len(run.history))  # An earlier try may have failed here.
            for client_id in self._counting:
                states.put(client_id, metrics.round, b"")
        self._proposal = state, metrics
        return None

    def begin_evaluation(self) -> Broadcast:
        assert self.scores
        assert self._proposal
        self.scores.clear()
        return self._broadcast(self._pieces.prepare(self._proposal[0]))

    def record(self, test: Evaluation | None, traffic: tuple[int, int]) -> bool:
        """The proposed round is on disk when this returns. False if its test loss is not finite.

        `traffic` has the bytes down and up that the devices' `test` took.
        """
        assert self._proposal
        state, metrics = self._proposal
        down, up = metrics.bytes_down + traffic[0], metrics.bytes_up + traffic[1]
        metrics = dataclasses.replace(metrics, bytes_down=down, bytes_up=up)
        try:
            metrics = self.run.add_round(state, metrics, save_now=True, test=test)
        except DivergedError:
            return False
        for name in self._counting:
            self.roster.counted(
                name, None if self.run.config.is_private else self._examples.get(name)
            )
            if name not in self._faulty:
                self.roster.mend(name)
        self._on_round(metrics)
        return True

    def close(self) -> None:
        if self._screen:
            self._screen.close()
