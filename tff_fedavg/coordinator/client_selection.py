"""The devices that have checked in lately: whose turn it is, and when each should come back.

Turns go by a count of the assignments handed out. After its turn a device draws a lot: how many
more must go to others before it is due again. The server also draws the moment of each return,
and considers a device only then, so asking more often gains nothing.
"""

import collections
import dataclasses
import math
import random
import time
from collections.abc import Callable, Collection

_MAX_DEVICES = 200_000
_SHORTEST_WAIT, _LONGEST_WAIT = 0.1, 600.0
_GRACE_SECONDS = 5
_PLACES_A_SECOND = 60
"""Each place draws about a dozen check-ins, so quick rounds of a large cohort are paced."""
_LOT = 0.7, 1.1
"""As a share of the other devices. It averages below 1, so that some are always due."""


@dataclasses.dataclass(slots=True)
class Device:
    last_seen: float = 0.0
    not_before: float = 0.0
    not_after: float = 0.0
    reports: int = 0
    assigned: int = 0
    due: float | None = None
    """The count of assignments at which its turn comes. A newcomer's has come."""
    has_returned: bool = False
    counted_until: int = 0
    queued_until: int = 0


class _Census:
    """A count from which each member drops out at a second of its own."""

    def __init__(self, now: float) -> None:
        self._leaving: collections.Counter[int] = collections.Counter()
        self._second, self._count = int(now), 0

    def count(self, now: float) -> int:
        while self._second < int(now):
            self._count -= self._leaving.pop(self._second, 0)
            self._second += 1
        return self._count

    def move(self, old: int, new: float) -> int:
        """Takes a member's last second, or 0 for none, and returns its new one."""
        for second, change in ((old, -1), (int(new), 1)):
            if second >= self._second:
                self._leaving[second] += change
                self._count += change
        return int(new)


class Devices:
    """Only devices that keep coming back count, so ids that come once make nobody wait."""

    def __init__(
        self,
        assignments_per_round: int,
        clock: Callable[[], float] = time.monotonic,
        seed: int | None = None,
    ) -> None:
        self._wanted, self._clock, self._random = assignments_per_round, clock, random.Random(seed)
        self._seen: collections.OrderedDict[str, Device] = collections.OrderedDict()
        self._returning, self._queued = _Census(clock()), _Census(clock())
        self.work_seconds, self._reports, self._handed_out = 1.0, 0, 0

    def __len__(self) -> int:
        return len(self._seen)

    def ids(self) -> Collection[str]:
        return self._seen.keys()

    @property
    def returning(self) -> int:
        return self._returning.count(self._clock())

    def check_in(self, client_id: str) -> Device:
        now = self._clock()
        device = self._seen.setdefault(client_id, Device())
        device.has_returned |= bool(device.last_seen) and now >= device.not_before
        device.last_seen = now
        self._seen.move_to_end(client_id)
        forgotten = now - 2 * _LONGEST_WAIT
        while len(self) > _MAX_DEVICES or next(iter(self._seen.values())).last_seen < forgotten:
            self._seen.popitem(last=False)
        return device

    @property
    def _pace(self) -> float:
        """The seconds that a round is taken to last."""
        return max(self.work_seconds, self._wanted / _PLACES_A_SECOND)

    def _others(self) -> int:
        return max(self.returning - self._wanted, 0)

    def _rounds_until_due(self, device: Device) -> float:
        return 0 if device.due is None else (device.due - self._handed_out) / self._wanted

    def may_go(self, device: Device, free_seconds: float) -> bool:
        """The longer a place stays free, the further ahead of its turn a device may take it."""
        patience = math.expm1(min(free_seconds / self._pace, 20))
        return self._clock() >= device.not_before and self._rounds_until_due(device) <= patience

    def assigned(self, device: Device) -> None:
        self._handed_out += 1
        device.assigned += 1
        device.due = self._handed_out + self._others() * self._random.uniform(*_LOT)
        device.queued_until = self._queued.move(device.queued_until, 0)
        self._expect(device, 4 * self._pace)

    def _expect(self, device: Device, seconds: float) -> None:
        if device.has_returned:
            until = self._clock() + seconds + _GRACE_SECONDS
            device.counted_until = self._returning.move(device.counted_until, until)

    def _draw_wait(self, device: Device) -> float:
        """Those who are due come about twice as fast as places free up; the overdue, faster."""
        ahead, crowd = self._rounds_until_due(device), self._queued.count(self._clock())
        overdue = max(-ahead, 0) * self._wanted / max(self.returning, self._wanted)
        rounds = max(ahead / 2, crowd / (2 * self._wanted) / (1 + overdue), 0.25)
        wait = min(max(rounds * self._pace, _SHORTEST_WAIT), _LONGEST_WAIT)
        return wait * self._random.uniform(0.5, 1.4)

    def window(self, device: Device) -> list[float]:
        """Seconds from now between which to return. Asking again does not move it."""
        now = self._clock()
        if now >= device.not_before:
            if device.due is None:  # A newcomer that found no place joins the line anywhere.
                device.due = self._handed_out + self._others() * self._random.random()
            wait = self._draw_wait(device)
            device.not_before, device.not_after = now + wait, now + 1.05 * wait
            self._expect(device, 2 * wait)
            is_queued = device.has_returned and self._rounds_until_due(device) <= 0
            until = device.counted_until if is_queued else 0
            device.queued_until = self._queued.move(device.queued_until, until)
        return [round(moment - now + 0.001, 3) for moment in (device.not_before, device.not_after)]

    def reported(self, client_id: str, seconds: float) -> None:
        self._reports += 1
        self.work_seconds += max(0.1, 1 / self._reports) * (seconds - self.work_seconds)
        if device := self._seen.get(client_id):
            device.reports += 1
            device.has_returned = True
            self.window(device)  # So that the quickest devices do not take every round.

    def forget(self, client_id: str) -> None:
        self._seen.pop(client_id, None)

    def expected_within(self) -> float:
        """Seconds until the last of the known devices should be back."""
        now = self._clock()
        returns = (max(d.not_after, d.last_seen + self.work_seconds) for d in self._seen.values())
        return max(returns, default=now) - now
