"""Gathers the reports of whichever attempt is open: of a round, an evaluation or a survey.

Everything here runs on the event loop. Arithmetic and disk work go to one other thread.
"""

import abc
import asyncio
import collections
import functools
import hashlib
import logging
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from tff_fedavg.config.serving import ServeConfig
from tff_fedavg.coordinator import reasons
from tff_fedavg.coordinator.attempt import (
    ACCEPTED,
    DIVERGED,
    FAILED,
    UNFIT,
    AbandonedError,
    Assignment,
    Attempt,
    Message,
    Refusal,
)
from tff_fedavg.coordinator.client_selection import Device, Devices
from tff_fedavg.coordinator.kept_out import KeptOut
from tff_fedavg.coordinator.opened_sums import OpenedSums, mark_of
from tff_fedavg.coordinator.roster import UNNAMED, Roster
from tff_fedavg.coordinator.sums.summing import Report, Summing
from tflite_client.tables.options import listed

_REMEMBERED_TOKENS = 50_000
_SETTLING_SECONDS = 5
_LOGGER = logging.getLogger(__name__)
Result = TypeVar("Result")


class Reports(abc.ABC):
    _is_buffered = done = False

    def __init__(self, config: ServeConfig, summing: Summing, folder: Path, roster: Roster) -> None:
        self.config, self.summing, self.roster = config, summing, roster
        self.goal = config.clients_per_round
        """How many devices it takes, unless some are kept out."""
        roster.keep_in(folder)
        self.devices, self.admitted = Devices(config.assignments), set(listed(config.admit))
        self.kept_out = KeptOut(folder, self.admitted)
        self.counts: collections.Counter[str] = collections.Counter()
        self.refusals: collections.Counter[str] = collections.Counter()
        self.attempt = self._training = Attempt.closed(0)
        self.least, self._settled_at = summing.least_reports, 0.0
        is_guarded = summing.hidden and not config.repeat_hidden_sums
        self._opened = OpenedSums(folder) if is_guarded else None
        self._tokens: collections.OrderedDict[str, Assignment] = collections.OrderedDict()
        self._adding = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1)

    @abc.abstractmethod
    def terms(self) -> Message:
        """What the run asks of any device, for a person to see first."""

    @abc.abstractmethod
    def check_in(
        self, client_id: str, address: str, capabilities: Collection[str], wants_model: bool
    ) -> Message:
        """`address` is empty where a proxy hides it."""

    async def in_thread(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)

    def soon_in_thread(self, function: Callable[[], object]) -> None:
        self._thread.submit(function)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def note(self, client_id: str, reason: str, column: str | None = None) -> bool:
        """For the status page. Returns whether it is news."""
        return self.roster.note(client_id, reason, self.attempt.number, column)

    def refused(self, refusal: Refusal) -> None:
        """Any request, once it is answered."""
        self.refusals[refusal.reason] += 1
        if refusal.reason == reasons.REVOKED:
            self.decline(refusal.details["client_id"], refusal.reason, None)
        elif refusal.reason in reasons.WITHOUT_A_NAME:
            self.note(UNNAMED, refusal.reason)

    async def watch_revocations(self) -> None:
        """So that no round waits for a site that was revoked after it had stopped."""
        while True:
            for name in self.roster.members().keys() & set(self.roster.revoked()):
                if self.kept_out.has_room and name not in self.kept_out.sites:
                    self.decline(name, reasons.REVOKED, None)
            await asyncio.sleep(2)

    def barred(self) -> dict[str, reasons.Words]:
        """Those that take no part, and why. A revocation may be newer than a site's last try."""
        found = {
            name: reasons.words(str(reason), column)
            for name, (reason, column) in self.kept_out.sites.items()
            if reason in reasons.UNFIT
        }
        return found | dict.fromkeys(self.roster.revoked(), reasons.words(reasons.REVOKED))

    @property
    def wanted(self) -> int:
        """How many devices it takes now."""
        return self.attempt.goal or self._goal_for(self.goal)

    def _require(self, client_id: str, needs: set[str], capabilities: Collection[str]) -> None:
        if missing := sorted(needs.difference(capabilities)):
            if not self.refusals["upgrade_needed"]:
                _LOGGER.warning(
                    "Turning away devices that lack %s, such as %r.", missing, client_id
                )
            self.note(client_id, "upgrade_needed")
            raise Refusal(409, "upgrade_needed", missing=missing)

    def decline(self, client_id: str, reason: str, column: str | None) -> None:
        """A site cannot take part."""
        self.kept_out.add(client_id, reason, column)
        self.note(client_id, reason, column)
        self.roster.update(client_id, due=0)
        self.devices.forget(client_id)
        self._reconsider()

    def _arrive(self, client_id: str) -> Device:
        is_new, device = client_id not in self.devices.ids(), self.devices.check_in(client_id)
        self.roster.seen(client_id, self.devices.work_seconds)
        if is_new:
            self._settled_at = time.monotonic() + _SETTLING_SECONDS
            self._reconsider()
        return device

    def _goal_for(self, full: int) -> int:
        """No round waits for a site that is kept out, once the others seem to have come."""
        if time.monotonic() < self._settled_at:
            return full
        return min(full, max(full - len(self.kept_out.sites), len(self.devices), self.least, 2))

    def _set_goal(self, attempt: Attempt) -> None:
        attempt.goal = self._goal_for(attempt.full_goal)
        attempt.quorum = max(self.config.quorum_of(attempt.goal), self.least)
        expected = max(attempt.full_goal - len(self.kept_out.sites), len(self.devices))
        if attempt.goal <= expected:
            return
        if (seconds := self._settled_at - time.monotonic()) > 0:
            asyncio.get_running_loop().call_later(seconds + 0.01, self._reconsider)
        elif not attempt.problem:
            attempt.problem = f"Too few sites are left: {attempt.goal} are needed."
            _LOGGER.warning("%s Waiting for one to be mended, or for another.", attempt.problem)

    def _reconsider(self) -> None:
        if self.kept_out.sites and self.attempt.full_goal and self.attempt.admitting:
            self._set_goal(self.attempt)
            self.attempt.notify()

    def _guard(self, attempt: Attempt, asked: bytes | memoryview) -> bool:
        """Returns whether a hidden sum has been read before for what is `asked`."""
        if (opened := self._opened) is None:
            return False
        (digest := hashlib.sha256(asked)).update(bytes([bool(attempt.sums)]))
        question = digest.digest()
        attempt.note_opening = lambda: opened.enter(question, attempt.reporters)
        if not (earlier := opened.earlier(question)):
            return False
        used, may_join = set.union(*earlier), attempt.may_join
        if sum(mark_of(name) not in used for name in self.devices.ids()) >= attempt.goal:
            attempt.may_join = lambda name: may_join(name) and mark_of(name) not in used
        else:
            attempt.may_join = lambda name: may_join(name) and mark_of(name) in earlier[-1]
            attempt.full_goal, attempt.goal = 0, len(earlier[-1])
            attempt.quorum, attempt.places = attempt.goal, max(attempt.places, attempt.goal)
            attempt.problem = (
                f"This hidden sum has been read before, so it needs the same {attempt.goal} "
                "devices again, or wholly others. Any other set would give away a device's part, "
                "which --repeat_hidden_sums accepts."
            )
            _LOGGER.warning(attempt.problem)
        return True

    def _start(self, attempt: Attempt) -> None:
        self.summing.open(attempt)
        self._replace(attempt)

    def _replace(self, attempt: Attempt) -> None:
        before, self.attempt = self.attempt, attempt
        if not attempt.sums:
            self._training = attempt
        before.notify()

    def _hand_out(self, assignment: Assignment) -> Assignment:
        self.attempt.admit(assignment)
        self.attempt.selected += 1
        self._tokens[assignment.token] = assignment
        if len(self._tokens) > _REMEMBERED_TOKENS + 2 * self.config.assignments:
            self._tokens.popitem(last=False)
        return assignment

    def find(self, token: str) -> Assignment:
        if token not in self._tokens:
            raise Refusal(410, "stale")
        self.roster.seen(self._tokens[token].client_id, self.devices.work_seconds)
        return self._tokens[token]

    def _outlasts_its_round(self, assignment: Assignment) -> bool:
        is_held = self._training.assignments.get(assignment.client_id) is assignment
        return self._is_buffered and is_held

    def attempt_of(self, assignment: Assignment) -> Attempt:
        if self.attempt.holds(assignment):
            return self.attempt
        if self._outlasts_its_round(assignment):
            return self._training
        raise self._late(assignment)

    def _late(self, assignment: Assignment) -> Refusal:
        if not assignment.is_excused:
            self.note(assignment.client_id, reasons.LATE)
        return Refusal(410, reasons.LATE)

    def _has_room_for(self, assignment: Assignment) -> bool:
        return self.attempt.holds(assignment) and self.attempt.accepted < self.attempt.goal

    def require_wanted(self, assignment: Assignment) -> None:
        """Refuses a report that could not count, so that it need not be uploaded."""
        if not (self._has_room_for(assignment) or self._outlasts_its_round(assignment)):
            raise self._late(assignment)
        if not self.summing.awaits(assignment):
            raise self._late(assignment)

    def reject(self, assignment: Assignment, status: int, reason: str, cause: str = "") -> None:
        """Spends the token. Its place in the cohort goes to another device."""
        is_open = self.attempt.holds(assignment) or self._outlasts_its_round(assignment)
        if assignment.outcome or not is_open:
            return
        assignment.outcome, attempt = (status, reason), self.attempt_of(assignment)
        attempt.release(assignment)
        attempt.rejected += 1
        if cause in (FAILED, UNFIT):  # Its owner may mend the data and start it again.
            del attempt.assignments[assignment.client_id]
            self.roster.update(assignment.client_id, due=0)
        if cause != UNFIT and self.note(assignment.client_id, cause or reason):
            name, words = assignment.client_id, reasons.words(cause or reason).cause
            _LOGGER.warning("Round %d, device %r: %s.", attempt.number, name, words)
        if DIVERGED in (cause, reason) or reason == "not_finite":
            attempt.diverged += 1
            if attempt.diverged == attempt.goal and not attempt.accepted:
                _LOGGER.warning("Round %d: %s.", attempt.number, self.divergence(attempt))

    def divergence(self, attempt: Attempt) -> str:
        return "its devices' sums are not finite"

    async def report(self, assignment: Assignment, report: Report, reporter: str) -> None:
        """Counts a report at most once, and leaves the result in `assignment.outcome`."""
        while True:
            async with self._adding:
                if assignment.outcome:
                    return
                self.require_wanted(assignment)
                attempt = self.attempt
                if self._has_room_for(assignment):
                    return await self._take(assignment, report, reporter)
            # The buffer is full, so it goes into the next.
            await attempt.until(functools.partial(self._has_moved_on, attempt), None)

    def _has_moved_on(self, attempt: Attempt) -> bool:
        return self.attempt is not attempt

    async def _take(self, assignment: Assignment, report: Report, reporter: str) -> None:
        attempt, size = self.attempt, report.body.tell()
        try:
            report.body.seek(0)
            fault = await self.in_thread(self.summing.add, assignment, report)
        except OSError:
            raise Refusal(503, "no_space") from None
        if fault:
            return self.reject(assignment, 422, fault)
        if assignment.outcome:  # It withdrew while the report was being added.
            attempt.rejected -= 1
        assignment.outcome, assignment.reporter, assignment.has_fetched = ACCEPTED, reporter, True
        attempt.accepted += 1
        attempt.bytes_up += size
        self.kept_out.take_in(assignment.client_id)
        if not attempt.number:  # An update has yet to pass the screen, but a survey has none.
            self.roster.mend(assignment.client_id)
        if not attempt.sums:
            self.counts["reports"] += 1
            self.devices.reported(
                assignment.client_id, took := time.monotonic() - assignment.issued
            )
            self.roster.update(assignment.client_id, work_seconds=took)
            if self._is_buffered:
                attempt.release(assignment)
        attempt.notify()

    async def _gather(self, attempt: Attempt) -> None:
        """Until the goal or the deadline. The model, or the attempt's `sums`, has the total."""
        attempt.started, problem = time.monotonic(), None
        try:
            await self.summing.collect(self._adding)
        except AbandonedError as error:
            problem = str(error)
        finally:
            async with self._adding:
                attempt.admitting = attempt.open = False
            attempt.notify()
        if not problem and attempt.accepted < attempt.quorum:
            refused = f", {attempt.rejected} were refused or withdrawn" * bool(attempt.rejected)
            problem = (
                f"{attempt.accepted} reports came in time{refused}, and {attempt.quorum} are needed"
            )
        if problem:
            has_diverged = attempt.diverged > attempt.accepted
            raise AbandonedError(self.divergence(attempt) if has_diverged else problem)
        if (total := await self.summing.total()) is not None:
            await self.in_thread(self.summing.settle, total)
