"""Rounds over real devices, after Bonawitz et al. (2019), "Towards Federated Learning at Scale"."""

import asyncio
import functools
import logging
import time

from tff_fedavg.config.serving import ServeConfig
from tff_fedavg.coordinator import health
from tff_fedavg.coordinator.attempt import ACCEPTED, AbandonedError, Attempt, Refusal
from tff_fedavg.coordinator.check_in import CheckIn
from tff_fedavg.coordinator.global_model import NOT_FINITE, GlobalModel
from tff_fedavg.coordinator.sums.summing import Summing
from tff_fedavg.evaluation.evaluator import Evaluation
from tff_fedavg.run_folder import changes
from tflite_client.bundle import Bundle
from tflite_client.errors import FedAvgError
from tflite_client.wire import metric_reports, protocol

_MOST_EVALUATING_PRIVATELY = 10_000
_LOGGER = logging.getLogger(__name__)


class Coordinator(CheckIn):
    def __init__(
        self,
        model: GlobalModel,
        config: ServeConfig,
        bundle: Bundle,
        summing: Summing,
        least_updates: int,
    ) -> None:
        """`least_updates` is what the aggregator needs, whatever the quorum."""
        super().__init__(model, config, bundle, summing)
        self.least = max(least_updates, self.least)
        self.last_problem: str | None = None
        self._abandoned = 0
        self._round: asyncio.Task[None] | None = None
        self._steering = asyncio.Lock()

    async def run_rounds(self) -> None:
        if self.paused:
            _LOGGER.warning("This run is paused. Resume it on the status page.")
        while True:
            async with self._steering:
                if not self.model.run.goes_on():
                    self.done = True
                    self._replace(Attempt.closed(self.attempt.number))
                    return
                task = self._round = asyncio.create_task(self._try_round())
            try:
                await asyncio.wait([task])
            finally:
                task.cancel()
            if not task.cancelled():  # As by a rollback.
                task.result()

    async def set_paused(self, paused: bool) -> None:
        if paused != self.paused:
            self.paused, run = paused, self.model.run
            action = changes.PAUSE if paused else changes.RESUME
            await self.in_thread(changes.add, run.folder.path, action, len(run.history))
            _LOGGER.info("The operator has %sd the run.", action)

    async def roll_back(self, which: int | str) -> None:
        """The open round is given up."""
        run = self.model.run
        async with self._steering:
            if self.done:
                raise Refusal(409, "done", detail="The run has ended. Use the rollback command.")
            try:
                earlier = await self.in_thread(run.folder.earlier, which)
            except FedAvgError as error:
                raise Refusal(409, "not_kept", detail=str(error)) from None
            if self._round:
                self._round.cancel()
                await asyncio.wait([self._round])
            async with self._adding:
                for attempt in (self.attempt, self._training):
                    for assignment in attempt.assignments.values():
                        assignment.is_excused = True
                self._replace(Attempt.closed(len(earlier.history) + 1))
            await self.in_thread(run.go_back, earlier)
            self._abandoned, self.last_problem = 0, None
        _LOGGER.info("The operator has rolled the run back to round %d.", len(earlier.history))

    async def _try_round(self) -> None:
        number = self.model.run.next_round
        try:
            await self._train_and_record()
        except AbandonedError as problem:
            self._abandoned += 1
            self.counts["abandoned"] += 1
            self.last_problem = f"Round {number} is abandoned and starts again: {problem}."
            if unheard := health.unheard(self):
                self.last_problem += f" Nothing came from {health.listed(unheard)}."
            _LOGGER.warning(self.last_problem)
        else:
            self._abandoned, self.last_problem = 0, None
            if self.paused:
                run = self.model.run
                await self.in_thread(changes.move_pause, run.folder.path, len(run.history))

    async def _train_and_record(self) -> None:
        model, config, buffer = self.model, self.config, self._train.async_buffer
        broadcast = await self.in_thread(model.begin)
        attempt = Attempt(model.run.next_round, config.assignments, broadcast)
        if buffer:  # A report that has come is not thrown away for want of others.
            attempt.goal = buffer
            attempt.quorum = max(min(config.min_reports or 1, buffer), self.least)
            attempt.take_over(self._training, config.round_seconds)
        else:
            attempt.full_goal = config.clients_per_round
            self._set_goal(attempt)
        is_repeated = self._guard(attempt, broadcast.weights)
        self._start(attempt)
        patience = config.round_seconds if is_repeated else None  # Others may have come by then.
        await attempt.until(lambda: attempt.assignments, patience)
        if not attempt.assignments:
            return
        await self._gather(attempt)
        unheard = attempt.selected - attempt.accepted - attempt.rejected
        propose = functools.partial(
            model.propose,
            attempt.reporters,
            clients=attempt.accepted,
            bytes_up=attempt.bytes_up,
            bytes_down=attempt.bytes_down,
            train_seconds=round(time.monotonic() - (attempt.started or 0), 6),
            selected=attempt.selected,
            dropped=attempt.expired if buffer else unheard,
            rejected=attempt.rejected,
            abandoned=self._abandoned,
        )
        if problem := await self.in_thread(propose):
            raise AbandonedError(problem)
        test, traffic = None, (0, 0)
        if model.scores and model.run.is_time_to_evaluate:
            try:
                test = await self._evaluate(attempt)
            except AbandonedError as problem:
                _LOGGER.warning("Round %d is not evaluated: %s.", attempt.number, problem)
            if self.attempt.sums:
                traffic = self.attempt.bytes_down, self.attempt.bytes_up
        if not await self.in_thread(model.record, test, traffic):
            raise AbandonedError(NOT_FINITE)

    async def _evaluate(self, trained: Attempt) -> Evaluation:
        """By as many devices as have just reported and can. Under DP, more make less noise."""
        model, least = self.model, self.summing.least_reports
        assert model.scores
        capable = sum(
            one.outcome == ACCEPTED
            and protocol.EVALUATION in one.capabilities
            and one.client_id not in model.set_aside
            for one in trained.assignments.values()
        )
        if (goal := min(capable, metric_reports.MOST_CLIENTS)) < least:
            raise AbandonedError(f"{capable} of its devices can evaluate; upgrade the clients")
        broadcast = await self.in_thread(model.begin_evaluation)
        attempt = Attempt(trained.number, self.config.assignments, broadcast)
        attempt.sums = model.scores
        attempt.goal, attempt.may_join = goal, lambda name: name not in model.set_aside
        attempt.quorum = max(min(self.config.quorum, -(-goal * 4 // 5)), least) if least > 1 else 1
        if self._train.is_private:
            attempt.goal = max(goal, min(self.devices.returning, _MOST_EVALUATING_PRIVATELY))
            attempt.places = max(attempt.places, attempt.goal)
        self._guard(attempt, broadcast.weights)
        self._start(attempt)
        await self._gather(attempt)
        return await self.in_thread(model.scores.evaluation, model.run)
