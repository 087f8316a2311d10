"""A run's learning curve."""

from collections.abc import Sequence
from pathlib import Path

from tff_fedavg.config.goals import Goal, is_percentage
from tff_fedavg.run_folder.metrics import RoundMetrics
from tff_fedavg.tasks.task import Task


def score_lines(metric: str) -> dict[str, str]:
    """The columns of metrics.csv that the metric's chart shows, with their labels."""
    lines = {f"test_{metric}": "all test data", f"test_shared_{metric}": "without fine-tuning"}
    if metric == "accuracy":
        lines["client_accuracy_p10"] = "10th percentile of clients"
    return lines


def loss_lines(task: Task) -> dict[str, str]:
    if task.reports_objective:  # The default forecaster's is in each window's own unit.
        return {"test_loss": "test"}
    return {"test_loss": "test", "train_loss": "clients' training"}


def plot_run(history: Sequence[RoundMetrics], goal: Goal, task: Task, path: Path) -> None:
    from matplotlib.figure import Figure  # Matplotlib would delay round 1.
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    figure = Figure(figsize=(10, 4))
    figure.subplots_adjust(left=0.08, right=0.98, bottom=0.13, top=0.96, wspace=0.2)
    quality, loss = figure.subplots(1, 2)
    for axes, lines in ((quality, score_lines(goal.metric)), (loss, loss_lines(task))):
        for column, label in lines.items():
            cells = ((metrics.round, metrics.cells().get(column)) for metrics in history)
            if points := [(number, value) for number, value in cells if value is not None]:
                marker = "." if len(points) < 30 else ""
                axes.plot(*zip(*points, strict=True), label=label, marker=marker)
    if goal.target is not None:
        quality.axhline(goal.target, color="grey", linestyle="--", label="target")
    if is_percentage(goal.metric):
        quality.yaxis.set_major_formatter(PercentFormatter(1.0))
    for axes, title in ((quality, f"Test {goal.metric}"), (loss, "Loss")):
        axes.set(xlabel="Round", ylabel=title)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend()
    figure.savefig(path)
