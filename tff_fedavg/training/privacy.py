"""The privacy budget: what a round costs, and a ledger of the rounds that were run."""

import dataclasses
import json
import logging
import math
from collections.abc import Collection
from pathlib import Path

import scipy

from tff_fedavg.aggregation.private import count_deviation
from tff_fedavg.config import TrainConfig
from tff_fedavg.config.training import PrivacySettings
from tff_fedavg.training import accounting, changes, private_data
from tff_fedavg.training.accounting import Rounds, round_event
from tff_fedavg.training.participation import Participation
from tflite_client.errors import FedAvgError, reading
from tflite_client.files import write_json

__all__ = ["FORMAT_VERSION", "LEDGER_FILE", "Ledger", "round_event", "with_noise_for_target"]
LEDGER_FILE = "privacy.json"
FORMAT_VERSION = 2
_LEAST_NOISE, _MOST_NOISE = 0.05, 1e4
_LOGGER = logging.getLogger(__name__)


def one_round(config: PrivacySettings, sampling_rate: float | None, cohort: float = 0) -> Rounds:
    noise = float(config.dp_noise_multiplier or 0)
    if config.limits_participation:
        sampling_rate = None
    if noise and config.dp_clip_quantile and sampling_rate is None:
        # A client adds ±1/2 to the count of unclipped updates, which TFF's noise allows for. But
        # where zeros replace its update, it moves the count by 1.
        noise = (noise**-2 + 0.75 * count_deviation(config, cohort) ** -2) ** -0.5
    limits = config.dp_max_participation, config.dp_min_separation
    return Rounds(noise, sampling_rate, 1, config.dp_ftrl, *limits)


def with_noise_for_target(
    config: TrainConfig, sampling_rate: float | None, cohort: float = 0
) -> TrainConfig:
    """Fills in the least noise that keeps all of the run's rounds within --dp_target_epsilon."""
    if (target := config.dp_target_epsilon) is None or config.dp_noise_multiplier is not None:
        return config

    def excess(log_noise: float) -> float:
        noisy = dataclasses.replace(config, dp_noise_multiplier=math.exp(log_noise))
        whole = one_round(noisy, sampling_rate, cohort).times(max(config.rounds, 1))
        return math.log(max(accounting.epsilon([whole], config.dp_delta), 1e-9) / target)

    try:
        root = scipy.optimize.brentq(
            excess, math.log(_LEAST_NOISE), math.log(_MOST_NOISE), xtol=1e-5
        )
    except ValueError as error:
        raise FedAvgError(
            f"No noise multiplier from 0.05 to 10,000 gives epsilon {target}."
        ) from error
    thousandths = math.ceil(1000 * math.exp(root))
    while excess(math.log(thousandths / 1000)) > -1e-9:
        thousandths += 1 + thousandths // 10_000
    return dataclasses.replace(config, dp_noise_multiplier=thousandths / 1000)


class Ledger:
    """A round is entered on disk before it runs, so one that a crash undoes is still paid for."""

    def __init__(
        self,
        folder: Path,
        config: PrivacySettings,
        sampling_rate: float | None,
        resuming: bool,
        cohort: float = 0,
    ) -> None:
        self._path, self._config = folder / LEDGER_FILE, config
        self._next, self._spent = one_round(config, sampling_rate, cohort), list[Rounds]()
        self._data: private_data.Mark | None = None
        self._is_resumed = resuming or self._path.exists()
        if self._is_resumed:
            self._read()
        self._participation = None
        if config.limits_participation:
            self._participation = Participation(folder, config, self.releases)
        self._epsilon = accounting.epsilon(self._spent, config.dp_delta)
        self._with_next: tuple[int, float] | None = None
        if not self._is_resumed:
            self._write(self._spent)

    def _read(self) -> None:
        with reading(self._path, "the privacy ledger, without which the run cannot resume"):
            record = json.loads(self._path.read_bytes())
            if record["format_version"] > FORMAT_VERSION:
                raise ValueError("it is from a newer tff-fedavg")
            if record["format_version"] == 1:  # Only a count, of rounds like the next.
                self._spent = [self._next.times(int(record["releases"]))]
            else:
                self._spent, self._data = (
                    [Rounds(**one) for one in record["rounds"]],
                    record["data"],
                )
            if self.releases != record["releases"]:
                raise ValueError("its rounds do not add up to its releases")

    def _write(self, spent: list[Rounds]) -> None:
        record = {
            "format_version": FORMAT_VERSION,
            "releases": sum(one.count for one in spent),
            "rounds": list(map(dataclasses.asdict, spent)),
            "data": self._data,
        }
        write_json(self._path, record)

    def check_data(self, mark: private_data.Mark, may_change: bool, after_round: int) -> None:
        folder = self._path.parent
        if self._is_resumed and private_data.has_changed(folder, self._data, mark):
            if not may_change:
                raise FedAvgError(
                    f"{folder} holds a run with other settings: the data differs. Use the same "
                    "data, or another --output_dir. To go on with this data, on the same budget, "
                    "add --allow_changes."
                )
            changes.add(folder, changes.DATA, after_round)
        self._data = mark
        self._write(self._spent)

    @property
    def releases(self) -> int:
        return sum(one.count for one in self._spent)

    @property
    def epsilon(self) -> float:
        return self._epsilon

    def _after(self, more: int) -> list[Rounds]:
        if self._spent and (last := self._spent[-1]).times(1) == self._next:
            return [*self._spent[:-1], last.times(last.count + more)]
        return [*self._spent, self._next.times(more)]

    def _epsilon_with_next(self) -> float:
        if not self._with_next or self._with_next[0] != self.releases:
            self._with_next = (
                self.releases,
                accounting.epsilon(self._after(1), self._config.dp_delta),
            )
        return self._with_next[1]

    def _balance(self) -> str:
        spent, target = f"epsilon {self.epsilon:.3g} is spent", self._config.dp_target_epsilon
        left = f", and {max(target - self.epsilon, 0):.2g} of {target:g} is left" if target else ""
        return f"{spent}, on {self.releases} rounds{left}"

    def announce(self, rounds_left: int) -> None:
        config = self._config
        at_the_end = accounting.epsilon(self._after(max(rounds_left, 0)), config.dp_delta)
        now = f"So far {self._balance()}" if self.releases else "A new privacy budget begins"
        _LOGGER.info(
            "%s. With --dp_noise_multiplier=%g, %d more rounds bring epsilon to %.3g.",
            *(now, config.dp_noise_multiplier, max(rounds_left, 0), at_the_end),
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
        epsilon, spent = self._epsilon_with_next(), self._after(1)
        self._write(spent)
        self._spent, self._epsilon = spent, epsilon
