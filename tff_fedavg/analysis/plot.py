"""A test metric of several runs in one figure."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, PercentFormatter

from tff_fedavg.config.goals import is_percentage, usual_metric
from tff_fedavg.run_folder import run_config
from tff_fedavg.run_folder.metrics import metrics_in, read_columns
from tflite_client.errors import FedAvgError, reading
from tflite_client.files import atomic_path

AXES = {
    "rounds": "Communication rounds",
    "bytes": "Bytes uploaded by all clients",
    "updates": "Local updates, all clients",
    "time": "Training time (s)",
}


def read_curve(folder: Path, axis: str, metric: str = "accuracy") -> tuple[np.ndarray, np.ndarray]:
    """The cost so far, and the test metric, at each evaluated round."""
    train = run_config.read(folder)["train"]
    if metric not in (recorded := metrics_in(folder)):
        others = f" It has {', '.join(recorded)}." if recorded else ""
        raise FedAvgError(f"{folder} records no test {metric}.{others}")
    values, examples, clients, sent, seconds = read_columns(
        folder, f"test_{metric}", "examples", "clients", "bytes_up", "train_seconds"
    )
    # The paper's u = E·n_k/B, which is E where B is infinite.
    batches = np.maximum(examples / float(train["batch_size"]), clients)
    costs = {
        "rounds": np.ones(len(values)),
        "bytes": sent,
        "updates": train["local_epochs"] * batches,
        "time": seconds,
    }[axis]
    known = ~np.isnan(values + costs)
    if not known.any():
        raise FedAvgError(f"{folder} records no test {metric} against {axis}.")
    return np.cumsum(costs)[known], values[known]


def _expand(folder: Path) -> list[tuple[str, Path]]:
    """A run with its name, or a sweep's best run for each setting."""
    if not (folder / "table.csv").is_file():
        return [(folder.resolve().name, folder)]
    with reading(folder / "summary.json", "a sweep's summary"):
        rows = json.loads((folder / "summary.json").read_bytes())["settings"]
        return [(re.sub("[_/]", " ", row["run_dir"]), folder / row["run_dir"]) for row in rows]


def dress(
    axes: Axes, axis: str, target: float | None, lowest: float | None, metric: str = "accuracy"
) -> None:
    """Adds the labels, the grid and the target's line, once the curves are drawn."""
    if target is not None:
        axes.axhline(target, color="grey", linestyle="--", linewidth=1)
    axes.set(xlabel=AXES[axis], ylabel=f"Test {metric}", ylim=(lowest, None))
    if is_percentage(metric):
        axes.yaxis.set_major_formatter(PercentFormatter(1.0))
    axes.grid(alpha=0.3)


def band(curves: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """The costs that all the curves span, and a row of values at them for each curve."""
    costs = np.unique(np.concatenate([cost for cost, _ in curves]))
    first, last = max(cost[0] for cost, _ in curves), min(cost[-1] for cost, _ in curves)
    if first > last:
        raise FedAvgError("Runs that share a label have no stretch of the axis in common.")
    costs = costs[(costs >= first) & (costs <= last)]
    return costs, np.array([np.interp(costs, *curve) for curve in curves])


def _draw(axes: Axes, curves: Sequence[tuple[np.ndarray, np.ndarray]]) -> Line2D:
    costs, values = band(curves)
    (line,) = axes.plot(costs, values.mean(0))
    if len(curves) > 1:
        axes.fill_between(
            costs, values.min(0), values.max(0), color=line.get_color(), alpha=0.2, lw=0
        )
    return line


def plot_runs(
    folders: Sequence[Path],
    output: Path,
    axis: str = "rounds",
    labels: Sequence[str] | None = None,
    target: float | None = None,
    lowest: float | None = None,
    metric: str | None = None,
) -> None:
    """Runs that are given the same label are drawn as their mean, in a band from least to most."""
    if output.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise FedAvgError(f"{output} must end in .png, .svg or .pdf.")
    names, folders = zip(*(run for folder in folders for run in _expand(folder)), strict=True)
    if labels and len(labels) != len(folders):
        raise FedAvgError(f"There are {len(folders)} runs, but {len(labels)} labels.")
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    first = run_config.read(folders[0])["train"]
    usual = first.get("metric") or usual_metric(metrics_in(folders[0]) or ["accuracy"])
    metric = metric or usual
    groups: dict[tuple[str, int], list[Path]] = {}
    for place, (label, folder) in enumerate(zip(labels or names, folders, strict=True)):
        groups.setdefault((label, 0 if labels else place), []).append(folder)
    lines = [
        _draw(axes, [read_curve(one, axis, metric) for one in runs]) for runs in groups.values()
    ]
    if target is None and metric == usual:
        target = first["target_accuracy"] or first.get("target")
    dress(axes, axis, target, lowest, metric)
    if axis == "bytes":
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(EngFormatter("B"))
    legend = axes.legend(lines, ["run"] * len(lines), loc="best")
    for text, (label, _) in zip(legend.texts, groups, strict=True):
        text.set(text=label, parse_math=False)
    with atomic_path(output) as partial:
        figure.savefig(partial, dpi=150)
