"""A progress bar with accuracy and time left. In a log file, it is a line every few seconds."""

import sys
import time
from collections.abc import Mapping

from tqdm import tqdm

from tff_fedavg.config.goals import format_value, usual_metric
from tff_fedavg.run_folder.metrics import RoundMetrics

from .binary import say

_LINE_SECONDS = 5


def describe_metrics(values: Mapping[str, float | None]) -> str:
    return ", ".join(f"{name} {format_value(name, value)}" for name, value in values.items())


class Progress:
    def __init__(self, metric: str | None = None) -> None:
        self._metric = metric
        self._bar: tqdm | None = None
        self._accuracy = ""
        self._first: tuple[int, float] | None = None
        self._last_line = -float("inf")

    def __call__(self, metrics: RoundMetrics) -> None:
        rounds = metrics.last_round or metrics.round
        if values := metrics.test_values():
            name = self._metric or usual_metric(values)
            self._accuracy = describe_metrics({name: values.get(name)})
        elif self._accuracy.partition(" ")[0] in ("", "loss") and metrics.train_loss is not None:
            self._accuracy = f"loss {metrics.train_loss:.3f}"
        if sys.stderr.isatty():
            if self._bar is None:
                self._bar = tqdm(total=rounds, initial=metrics.round, unit="round")
            self._bar.set_postfix_str(self._accuracy, refresh=False)
            self._bar.update(metrics.round - self._bar.n)
            return
        now = time.monotonic()
        first_round, started = self._first = self._first or (metrics.round, now)
        if now - self._last_line >= _LINE_SECONDS:
            self._last_line = now
            parts = [f"round {metrics.round}/{rounds}", self._accuracy]
            if metrics.round > first_round:
                left = (now - started) / (metrics.round - first_round) * (rounds - metrics.round)
                parts.append(f"{tqdm.format_interval(left)} left")
            say(", ".join(filter(None, parts)))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
