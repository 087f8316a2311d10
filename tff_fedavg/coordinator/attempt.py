"""One try at a round: who was assigned, and what became of each report."""

import asyncio
import collections
import contextlib
import dataclasses
import secrets
import time
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Protocol

import numpy as np

Message = dict[str, Any]
ACCEPTED = (200, "accepted")
DIVERGED, FAILED, UNFIT = "diverged", "client_error", "unfit"
"""Why a device gives an assignment up. One that is unfit goes on to say how."""
_FETCH_SECONDS = 10


class AbandonedError(Exception):
    """The round starts again. It says why."""


class Refusal(Exception):
    """An answer other than success. The reason is one of the words in docs/protocol.md."""

    def __init__(self, status: int, reason: str, **details: Any) -> None:
        super().__init__(status, reason)
        self.status, self.reason, self.details = status, reason, details


@dataclasses.dataclass(slots=True, eq=False)
class Assignment:
    client_id: str
    token: str = dataclasses.field(default_factory=lambda: secrets.token_urlsafe(16))
    issued: float = dataclasses.field(default_factory=time.monotonic)
    outcome: tuple[int, str] | None = None
    """The HTTP status and reason that its report got, and that any retry gets."""
    abort_upload: Callable[[], None] | None = None
    round: int = 0
    """Whose weights it trains on. In buffered rounds it may report in a later one."""
    capabilities: Collection[str] = ()
    has_place: bool = False
    has_fetched: bool = False
    is_excused: bool = False
    """Whether it is the server that keeps it from reporting in time."""
    reporter: str = ""
    """The process whose report was accepted, if it named itself."""


class Broadcast(NamedTuple):
    weights: bytes | memoryview
    learning_rate: float


class Sums(Protocol):
    """What takes the reports where they are vectors to add, and not updates."""

    size: int

    def add(self, values: np.ndarray, clients: int = 1, client_id: str = "") -> bool:
        """False, and nothing is added, for sums that no examples could give.

        `client_id` says whose they are, unless they were hidden.
        """


class Attempt:
    def __init__(self, number: int, places: int, broadcast: Broadcast | None = None) -> None:
        self.number, self.places = number, places
        self.broadcasts = {number: broadcast} if broadcast else {}
        self.assignments: dict[str, Assignment] = {}
        self.by_address: collections.Counter[str] = collections.Counter()
        self.admitting = self.open = True
        self.sums: Sums | None = None
        self.full_goal = 0
        """Where the goal goes down for sites that are kept out, what it is without any."""
        self.may_join: Callable[[str], bool] = lambda client_id: True
        self.note_opening: Callable[[], None] = lambda: None
        """To be called before a hidden sum can be read."""
        self.problem: str | None = None
        """What it waits for, if that is not devices."""
        self.goal = self.quorum = 0
        self.started: float | None = None
        self.accepted = self.rejected = self.bytes_up = self.bytes_down = 0
        self.selected = self.expired = self.diverged = 0
        self._taken, self._full_at = 0, time.monotonic()
        self._fetching: collections.deque[Assignment] = collections.deque()
        self._changed = asyncio.Event()

    @classmethod
    def closed(cls, number: int) -> "Attempt":
        attempt = cls(number, places=0)
        attempt.admitting = attempt.open = False
        return attempt

    @property
    def reporters(self) -> list[str]:
        return [one.client_id for one in self.assignments.values() if one.outcome == ACCEPTED]

    @property
    def has_a_place(self) -> bool:
        return self.admitting and self._taken < self.places

    def free_for(self) -> float | None:
        """How many seconds a place has been free, or None if there is none.

        One whose device never fetches the weights is offered again, though that may still report.
        """
        now, fetching = time.monotonic(), self._fetching
        while fetching and now > fetching[0].issued + _FETCH_SECONDS:
            if not (assignment := fetching.popleft()).has_fetched:
                self.release(assignment)
        if self.has_a_place:
            return now - self._full_at
        self._full_at = now
        return None

    def admit(self, assignment: Assignment) -> None:
        self.assignments[assignment.client_id], assignment.has_place = assignment, True
        self._taken += 1
        self._fetching.append(assignment)
        self.notify()

    def release(self, assignment: Assignment) -> None:
        self._taken -= assignment.has_place
        assignment.has_place = False

    def take_over(self, earlier: "Attempt", seconds: float) -> None:
        """Buffered rounds: devices that are still training go on, unless they took too long."""
        for assignment in earlier.assignments.values():
            if assignment.outcome:
                continue
            if time.monotonic() > assignment.issued + seconds:
                self.expired += 1
            else:
                self.admit(assignment)
                self.broadcasts.setdefault(assignment.round, earlier.broadcasts[assignment.round])

    def holds(self, assignment: Assignment) -> bool:
        return self.open and self.assignments.get(assignment.client_id) is assignment

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def until(self, condition: Callable[[], Any], seconds: float | None) -> None:
        """Returns when the condition holds, or when the time is up."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._changed.wait()
