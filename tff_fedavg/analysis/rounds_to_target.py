"""The paper's measure: how many rounds a setting needs to reach a test accuracy."""

from collections.abc import Iterable, Mapping

Curve = Mapping[int, float]
"""Test accuracy by round."""


def interpolated_rounds(curves: Iterable[Curve], target: float) -> float | None:
    """Takes the best of the curves at each round, then its running maximum, then interpolates."""
    best: dict[int, float] = {}
    for curve in curves:
        for number, accuracy in curve.items():
            best[number] = max(accuracy, best.get(number, 0.0))
    before, so_far = None, 0.0
    for number in sorted(best):
        if best[number] >= target:
            if before is None:
                return float(number)
            return before + (number - before) * (target - so_far) / (best[number] - so_far)
        before, so_far = number, max(so_far, best[number])
    return None
