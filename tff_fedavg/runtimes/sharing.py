"""What the runs of a sweep have in common is made once."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

Thing = TypeVar("Thing")


class Shared(contextlib.ExitStack):
    """For runs of one model and data whose settings differ only in the rate and the rounds.

    `runs` of them may train at once. What has a `close` is closed with this.
    """

    def __init__(self, runs: int = 1) -> None:
        super().__init__()
        self.runs, self._made = runs, dict[str, Any]()

    def once(self, name: str, make: Callable[[], Thing]) -> Thing:
        if name not in self._made:
            self._made[name] = make()
            if close := getattr(self._made[name], "close", None):
                self.callback(close)
        return self._made[name]
