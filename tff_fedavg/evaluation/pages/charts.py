"""Line charts as SVG. They are as wide as a phone, so that their text is never scaled down."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tff_fedavg.config.goals import is_percentage
from tff_fedavg.evaluation.pages.templates import render
from tff_fedavg.run_folder.metrics import RoundMetrics

Points = Sequence[tuple[float, float]]
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 318, 10, 180
_MOST_POINTS, _MOST_MARKED = 500, 15


class _Axis:
    def __init__(
        self, values: Sequence[float], start: int, end: int, is_share: bool, is_whole: bool = False
    ) -> None:
        from matplotlib.ticker import MaxNLocator  # Matplotlib would delay round 1.

        low, high = min(values), max(values)
        if high - low <= 1e-3 * abs(high):  # A flat line needs a range too.
            margin = abs(high) / 100 or 0.01
            low, high = low - margin * bool(low), high + margin * (not is_share or high < 0.99)
        locator = MaxNLocator(4, steps=[1, 2, 2.5, 5, 10], integer=is_whole)
        self._ticks = np.asarray(locator.tick_values(low, high))
        self._ends, self._is_share = (start, end), is_share

    def place(self, value: float) -> float:
        return round(float(np.interp(value, self._ticks[[0, -1]], self._ends)), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [
            (self.place(one), f"{100 * one + 0:.4g}%" if self._is_share else f"{one + 0:.5g}")
            for one in self._ticks
        ]


def chart(
    title: str,
    x_label: str,
    lines: Mapping[str, Points],
    guides: Mapping[str, Points],
    is_share: bool,
) -> str:
    """`guides` are dashed lines to read the others against. The x-axis has rounds, or shares."""
    if not any(lines.values()):
        return ""
    every = {name: points for name, points in {**lines, **guides}.items() if points}
    xs, ys = zip(*(point for points in every.values() for point in points), strict=True)
    has_rounds = isinstance(xs[0], int)
    x = _Axis([0, *xs], _LEFT, _RIGHT, not has_rounds, has_rounds)
    y = _Axis(ys, _BOTTOM, _TOP, is_share)
    drawn = [
        {
            "label": name,
            "style": "guide" if name in guides else f"line{place}",
            "points": [(x.place(a), y.place(b)) for a, b in points],
            "is_marked": name in lines and len(points) <= _MOST_MARKED,
        }
        for place, (name, points) in enumerate(every.items())
    ]
    frame = {"left": _LEFT, "right": _RIGHT, "bottom": _BOTTOM}
    return render("chart.html", title=title, x_label=x_label, x=x, y=y, lines=drawn, **frame)


def by_round(
    history: Sequence[RoundMetrics],
    metric: str,
    columns: Mapping[str, str],
    levels: Mapping[str, float | None] | None = None,
) -> str:
    """`columns` are those of metrics.csv, with their labels. `levels` are drawn across."""
    evaluated = [metrics for metrics in history if metrics.test_loss is not None]
    lines = {}
    for column, label in columns.items():
        rounds = history if column == "train_loss" else evaluated
        thinned = rounds[:: -(len(rounds) // _MOST_POINTS + 1)][::-1]
        cells = ((metrics.round, metrics.cells().get(column)) for metrics in thinned)
        lines[label] = [(n, one) for n, one in cells if one is not None and math.isfinite(one)]
    guides = {
        label: [(0, level), (len(history), level)]
        for label, level in (levels or {}).items()
        if level is not None
    }
    return chart(f"{metric} by round", "Round", lines, guides, is_percentage(metric))
