"""Work spread over this machine's cores, with results in a fixed order."""

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import joblib

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    """The cores that this process may run on, within any container's quota."""
    return int(joblib.cpu_count())


class OrderedPool:
    def __init__(self, workers: int) -> None:
        self._executor = ThreadPoolExecutor(workers, thread_name_prefix="tff-fedavg")
        self._workers, self._window = workers, 2 * workers

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Like `map`. Only a few results are ever held, however many items there are."""
        pending: collections.deque[Future[Result]] = collections.deque()
        try:
            for item in items:
                pending.append(self._executor.submit(function, item))
                if len(pending) >= self._window:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()

    def map_longest_first(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        cost: Callable[[Item], float],
        held: int,
    ) -> Iterator[Result]:
        """Of each `held` items the costliest start first, so that no core waits long at the end."""
        held = max(held, self._window) if self._workers > 1 else 1
        for first in range(0, len(items), held):
            block = items[first : first + held]
            order = sorted(range(len(block)), key=lambda index: -cost(block[index]))
            pending = {index: self._executor.submit(function, block[index]) for index in order}
            try:
                for index in range(len(block)):
                    yield pending.pop(index).result()
            finally:
                for future in pending.values():
                    future.cancel()

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
