"""Each kind of device's share of the rounds, with the coordinator's selection on a simulated clock.

A quarter of the fleet is of each kind, so a fair share is 25%.
"""

import collections
import heapq
import random
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tff_fedavg.coordinator.client_selection import Devices

from .tables import print_table


class Kind(NamedTuple):
    wait: Callable[[float, float], float]
    """From the server's window to the device's own wait."""
    slowness: float = 1.0


FOLLOWS = Kind(lambda first, last: (first + last) / 2)
HABITS = {
    "follows the protocol": FOLLOWS,
    "polls all the time": Kind(lambda first, last: min(first, 0.1)),
    "comes as its window opens": Kind(lambda first, last: first),
    "waits half as long again": Kind(lambda first, last: 1.5 * last),
}
SPEEDS = {
    "a": FOLLOWS,
    "b": FOLLOWS,
    "c": FOLLOWS,
    "four times slower": FOLLOWS._replace(slowness=4),
}


class Fleet:
    """Ordinary devices train for about five seconds. With `buffered`, no report is late."""

    def __init__(
        self, kinds: Mapping[str, Kind], size: int, goal: int, buffered: bool = False, seed: int = 0
    ) -> None:
        self.now, self.rounds, self._full_at = 0.0, 0, 0.0
        self._kinds, self._goal, self._buffered = kinds, goal, buffered
        self._places, self._random = round(1.3 * goal), random.Random(seed)
        self.devices = Devices(self._places, lambda: self.now, seed)
        self.counted: collections.Counter[str] = collections.Counter()
        self._training: dict[str, float] = {}
        self._reported: set[str] = set()
        names = [f"{kind}/{index}" for kind in kinds for index in range(size // len(kinds))]
        self._events = sorted((self._random.uniform(1, 6), name) for name in names)

    def _report(self, name: str) -> None:
        self.devices.reported(name, self.now - self._training.pop(name))
        self._reported.add(name)
        self.counted[name.partition("/")[0]] += 1
        if len(self._reported) == self._goal:
            self.rounds, self._reported = self.rounds + 1, set()
            self._training, self._full_at = self._training if self._buffered else {}, self.now

    def _check_in(self, name: str) -> float:
        """Returns when the device is heard of next."""
        device, kind = self.devices.check_in(name), self._kinds[name.partition("/")[0]]
        if len(self._training) + len(self._reported) * (not self._buffered) >= self._places:
            self._full_at = self.now
        elif name not in self._reported and self.devices.may_go(device, self.now - self._full_at):
            self.devices.assigned(device)
            self._training[name] = self.now
            return self.now + kind.slowness * self._random.uniform(4, 6)
        return self.now + kind.wait(*self.devices.window(device))

    def run(self, rounds: int) -> dict[str, float]:
        """Each kind's share of the reports that counted in so many more rounds."""
        self.counted.clear()
        rounds += self.rounds
        while self.rounds < rounds:
            self.now, name = self._events[0]
            if name in self._training:
                self._report(name)
            heapq.heapreplace(self._events, (self._check_in(name), name))
        return {kind: self.counted[kind] / self.counted.total() for kind in self._kinds}


def main() -> None:
    rows: list[tuple] = [("device", "rounds", "40 devices, M=10", "1,000 devices, M=50")]
    for kinds, buffered in ((HABITS, False), (SPEEDS, False), (SPEEDS, True)):
        shares = [Fleet(kinds, *sizes, buffered).run(400) for sizes in ((40, 10), (1000, 50))]
        for kind in kinds if kinds is HABITS else list(kinds)[-1:]:
            mode = "buffered" if buffered else "plain"
            rows.append((kind, mode, *(f"{one[kind]:.1%}" for one in shares)))
    print_table(rows)


if __name__ == "__main__":
    main()
