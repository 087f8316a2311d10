"""The cells of the paper's tables and curves, read from the files under paper/."""

import csv
import dataclasses
from pathlib import Path
from typing import Any

from tff_fedavg import DataConfig, FedAvgError, TrainConfig
from tff_fedavg.analysis.rate_search import around

from .config_flags import BatchSizeParser

_FOLDER = Path(__file__).parent / "paper"
NAMES = sorted(path.stem for path in _FOLDER.glob("*.csv"))
_ROUNDS_WHERE_THE_PAPER_FAILED = 5000
_TITLES = {
    "2nn": "MNIST 2NN",
    "cnn": "MNIST CNN",
    "cifar_cnn": "CIFAR-10 CNN",
    "char_lstm": "Shakespeare LSTM",
}


@dataclasses.dataclass(frozen=True)
class Cell:
    """With a target, its rate is the middle of a search. Without one, it is a single curve."""

    data: DataConfig
    model: str
    config: TrainConfig
    paper_rounds: int | None
    seeds: tuple[int, ...] = (0,)
    fixed_rates: tuple[float, ...] = ()
    """These are tried in place of a search."""

    @property
    def is_searched(self) -> bool:
        return self.config.target_accuracy is not None and not self.fixed_rates

    @property
    def rates(self) -> list[float]:
        rate = self.config.learning_rate
        return around(rate) if self.is_searched else list(self.fixed_rates or [rate])

    @property
    def task(self) -> str:
        return f"{self.model}_{self.data.partition}"

    @property
    def title(self) -> str:
        return _TITLES[self.model]

    @property
    def partition_title(self) -> str:
        return "IID" if self.data.partition == "iid" else "Non-IID"

    @property
    def settings(self) -> dict[str, str]:
        config = self.config
        target, rate = config.target_accuracy, config.learning_rate
        return {
            "algorithm": config.algorithm,
            "C": f"{config.client_fraction:g}",
            "E": str(config.local_epochs),
            "B": str(config.local_batch_size or "inf"),
            **({"target": str(target)} if target else {"rate": str(rate)}),
        }

    def word(self, setting: str) -> str:
        value = self.settings[setting]
        return value if setting == "algorithm" else f"{setting}={value}"

    @property
    def words(self) -> list[str]:
        return [self.model, str(self.data.partition), *map(self.word, self.settings)]

    @property
    def name(self) -> str:
        return " ".join(self.words)


def varying_settings(cells: list[Cell]) -> list[str]:
    return [name for name in cells[0].settings if len({cell.settings[name] for cell in cells}) > 1]


def _cell(row: dict[str, str]) -> Cell:
    data = DataConfig(dataset=row["dataset"], partition=row["partition"])
    paper_rounds = int(row["paper_rounds"]) if row.get("paper_rounds") else None
    reals = ("client_fraction", "learning_rate", "learning_rate_decay", "target_accuracy")
    settings: dict[str, Any] = {name: float(row[name]) for name in reals if name in row}
    config = TrainConfig(
        algorithm=row["algorithm"],
        local_epochs=int(row["local_epochs"]),
        batch_size=BatchSizeParser().parse(row["batch_size"]),
        rounds=int(row.get("rounds") or 2 * (paper_rounds or 0) or _ROUNDS_WHERE_THE_PAPER_FAILED),
        **settings,
    )
    return Cell(data, row["model"], config, paper_rounds, tuple(range(int(row.get("seeds", 1)))))


def read_cells(name: str) -> list[Cell]:
    with (_FOLDER / f"{name}.csv").open(encoding="utf-8") as file:
        return [_cell(row) for row in csv.DictReader(file)]


def select(cells: list[Cell], filters: list[str] | None) -> list[Cell]:
    """The cells that have every word of at least one filter."""
    for text in filters or ():
        if not any(set(text.split()) <= set(cell.words) for cell in cells):
            raise FedAvgError(f"No cell matches '{text}'. Cells have names like '{cells[0].name}'.")
    wanted = [set(text.split()) for text in filters or [""]]
    return [cell for cell in cells if any(words <= set(cell.words) for words in wanted)]
