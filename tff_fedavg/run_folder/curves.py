"""A run's learning curve."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tff_fedavg.config.goals import Goal, is_percentage
from tff_fedavg.run_folder.metrics import RoundMetrics


def _draw(axes: Axes, history: Sequence[RoundMetrics], column: str, label: str) -> None:
    points = [(m.round, value) for m in history if (value := m.cells().get(column)) is not None]
    if points:
        axes.plot(*zip(*points, strict=True), label=label, marker="." if len(points) < 30 else "")


def plot_run(
    history: Sequence[RoundMetrics], target: Goal | float | None, path: Path, forecasts: bool
) -> None:
    goal = target if isinstance(target, Goal) else Goal(target=target)
    figure = Figure(figsize=(10, 4))
    figure.subplots_adjust(left=0.08, right=0.98, bottom=0.13, top=0.96, wspace=0.2)
    quality, loss = figure.subplots(1, 2)
    _draw(quality, history, f"test_{goal.metric}", "all test data")
    _draw(quality, history, f"test_shared_{goal.metric}", "without fine-tuning")
    if goal.metric == "accuracy":
        _draw(quality, history, "client_accuracy_p10", "10th percentile of clients")
    if goal.target is not None:
        quality.axhline(goal.target, color="grey", linestyle="--", label="target")
    if is_percentage(goal.metric):
        quality.yaxis.set_major_formatter(PercentFormatter(1.0))
    _draw(loss, history, "test_loss", "test")
    if not forecasts:  # A forecaster's is in each window's own unit.
        _draw(loss, history, "train_loss", "clients' training")
    for axes, title in ((quality, f"Test {goal.metric}"), (loss, "Loss")):
        axes.set(xlabel="Round", ylabel=title)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend()
    figure.savefig(path)
