"""Evaluation on a device: its metric sums as they are sent."""

from collections.abc import Mapping, Sequence

import numpy as np

from tflite_client.holding_out import RULES

LIMBS = 6
MOST_CLIENTS = 2**16
"""Whose limbs add up within an int32."""
_PLACES = 2.0 ** (15 * np.arange(LIMBS) - 30)[:, None]
LARGEST = 2.0**60
STATISTICS = ("batches", "count", "loss", "correct", "absolute", "squared", "y", "y_squared")
"""What the headline metrics are made of. The last four are means over a regression's targets."""
SPREAD_SIZE = len(STATISTICS) ** 2 + len(RULES)
_UNIT_POWERS = np.array([0, 0, 2, 0, 1, 2, 1, 2])


def joined(sums: Mapping[str, np.ndarray], sizes: Sequence[Sequence]) -> np.ndarray:
    """`sizes` has pairs of a name and its number of values. Without examples there are no sums."""
    parts = [np.ravel(sums[name]) if sums else np.zeros(size) for name, size in sizes]
    return np.concatenate(parts).astype("<f8")


def statistics(sums: Mapping[str, np.ndarray]) -> np.ndarray:
    """From sums with a row for each batch, its `STATISTICS`."""
    found = np.zeros((count := len(sums["count"]), len(STATISTICS)))
    found[:, 0] = 1
    for place, name in enumerate(STATISTICS[1:4], 1):
        if np.size(sums.get(name, ())) == count:
            found[:, place] = np.ravel(sums[name])
    if "errors" in sums and not np.size(sums["errors"]) % (4 * count):
        found[:, 4:] = np.reshape(sums["errors"], (count, 4, -1)).mean(2)
    return found


def units(unit: float) -> np.ndarray:
    """Of the `STATISTICS`, for targets of this size. Their products must fit a hidden sum."""
    return float(unit) ** _UNIT_POWERS


def spread(batches: Sequence[Mapping[str, np.ndarray]], unit: float, by: str) -> np.ndarray:
    """For intervals: the products of each batch's statistics, added up. Then the rule used."""
    if not batches:
        return np.zeros(SPREAD_SIZE)
    each = statistics({name: np.array([one[name] for one in batches]) for name in batches[0]})
    with np.errstate(all="ignore"):
        products = (each / units(unit)).T @ (each / units(unit))
    products = products if (np.abs(products) < LARGEST).all() else np.zeros_like(products)
    return np.append(products, np.equal(RULES, by))


def bounded(sums: Mapping[str, np.ndarray], bounds: Sequence[Sequence]) -> np.ndarray:
    """Under DP: each mean as a share of its bound, less 1/2; then 1/2, which counts the client."""
    if not (sums and (count := sums["count"].item())):
        return np.zeros(len(bounds) + 1)
    shares = np.nan_to_num([sums[name].item() / count / top for name, top in bounds], nan=1)
    return np.append(np.clip(shares, 0, 1), 1) - 0.5


def to_limbs(values: np.ndarray) -> np.ndarray:
    """For a secure sum: signed digits of 15 bits, down to 2⁻³⁰, then a 1 that counts the client."""
    digits = np.sign(values) * (np.floor(np.abs(values) / _PLACES) % 2**15)
    return np.append(digits, 1).astype(np.int32).view(np.uint32)


def from_limbs(total: np.ndarray) -> tuple[np.ndarray, int]:
    """The sum of the values, and how many clients it is over."""
    signed = total.view(np.int32)
    return (signed[:-1].reshape(LIMBS, -1) * _PLACES).sum(0), int(signed[-1])
