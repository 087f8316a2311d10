"""What federated data looks like before training: clients, sizes and label skew."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tff_fedavg.data.population import FederatedData

_MAX_CELLS = 2_000_000
_MAX_CLIENTS = 1000


class LabelCounts(NamedTuple):
    clients: np.ndarray
    counts: np.ndarray
    """One row for each of `clients`, and one column for each class."""


def count_labels(data: FederatedData) -> LabelCounts:
    """Counts labels for all clients with examples, or an evenly spaced sample of very many."""
    clients = np.flatnonzero(data.train.sizes)
    limit = min(_MAX_CLIENTS, max(_MAX_CELLS // data.spec.num_classes, 1))
    places = np.linspace(0, len(clients) - 1, min(len(clients), limit))
    clients = clients[places.round().astype(int)]
    labels, width = [data.train.labels(client) for client in clients], data.spec.num_classes
    if data.spec.targets == "multilabel":
        labels = [np.nonzero(y)[-1] for y in labels]
    elif data.spec.targets != "classes":  # The first target's deciles stand for classes.
        labels = [y.reshape(len(y), -1)[:, 0] for y in labels]
        edges = np.quantile(np.concatenate(labels), np.arange(1, 10) / 10)
        labels, width = [np.searchsorted(edges, y) for y in labels], 10
    counts = [np.bincount(y[y >= 0], minlength=width) for y in labels]
    return LabelCounts(clients, np.array(counts))


def _shares(counts: np.ndarray) -> np.ndarray:
    return counts / np.maximum(counts.sum(-1, keepdims=True), 1)


def label_skew(counts: np.ndarray) -> np.ndarray:
    """Each client's total variation distance from the overall mix of labels: 0 to 1."""
    return np.abs(_shares(counts) - _shares(counts.sum(0))).sum(1) / 2


def summary_table(data: FederatedData, labels: LabelCounts) -> str:
    test, spec = data.test, data.spec
    names = ", ".join(map(repr, spec.class_names[:12])) if spec.class_names else ""
    more = ", …" if names and spec.num_classes > 12 else ""
    facts = {
        "Partition": data.config.partition,
        "Clients": f"{len(data.train):,}",
        "Training examples": f"{data.train.num_examples:,}",
        "Test examples": f"{0 if test is None else test.num_examples:,}",
        "Test clients": f"{len(test):,}" if test is not None and len(test) > 1 else "none",
        "Input shape": " × ".join(map(str, spec.input_shape)),
    }
    if spec.targets == "classes":
        facts["Classes"] = f"{spec.num_classes}" + (f" ({names}{more})" if names else "")
    else:
        note = " (the first one's deciles count as classes)" * (spec.targets == "numbers")
        facts["Targets"] = f"{spec.targets}, {spec.num_classes}{note}"
    if len(labels.clients) < np.count_nonzero(data.train.sizes):
        facts["Labels counted for"] = f"{len(labels.clients):,} clients"
    lines = [f"{name:<20}{value}" for name, value in facts.items()]
    headings = ("min", "10%", "median", "90%", "max")
    lines += ["", f"{'Per client':<20}" + "".join(f"{heading:>9}" for heading in headings)]
    for name, values, style in (
        ("Examples", data.train.sizes, ",.0f"),
        ("Classes held", (labels.counts > 0).sum(1), ",.0f"),
        ("Label skew (0 to 1)", label_skew(labels.counts), ".2f"),
    ):
        points = np.percentile(values, [0, 10, 50, 90, 100])
        lines.append(f"{name:<20}" + "".join(f"{point:>9{style}}" for point in points))
    return "\n".join(lines)


def plot_population(data: FederatedData, labels: LabelCounts, path: Path) -> None:
    figure = Figure(figsize=(11, 4), layout="constrained")
    sizes, mix = figure.subplots(1, 2, width_ratios=[2, 3])
    ranked = np.sort(data.train.sizes)[::-1]
    sizes.stairs(ranked, fill=True)
    sizes.set(xlabel="Clients, largest first", ylabel="Examples", xlim=(0, len(ranked)))
    shares = _shares(labels.counts)
    picture = mix.imshow(
        shares[np.argsort(shares.argmax(1), kind="stable")].T,
        aspect="auto",
        cmap="Blues",
        interpolation="nearest",
        vmin=0,
    )
    mix.set(xlabel="Clients, by their commonest class", ylabel="Class")
    for axis in (sizes.xaxis, sizes.yaxis, mix.xaxis, mix.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    if (names := data.spec.class_names) and len(names) <= 20:
        mix.set_yticks(range(len(names)), [name[:24] for name in names], parse_math=False)
    figure.colorbar(picture, label="Share of the client's labels")
    figure.savefig(path)
