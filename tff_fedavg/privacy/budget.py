"""What a private run will cost, and the noise that keeps it within a target."""

import dataclasses
import math
from collections.abc import Sequence

import dp_accounting
import scipy

from tff_fedavg.config import TrainConfig
from tff_fedavg.privacy import accounting
from tff_fedavg.privacy.accounting import Rounds
from tff_fedavg.privacy.differential_privacy import count_deviation
from tflite_client.errors import FedAvgError

_LEAST_NOISE, _MOST_NOISE = 0.05, 1e4
_EVALUATIONS_SHARE = 0.3
"""Of the rounds' epsilon, taken alone. Composed with the rounds, they add about a twentieth."""
_NEARLY_ALL = 0.95


@dataclasses.dataclass(frozen=True)
class Budget:
    """What a run's epsilon depends on, beside its settings."""

    sampling_rate: float | None = None
    cohort: int = 0
    earlier: Sequence[Rounds] = ()
    """What the run that it starts from has spent."""
    charges_evaluation: bool = False
    """Whether the scores come from the clients' own data or models."""

    def one_round(self, config: TrainConfig, noise: float = 0) -> Rounds:
        noise = float(noise or config.dp_noise_multiplier or 0)
        rate = None if config.limits_participation else self.sampling_rate
        if noise and config.dp_clip_quantile and rate is None:
            # A client adds ±1/2 to the count of unclipped updates, which TFF's noise allows for.
            # But where zeros replace its update, it moves the count by 1.
            noise = (noise**-2 + 0.75 * count_deviation(noise, self.cohort) ** -2) ** -0.5
        limits = config.dp_max_participation, config.dp_min_separation
        return Rounds(noise, rate, 1, config.dp_ftrl, *limits)

    def evaluations(self, config: TrainConfig, noise: float = 0) -> Rounds:
        """Any client may be in each of them."""
        if not self.charges_evaluation:
            return Rounds(0.0, count=0)
        count, delta = len(config.evaluated_rounds(is_charged=True)), config.dp_delta
        rounds = self.one_round(config, noise).times(max(config.rounds, 1))
        share = _EVALUATIONS_SHARE * max(accounting.epsilon([rounds], delta), 1e-3)
        together = dp_accounting.get_sigma_gaussian(share, delta) if share < math.inf else 0.0
        return Rounds(together * math.sqrt(count), count=count)

    def noise(self, config: TrainConfig) -> float | None:
        """The noise that was given, or the least that keeps the run within --dp_target_epsilon."""
        if (target := config.dp_target_epsilon) is None or config.dp_noise_multiplier is not None:
            return config.dp_noise_multiplier
        if (spent := accounting.epsilon(self.earlier, config.dp_delta)) > _NEARLY_ALL * target:
            raise FedAvgError(
                f"The run that this one starts from has spent epsilon {spent:.3g}, which leaves "
                f"next to nothing of --dp_target_epsilon={target:g}. Raise it. If that run was on "
                "other people's data, give --public_start."
            )

        def excess(log_noise: float) -> float:
            noise = math.exp(log_noise)
            rounds = self.one_round(config, noise).times(max(config.rounds, 1))
            whole = [*self.earlier, rounds, self.evaluations(config, noise)]
            return math.log(max(accounting.epsilon(whole, config.dp_delta), 1e-9) / target)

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
        return thousandths / 1000
