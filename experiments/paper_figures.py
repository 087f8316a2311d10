"""The cells' accuracy curves: a figure for each model, with a panel for each partition."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from tff_fedavg.analysis import plot
from tflite_client.files import atomic_path

from .paper_cells import Cell, varying_settings
from .paper_results import Result
from .paper_tables import Results

_DASHES = ("-", "--", ":", "-.")


def _looks(cells: list[Cell]) -> dict[Cell, dict[str, Any]]:
    """The setting with the fewest values picks the dashes, and the others pick the colour."""
    names = [name for name in varying_settings(cells) if name != "target"]
    names_by_count = sorted(names, key=lambda name: len({cell.settings[name] for cell in cells}))
    dashed, coloured = (names_by_count[:1], names_by_count[1:]) if len(names) > 1 else ([], names)

    def place(cell: Cell, among: list[str]) -> int:
        keys = {other: tuple(other.settings[name] for name in among) for other in cells}
        return list(dict.fromkeys(keys.values())).index(keys[cell])

    return {
        cell: {
            "label": " ".join(cell.word(name) for name in names),
            "color": f"C{place(cell, coloured)}",
            "linestyle": _DASHES[place(cell, dashed) % len(_DASHES)],
        }
        for cell in cells
    }


def _draw(axes: Axes, shown: dict[Cell, Result], looks: dict[Cell, dict[str, Any]]) -> None:
    # Cells that differ only in their target share a line: the longest.
    longest = sorted(shown, key=lambda cell: shown[cell].curve[-1][0])
    drawn = {looks[cell]["label"]: cell for cell in longest}.values()
    for cell in (cell for cell in shown if cell in drawn):
        rounds, accuracies = zip(*shown[cell].curve, strict=True)
        axes.plot(rounds, accuracies, linewidth=1.3, **looks[cell])
    first = next(iter(shown))
    errors = 1 - min(result.best_accuracy for result in shown.values())
    plot.dress(axes, "rounds", first.config.target_accuracy, None)
    highest = max(first.config.target_accuracy or 0, *(r.best_accuracy for r in shown.values()))
    lowest = max(0.0, 1 - 3 * errors)
    axes.set_ylim(lowest, highest + (highest - lowest) / 15)
    axes.set_title(f"{first.title}, {first.partition_title}")


def save(results: Results, stem: Path) -> None:
    """Writes STEM_MODEL.png for each model that has results, from each cell's first seed."""
    firsts = {cell: own[0] for cell, own in results.items() if own and own[0].curve}
    for model in dict.fromkeys(cell.model for cell in firsts):
        looks = _looks([cell for cell in results if cell.model == model])
        tasks = list(dict.fromkeys(cell.task for cell in firsts if cell in looks))
        figure = Figure(figsize=(1.6 + 4.2 * len(tasks), 3.8), layout="constrained")
        lines: dict[object, Any] = {}
        panels = figure.subplots(1, len(tasks), sharex=True, squeeze=False)[0]
        ends = [result.curve[-1][0] for cell, result in firsts.items() if cell in looks]
        if max(ends) > 8 * min(ends):
            panels[0].set_xscale("log")
            panels[0].xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
        for axes, task in zip(panels, tasks, strict=True):
            _draw(axes, {cell: one for cell, one in firsts.items() if cell.task == task}, looks)
            lines |= {line.get_label(): line for line in axes.get_legend_handles_labels()[0]}
        legend = sorted(lines.values(), key=lambda line: line.get_color())
        figure.legend(handles=legend, loc="outside right center", frameon=False)
        with atomic_path(stem.with_name(f"{stem.name}_{model}.png")) as partial:
            figure.savefig(partial, dpi=110)
