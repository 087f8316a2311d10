"""The devices that have checked in lately, and when each may come back."""

import collections
import dataclasses
import itertools
import time
from typing import Any

_MAX_DEVICES = 200_000
_SHORTEST_WAIT, _LONGEST_WAIT = 0.1, 600.0


@dataclasses.dataclass(slots=True)
class Device:
    last_seen: float = 0.0
    not_before: float = 0.0
    not_after: float = 0.0
    reports: int = 0


class Devices:
    """Spaces check-ins so that about enough devices come for each round, however many exist."""

    def __init__(self, assignments_per_round: int) -> None:
        self._wanted = assignments_per_round
        self._seen: collections.OrderedDict[str, Device] = collections.OrderedDict()
        self._work_seconds = 1.0

    def __len__(self) -> int:
        return len(self._seen)

    def check_in(self, client_id: str) -> Device:
        now = time.monotonic()
        device = self._seen.setdefault(client_id, Device())
        device.last_seen = now
        self._seen.move_to_end(client_id)
        forgotten = now - 2 * _LONGEST_WAIT
        while len(self) > _MAX_DEVICES or next(iter(self._seen.values())).last_seen < forgotten:
            self._seen.popitem(last=False)
        return device

    def window(self, device: Device) -> list[float]:
        """Seconds from now between which to return. Asking again does not move it."""
        now = time.monotonic()
        if now >= device.not_before:
            turns = max(len(self) / self._wanted - 1, 0.25)
            wait = min(max(turns * self._work_seconds, _SHORTEST_WAIT), _LONGEST_WAIT)
            device.not_before, device.not_after = now + wait / 2, now + 1.5 * wait
        return [round(moment - now + 0.001, 3) for moment in (device.not_before, device.not_after)]

    def reported(self, client_id: str, seconds: float) -> None:
        self._work_seconds += 0.1 * (seconds - self._work_seconds)
        if device := self._seen.get(client_id):
            device.reports += 1
            self.window(device)  # So that the quickest devices do not take every round.

    def forget(self, client_id: str) -> None:
        self._seen.pop(client_id, None)

    def expected_within(self) -> float:
        """Seconds until the last of the known devices should be back."""
        now = time.monotonic()
        returns = (max(d.not_after, d.last_seen + self._work_seconds) for d in self._seen.values())
        return max(returns, default=now) - now

    def latest(self, count: int) -> list[dict[str, Any]]:
        now, newest = time.monotonic(), itertools.islice(reversed(self._seen.items()), count)
        return [
            {"id": name, "reports": device.reports, "seconds_ago": round(now - device.last_seen)}
            for name, device in newest
        ]
