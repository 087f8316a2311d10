"""A comparison as a table and as a picture."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tff_fedavg.analysis.sweeps import markdown_table
from tff_fedavg.config.goals import format_value, is_percentage
from tff_fedavg.evaluation.client_scores import ALL
from tflite_client.files import atomic_path

_MOST_SHOWN = 20


def _shown(table: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The mean and the deviation over seeds, for all and for the largest clients."""
    sizes = table[table["client"] != ALL].groupby("client")["examples"].sum()
    names = [*sorted(sizes.nlargest(_MOST_SHOWN).index), ALL]
    values = table[metric].astype(float).groupby([table["client"], table["setting"]])
    return values.agg(["mean", "std"]).unstack().loc[names]


def _cell(metric: str, mean: float, deviation: float) -> str:
    """One seed has no deviation."""
    known = (format_value(metric, value) for value in (mean, deviation) if not np.isnan(value))
    return " ± ".join(known) or "-"


def markdown(table: pd.DataFrame, metric: str) -> str:
    settings = table["setting"].unique()
    lines = [[f"test {metric}", *settings]]
    for name, row in _shown(table, metric).iterrows():
        cells = (_cell(metric, row["mean", one], row["std", one]) for one in settings)
        lines.append([str(name).replace("|", "\\|"), *cells])
    return markdown_table(lines)


def plot(table: pd.DataFrame, metric: str, path: Path) -> None:
    shown, settings = _shown(table, metric), table["setting"].unique()
    figure = Figure(figsize=(6.5, 1.6 + 0.14 * len(settings) * len(shown)), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(shown))
    for shift, setting, marker in zip(
        np.linspace(-0.3, 0.3, len(settings)), settings, "osD^vx", strict=False
    ):
        axes.errorbar(
            shown["mean", setting],
            places + shift,
            xerr=shown["std", setting].fillna(0),
            fmt=marker,
            label=setting,
        )
    axes.set_yticks(places, [name[:30] for name in shown.index], parse_math=False)
    axes.set(xlabel=f"Test {metric}, mean ± deviation over seeds", ylim=(len(shown) - 0.5, -0.5))
    if is_percentage(metric):
        axes.xaxis.set_major_formatter(PercentFormatter(1.0))
    axes.grid(axis="x", alpha=0.3)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=150)
