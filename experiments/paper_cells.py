"""The cells of the paper's tables and curves, read from the files under paper/."""

import csv
import dataclasses
from pathlib import Path
from typing import Any

from tff_fedavg import DataConfig, FedAvgError, TrainConfig

from .config_flags import BatchSizeParser

_FOLDER = Path(__file__).parent / "paper"
NAMES = sorted(path.stem for path in _FOLDER.glob("*.csv"))
_ROUNDS_WHERE_THE_PAPER_FAILED = 5000


@dataclasses.dataclass(frozen=True)
class Cell:
    """With a target, its rate is the middle of a search. Without one, it is a single curve."""

    data: DataConfig
    model: str
    config: TrainConfig
    paper_rounds: int | None

    @property
    def task(self) -> str:
        return f"{self.model}_{self.data.partition}"

    @property
    def words(self) -> list[str]:
        config = self.config
        return [
            self.model,
            str(self.data.partition),
            config.algorithm,
            f"C={config.client_fraction:g}",
            f"E={config.local_epochs}",
            f"B={config.local_batch_size or 'inf'}",
            f"target={config.target_accuracy}"
            if config.target_accuracy
            else f"rate={config.learning_rate}",
        ]

    @property
    def name(self) -> str:
        return " ".join(self.words)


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
    return Cell(data, row["model"], config, paper_rounds)


def read_cells(name: str) -> list[Cell]:
    with (_FOLDER / f"{name}.csv").open() as file:
        return [_cell(row) for row in csv.DictReader(file)]


def select(cells: list[Cell], filters: list[str] | None) -> list[Cell]:
    """The cells that have every word of at least one filter."""
    for text in filters or ():
        if not any(set(text.split()) <= set(cell.words) for cell in cells):
            raise FedAvgError(f"No cell matches '{text}'. Cells have names like '{cells[0].name}'.")
    wanted = [set(text.split()) for text in filters or [""]]
    return [cell for cell in cells if any(words <= set(cell.words) for words in wanted)]
