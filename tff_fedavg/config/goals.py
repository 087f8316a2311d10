"""The metric that a run is judged by, which way is better, and the value to stop at."""

import dataclasses
import re
from collections.abc import Collection, Iterable

from tflite_client.errors import FedAvgError

_HIGHER = r"accuracy|acc|auc|precision|recall|f1|fbeta|r2|iou|io_u|similarity|specificity"
_HIGHER += r"|sensitivity|dice|psnr|ssim|c_index"
_LOWER = r"loss|error|r?m[sa]l?p?e|crossentropy|hinge|divergence|logcosh|poisson|huber"
_FRACTIONS = r"(^|_)accuracy(_|$)"


def format_value(metric: str, value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:.2%}" if is_percentage(metric) else f"{value:.4g}"


def is_percentage(metric: str) -> bool:
    return bool(re.search(_FRACTIONS, metric))


def usual_metric(available: Collection[str]) -> str:
    return next((name for name in ("accuracy", "rmse", "c_index") if name in available), "loss")


@dataclasses.dataclass(frozen=True)
class Goal:
    metric: str = "accuracy"
    sign: int = 1
    """1 where higher is better, and −1 where lower is."""
    target: float | None = None

    @classmethod
    def of(cls, metric: str, better: str | None = None, target: float | None = None) -> "Goal":
        """Without `better`, the first known word of the name decides, as in `rmse_score`."""
        word = re.search(rf"(?<![^_])(?:({_HIGHER})|{_LOWER})(?![^_])", metric.lower())
        if not (better or word):
            raise FedAvgError(f"Say which way {metric} improves: --better=higher or lower.")
        is_higher = better == "higher" if better else bool(word and word[1])
        return cls(metric, 1 if is_higher else -1, target)

    def is_reached(self, value: float | None) -> bool:
        if value is None or self.target is None:
            return False
        return self.sign * value >= self.sign * self.target

    def best(self, values: Iterable[float | None]) -> float | None:
        known = (value for value in values if value is not None)
        return max(known, key=lambda value: self.sign * value, default=None)

    def check_among(self, available: Collection[str]) -> None:
        if self.metric not in available:
            raise FedAvgError(
                f"The task has no metric '{self.metric}'. For --metric and --target, it has "
                f"{', '.join(available)}."
            )
