"""The coordinator's side of a homomorphic round: it adds ciphertexts, and asks for their sum."""

import asyncio
import logging
import time
from typing import Any

import numpy as np

from tff_fedavg.config import TrainConfig
from tff_fedavg.config.serving import ServeConfig
from tff_fedavg.coordinator.attempt import AbandonedError, Assignment, Attempt, Message, Sums
from tff_fedavg.coordinator.global_model import GlobalModel
from tff_fedavg.coordinator.sums.summing import Report, Summing
from tflite_client import homomorphic
from tflite_client.connection import KEY_HOLDER_VARIABLE, Connection, NoAnswerError, read_token
from tflite_client.errors import FedAvgError, reading
from tflite_client.wire import protocol

_RETRY_SECONDS = 1
_LOGGER = logging.getLogger(__name__)


class KeyHolder:
    """As the coordinator sees it."""

    def __init__(self, config: ServeConfig) -> None:
        """Waits for it, if it is down."""
        assert config.key_holder
        homomorphic.library()
        token, is_told = read_token(config.key_holder_token_file, KEY_HOLDER_VARIABLE), False
        if token and token == read_token(config.token_file):
            raise FedAvgError(
                "The key holder's token is the devices' enrolment token, with which the key holder "
                "could pose as devices. Give it one of its own."
            )
        self._connection = Connection(
            config.key_holder,
            token,
            config.key_holder_ca_file,
            5,
            config.allow_insecure,
            "--key_holder",
        )
        while True:
            try:
                self.key, self.min_updates = self._introduction()
                break
            except NoAnswerError as error:
                if not is_told:
                    _LOGGER.warning("Waiting for the key holder. %s", error)
                is_told = True
                time.sleep(_RETRY_SECONDS)
        if min(config.clients_per_round, config.survey_goal) < self.min_updates:
            raise FedAvgError(
                f"The key holder decrypts only sums of {self.min_updates} or more updates. Raise "
                "--clients_per_round."
            )

    def _introduction(self) -> tuple[homomorphic.PublicKey, int]:
        key = homomorphic.PublicKey.from_holder(self._connection)
        terms = self._connection.request("GET", homomorphic.SUM_ROUTE)
        with reading(self._connection.url, "a key holder"):
            return key, int(terms.json()["min_updates"])

    def decrypt(self, body: bytes, round_number: int) -> bytes:
        """Raises AbandonedError if it never will, and FedAvgError if it may later."""
        headers = {"X-Key": self.key.fingerprint, "X-Round": str(round_number)}
        response = self._connection.request("POST", homomorphic.SUM_ROUTE, body, headers, len(body))
        if response.status == 200:
            return response.body
        answer = response.json()
        problem = f"the key holder refuses the sum: {answer.get('detail', answer.get('reason'))}"
        raise (AbandonedError if response.status == 422 else FedAvgError)(problem)


class HomomorphicSumming(Summing):
    hidden = "homomorphic"

    def __init__(
        self, config: ServeConfig, train: TrainConfig, model: GlobalModel | None, holder: KeyHolder
    ) -> None:
        super().__init__(config, train, model)
        self._holder, self.least_reports = holder, max(holder.min_updates, self.least_reports)

    @property
    def capabilities(self) -> set[str]:
        is_wide = not (self._train.secure_range or self._train.is_private)
        return {protocol.HOMOMORPHIC, protocol.WIDE_GRID} if is_wide else {protocol.HOMOMORPHIC}

    def open(self, attempt: Attempt) -> None:
        super().open(attempt)
        self._tag, self._total = homomorphic.new_tag(), list[Any]()

    def task_keys(self) -> Message:
        grid = self._grid and self._grid.to_json()
        return {"encrypted": {"key": self._holder.key.fingerprint, "tag": self._tag, "grid": grid}}

    def report_sizes(self, sums: Sums | None) -> range:
        return range(1, homomorphic.most_bytes(self._integers) + 1)

    def add(self, assignment: Assignment, report: Report) -> str | None:
        """Nothing is added unless all of it is sound in form."""
        try:
            own = list(homomorphic.parsed(self._holder.key.context, report.body.read()))
            if len(own) != homomorphic.ciphertexts_for(self._integers):
                return "malformed"
            self._total = [total + one for total, one in zip(self._total, own, strict=False)] or own
        except (ValueError, RuntimeError):
            return "malformed"
        return None

    async def total(self) -> np.ndarray:
        """The sum is kept for as long as the key holder is down."""
        attempt, body = self._attempt, await asyncio.to_thread(homomorphic.joined, self._total)
        attempt.note_opening()
        while True:
            try:
                plain = await asyncio.to_thread(self._holder.decrypt, body, attempt.number)
                return np.frombuffer(plain, "<u4")[: self._integers]
            except FedAvgError as error:
                problem = f"Round {attempt.number} waits for the key holder. {error}"
                if problem != attempt.problem:
                    _LOGGER.warning(problem)
                attempt.problem = problem
                await asyncio.sleep(_RETRY_SECONDS)
