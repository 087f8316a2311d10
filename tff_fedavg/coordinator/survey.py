"""Before the first round: sites describe their tables, compare them, and add up their sums."""

import asyncio
import contextlib
import dataclasses
import json
import logging
import math
import time
from collections.abc import Collection
from pathlib import Path

import numpy as np

from tff_fedavg.config import DataConfig
from tff_fedavg.config.serving import ServeConfig
from tff_fedavg.coordinator import agreement
from tff_fedavg.coordinator.attempt import AbandonedError, Assignment, Attempt, Message, Refusal
from tff_fedavg.coordinator.reports import Reports
from tff_fedavg.coordinator.roster import Roster
from tff_fedavg.coordinator.sums.summing import Summing
from tff_fedavg.data import schemas
from tff_fedavg.run_folder import run_config
from tflite_client.errors import FedAvgError
from tflite_client.tables.preprocessing import Preprocessing
from tflite_client.wire import protocol

_LOGGER = logging.getLogger(__name__)


class _Total:
    def __init__(self, size: int, most_rows: int) -> None:
        self.size, self.values, self.sites, self._most_rows = size, np.zeros(size), 0, most_rows

    def add(self, values: np.ndarray, clients: int = 1, client_id: str = "") -> bool:
        if not ((np.abs(values) < 1e38).all() and 0 < values[0] <= clients * self._most_rows):
            return False
        self.values, self.sites = self.values + values, self.sites + clients
        return True


def stored(data: DataConfig, folder: Path) -> Preprocessing | None:
    """That of an earlier survey in the folder."""
    options, path = data.table_options, folder / schemas.FILE_NAME
    if not options.label_columns and options.targets != "inputs":
        raise FedAvgError("To learn about the devices' tables, the server needs --label_column.")
    if not (path.is_file() or (folder / run_config.FILE_NAME).exists()):
        return None
    found = schemas.read_schema(DataConfig(schema=path)) if path.is_file() else None
    if found and found.options.split_by == "auto":  # A run of 0.2.0 goes on by rows.
        options = dataclasses.replace(options, split_by=options.split_by.replace("rows", "auto"))
    if not found or found.options != options or not found.hides_rare:
        raise FedAvgError(f"{folder} holds a run on other columns. Choose another --output_dir.")
    return found


class Survey(Reports):
    purpose = "to sum up their tables"

    def __init__(
        self, data: DataConfig, config: ServeConfig, summing: Summing, folder: Path, roster: Roster
    ) -> None:
        super().__init__(config, summing, folder, roster)
        self._options, self._standardise = data.table_options, data.standardise
        self.goal = config.survey_goal
        self._forms: dict[str, Message] = {}
        self._takes_forms, self._question = True, dict[str, object]()

    def terms(self) -> Message:
        return {
            "options": dataclasses.asdict(self._options),
            "protection": {"hidden": self.summing.hidden},
            "held_out": self.config.device_test_fraction,
        }

    def check_in(
        self, client_id: str, address: str, capabilities: Collection[str], wants_model: bool
    ) -> Message:
        seconds = [0.1, 0.4] if client_id in self._forms else [0.5, 1.5]
        wait, attempt = {"status": "wait", "retry_after": seconds}, self.attempt
        if {protocol.SURVEY, "survey"}.isdisjoint(capabilities):  # It holds arrays.
            return wait
        self._require(client_id, {protocol.SURVEY, *self.summing.capabilities}, capabilities)
        self._arrive(client_id)
        if self._takes_forms:
            return wait if client_id in self._forms else {"status": "describe", **self.terms()}
        assignment = attempt.assignments.get(client_id)
        if not assignment and attempt.free_for() is not None and attempt.may_join(client_id):
            assignment = self._hand_out(Assignment(client_id))
        if not assignment or assignment.outcome or not attempt.admitting:
            return wait
        return {
            "status": "summarise",
            **self.terms(),
            "token": assignment.token,
            "round": 0,
            "max_examples": self.config.max_examples,
            "question": self._question,
            "admitted": client_id in self.admitted,
            "secure": None,
            **self.summing.task_keys(),
        }

    def describe(self, client_id: str, form: Message) -> None:
        is_sound = False
        with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
            is_sound = agreement.is_sound(form, self._options)
        if not is_sound:
            raise Refusal(400, "malformed", detail="its description is malformed.")
        if not self._takes_forms:
            raise Refusal(410, "late")
        self._forms[client_id] = form
        goal = self._goal_for(self.goal)
        _LOGGER.info("%r described its table: %d of %d.", client_id, len(self._forms), goal)

    async def _gather_forms(self) -> None:
        config, deadline = self.config, math.inf
        while (count := len(self._forms)) < (goal := self._goal_for(config.survey_goal)):
            deadline = min(deadline, time.monotonic() + config.round_seconds) if count else deadline
            if time.monotonic() > deadline and count >= max(config.quorum_of(goal), self.least):
                break
            await asyncio.sleep(0.05)
        self._takes_forms = False

    async def _add_up(self, agreed: agreement.Agreement) -> _Total:
        self._question, config = agreed.question, self.config
        while True:
            attempt = Attempt(0, places=math.ceil(config.survey_goal * config.over_selection))
            attempt.sums = total = _Total(agreed.size, config.max_examples)
            attempt.full_goal = config.survey_goal
            self._set_goal(attempt)
            self._guard(attempt, json.dumps(self._question).encode())
            self._start(attempt)
            try:
                await self._gather(attempt)
                return total
            except AbandonedError as problem:
                _LOGGER.warning("The survey starts this step again: %s.", problem)

    async def run(self) -> Preprocessing:
        await self._gather_forms()
        agreed = agreement.Agreement(self._forms, self._options, self.admitted)
        for site, classes in agreed.unlike.items():
            own, usual = (", ".join(one or ["numbers"])[:100] for one in (classes, agreed.classes))
            label = self._options.label_columns[0]
            self.kept_out.add(site, "labels", label, f": {own!r} against {usual!r}")
        agreed.check()
        agreed.take_votes((await self._add_up(agreed)).values)
        total = await self._add_up(agreed)
        _LOGGER.info("The survey covers %d rows at %d sites.", total.values[0], total.sites)
        return agreed.preprocessing(total.values, total.sites, self._standardise)
