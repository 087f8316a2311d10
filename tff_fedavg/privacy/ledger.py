"""privacy.json: all that a private run has released, and so what it has spent."""

import dataclasses
import logging
from collections.abc import Collection
from pathlib import Path

from tff_fedavg.config import TrainConfig
from tff_fedavg.privacy import accounting, private_data
from tff_fedavg.privacy.accounting import Rounds
from tff_fedavg.privacy.budget import Budget
from tff_fedavg.privacy.participation import Participation
from tflite_client.errors import FedAvgError
from tflite_client.files import reading_json, write_json

LEDGER_FILE = "privacy.json"
FORMAT_VERSION = 3
"""It has `others`. A ledger without any is written as version 2."""
_LOGGER = logging.getLogger(__name__)


def read(
    folder: Path, usual: Rounds
) -> tuple[list[Rounds], list[Rounds], private_data.Mark | None]:
    """A run's rounds, its other releases, and its data's mark. Version 1 only counts `usual`s."""
    kind = "the privacy ledger, without which the run cannot go on"
    with reading_json(folder / LEDGER_FILE, kind, FORMAT_VERSION) as record:
        if record["format_version"] == 1:
            return [usual.times(int(record["releases"]))], [], None
        rounds, others = (
            [Rounds(**one) for one in record.get(k, ())] for k in ("rounds", "others")
        )
        if sum(one.count for one in rounds) != record["releases"]:
            raise ValueError("its rounds do not add up to its releases")
        return rounds, others, record["data"]


def _extended(spent: list[Rounds], event: Rounds, more: int) -> list[Rounds]:
    if spent and (last := spent[-1]).times(1) == event.times(1):
        return [*spent[:-1], last.times(last.count + more)]
    return [*spent, event.times(more)]


class Ledger:
    """A round is entered on disk before it runs, so one that a crash undoes is still paid for."""

    def __init__(self, folder: Path, config: TrainConfig, budget: Budget, resuming: bool) -> None:
        self._path, self._config = folder / LEDGER_FILE, config
        self._next, self._evaluations = budget.one_round(config), budget.evaluations(config)
        self._spent, self._others = list[Rounds](), list(budget.earlier)
        self._data: private_data.Mark | None = None
        self._is_resumed = resuming or self._path.exists()
        if self._is_resumed:
            self._spent, self._others, self._data = read(folder, self._next)
        self._participation = None
        if config.limits_participation:
            self._participation = Participation(folder, config, self.releases)
        self.epsilon = self._with_others(self._spent)
        self._with_next: float | None = None
        if not self._is_resumed:
            self._write(self._spent, self._others)

    def _with_others(self, spent: list[Rounds]) -> float:
        return accounting.epsilon([*spent, *self._others], self._config.dp_delta)

    def _write(self, spent: list[Rounds], others: list[Rounds]) -> None:
        record = {
            "format_version": FORMAT_VERSION if others else 2,
            "releases": sum(one.count for one in spent),
            "rounds": list(map(dataclasses.asdict, spent)),
            **({"others": list(map(dataclasses.asdict, others))} if others else {}),
            "data": self._data,
        }
        write_json(self._path, record)

    def check_data(self, mark: private_data.Mark, may_change: bool) -> bool:
        """Returns whether the data has changed."""
        folder = self._path.parent
        has_changed = self._is_resumed and private_data.has_changed(folder, self._data, mark)
        if has_changed and not may_change:
            raise FedAvgError(
                f"{folder} holds a run with other settings: the data differs. Use the same "
                "data, or another --output_dir. To go on with this data, on the same budget, "
                "add --allow_changes."
            )
        self._data = mark
        self._write(self._spent, self._others)
        return has_changed

    @property
    def releases(self) -> int:
        return sum(one.count for one in self._spent)

    def _epsilon_with_next(self) -> float:
        if self._with_next is None:
            self._with_next = self._with_others(_extended(self._spent, self._next, 1))
        return self._with_next

    def _balance(self) -> str:
        spent, target = f"epsilon {self.epsilon:.3g} is spent", self._config.dp_target_epsilon
        left = f", and {max(target - self.epsilon, 0):.2g} of {target:g} is left" if target else ""
        return f"{spent}, on {self.releases} rounds{left}"

    def planned(self, rounds_done: int) -> float:
        """Epsilon after the run's last round, were there no target to stop it."""
        config, is_charged = self._config, bool(self._evaluations.count)
        due = sum(n > rounds_done for n in config.evaluated_rounds(True)) if is_charged else 0
        rounds = _extended(self._spent, self._next, max(config.rounds - rounds_done, 0))
        return self._with_others([*rounds, self._evaluations.times(due)])

    def announce(self, rounds_done: int, planned: float) -> None:
        config, now = self._config, "A new privacy budget begins"
        if self.releases:
            now = f"So far {self._balance()}"
        elif self._others:
            now = f"The run that this one starts from has spent epsilon {self.epsilon:.3g}"
        _LOGGER.info(
            "%s. With --dp_noise_multiplier=%g, %d more rounds bring epsilon to %.3g.",
            *(now, config.dp_noise_multiplier, max(config.rounds - rounds_done, 0), planned),
        )

    def can_afford_a_round(self) -> bool:
        target = self._config.dp_target_epsilon
        if target is None or self._epsilon_with_next() <= target:
            return True
        _LOGGER.warning(
            "Stopping: another round would exceed --dp_target_epsilon=%g: %s. Raise it to go on.",
            *(target, self._balance()),
        )
        return False

    def allows(self, client_id: str) -> bool:
        """Whether it may count in the next round."""
        return not self._participation or self._participation.allows(client_id, self.releases + 1)

    def spend_a_round(self, client_ids: Collection[str] = ()) -> None:
        """Who took part is written down only where participation is limited."""
        if self._participation:
            self._participation.enter(client_ids, self.releases + 1)
        epsilon, spent = self._epsilon_with_next(), _extended(self._spent, self._next, 1)
        self._write(spent, self._others)
        self._spent, self.epsilon, self._with_next = spent, epsilon, None

    def spend_an_evaluation(self) -> float | None:
        """Returns its noise multiplier, or None if the target leaves no room for it."""
        config, others = self._config, _extended(self._others, self._evaluations, 1)
        epsilon = accounting.epsilon([*self._spent, *others], config.dp_delta)
        if epsilon > (config.dp_target_epsilon or epsilon):
            _LOGGER.warning("An evaluation would exceed --dp_target_epsilon, so there is none.")
            return None
        self._write(self._spent, others)
        self._others, self.epsilon, self._with_next = others, epsilon, None
        return self._evaluations.noise_multiplier
