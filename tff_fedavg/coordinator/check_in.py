"""Where devices check in for a round, or for its evaluation."""

import logging
import math
import time
from collections.abc import Collection

from tff_fedavg.config.serving import ServeConfig
from tff_fedavg.coordinator.attempt import Assignment, Attempt, Message
from tff_fedavg.coordinator.global_model import GlobalModel
from tff_fedavg.coordinator.reports import Reports
from tff_fedavg.coordinator.sums.summing import Summing
from tff_fedavg.coordinator.task_messages import TaskMessages
from tff_fedavg.run_folder import changes
from tflite_client.bundle import MANIFEST_FILE, Bundle, file_sha256
from tflite_client.wire import protocol

_LOGGER = logging.getLogger(__name__)


class CheckIn(Reports):
    def __init__(
        self, model: GlobalModel, config: ServeConfig, bundle: Bundle, summing: Summing
    ) -> None:
        super().__init__(config, summing, model.run.folder.path, model.roster)
        self.model, self._train = model, model.run.config
        self._is_buffered = bool(self._train.async_buffer)
        self.goal = self._train.async_buffer or config.clients_per_round
        self.bundle_name = file_sha256(bundle.folder / MANIFEST_FILE)
        self._messages = TaskMessages(model, config, self.bundle_name, summing.hidden)
        self._needs = {f"bundle_{bundle.version}", *summing.capabilities}
        self._needs |= {protocol.LOCAL_STEPS} if self._train.local_steps else set()
        self._needs |= {protocol.WINDOWS} if bundle.spec.horizon is not None else set()
        self.attempt = self._training = Attempt.closed(model.run.next_round)
        self.done, self.paused = False, changes.is_paused(model.run.folder.path)

    def close(self) -> None:
        super().close()
        self.model.close()

    def terms(self) -> Message:
        return self._messages.terms()

    def check_in(
        self, client_id: str, address: str, capabilities: Collection[str], wants_model: bool
    ) -> Message:
        self.counts["checkins"] += 1
        admitted = {"admitted": True} if client_id in self.admitted else {}
        if self.done:
            self.roster.update(client_id, last_seen=time.time())
            if wants_model:  # The server stays up until it checks in without the wish.
                self.devices.check_in(client_id)
            else:
                self.devices.forget(client_id)
            return {"status": "done", "final": self._messages.final(client_id) | admitted}
        self._require(client_id, self._needs, capabilities)
        device, attempt = self._arrive(client_id), self.attempt
        assignment = attempt.assignments.get(client_id)
        if (
            assignment is None
            and (free_seconds := attempt.free_for()) is not None
            and self._admits(client_id, address, capabilities)
            and self.devices.may_go(device, free_seconds)
        ):
            assignment = self._assign(client_id, address, capabilities)
            if not attempt.sums:  # That is no turn.
                self.devices.assigned(device)
        if assignment and attempt.admitting and not assignment.outcome:
            since = assignment.issued if self._train.async_buffer else attempt.started
            elapsed = time.monotonic() - since if since else 0
            left, summing = self.config.round_seconds - elapsed, self.summing.task_keys()
            return self._messages.task(assignment, attempt, left, summing | admitted)
        return {"status": "wait", "retry_after": self.devices.window(device)}

    def _admits(self, client_id: str, address: str, capabilities: Collection[str]) -> bool:
        """A pause lets a round that has begun finish."""
        attempt = self.attempt
        if address and attempt.by_address[address] >= (self.config.max_per_address or math.inf):
            return False
        if not attempt.may_join(client_id):
            return False
        if attempt.sums:
            return protocol.EVALUATION in capabilities
        if not self.model.run.allows(client_id):
            if (attempt.free_for() or 0) > self.config.round_seconds:
                self._warn_of_limits()
            return False
        return not self.paused or bool(attempt.selected)

    def _warn_of_limits(self) -> None:
        if self.counts["limited_in"] != self.attempt.number:
            self.counts["limited_in"] = self.attempt.number
            self.attempt.problem = (
                f"Round {self.attempt.number} lacks devices: those that come have used up "
                "--dp_max_participation, or must still sit out --dp_min_separation. It waits for "
                "others."
            )
            _LOGGER.warning(self.attempt.problem)

    def _assign(self, client_id: str, address: str, capabilities: Collection[str]) -> Assignment:
        attempt = self.attempt
        known = protocol.OPTIONAL.intersection(capabilities)
        assignment = Assignment(client_id, round=attempt.number, capabilities=known)
        attempt.by_address[address] += 1
        return self._hand_out(assignment)

    def divergence(self, attempt: Attempt) -> str:
        who = (
            "every device that answered" if not attempt.accepted else f"{attempt.diverged} devices"
        )
        return (
            f"training diverged on {who}. Serve again with a --learning_rate below "
            f"{self._train.learning_rate:g} and --allow_changes, or check the features' scale"
        )
