"""The form in which a run's updates reach the aggregator."""

import math
from typing import NamedTuple

import numpy as np

from tff_fedavg.aggregation import uploads
from tff_fedavg.config.training import TrainConfig, UploadSettings
from tff_fedavg.core.server_state import ServerState
from tflite_client import homomorphic, randomness
from tflite_client.bundle import ExchangeSizes
from tflite_client.errors import FedAvgError
from tflite_client.wire import metric_reports
from tflite_client.wire.compression import Compression
from tflite_client.wire.quantization import TRAILER, Grid

NARROW_RANGE = 1024.0
"""Of n_k times a weight's change, for a round with a client that cannot send two digits."""
_WIDE_RANGE = 2.0**30
_LARGEST_BASE = 2**26
"""Two such digits are exact in a float64."""


def compression(config: UploadSettings) -> Compression:
    if config.hides_updates:
        return Compression()
    rotation = config.rotation and config.is_compressed
    return Compression(config.quantization_bits, config.subsampling, rotation)


def fine_grid(
    config: TrainConfig, cohort: int, size: int, value_range: float | None = None
) -> Grid:
    """Refuses a cohort whose sum could overflow.

    The server cannot know the clients' sizes, and 32 bits do not span both a hospital's n_k·Δw
    and a phone's. Trying a round again with a wider range would give away what was cut.
    """
    largest = homomorphic.LARGEST_SUM if config.homomorphic else 2**31 - 1
    limit, most = largest // cohort, largest // (2**15 - 1)  # The second is for the limbs.
    if cohort > min(most, metric_reports.MOST_CLIENTS):
        raise FedAvgError(
            f"The sum of {cohort:,} updates could overflow. {config.hiding_flag} adds at most "
            f"{min(most, metric_reports.MOST_CLIENTS):,} a round."
        )
    if not config.is_private and (value_range := config.secure_range or value_range):
        return Grid(limit / value_range, -limit, limit, measures=config.has_shared_grid)
    if not config.is_private:
        top = (base := min(limit, _LARGEST_BASE)) ** 2
        return Grid(top / _WIDE_RANGE, -top, top, measures=config.has_shared_grid, base=base)
    if (lengthening := math.sqrt(size) / limit) > 0.5:  # By rounding, at worst.
        raise FedAvgError(f"With {cohort:,} clients a round, the fixed point is too coarse for DP.")
    return Grid(limit / config.dp_clip, -limit, limit, clip=config.dp_clip * (1 - lengthening))


def _coarse_grid(config: TrainConfig, cohort: int, span: float) -> Grid:
    """All clients share its levels, from -span to span, and its rotation."""
    top = 2 ** (config.quantization_bits or 0) - 1
    key = randomness.noise_key(config.seed, 0, "") if config.rotation else None
    width = (cohort * top).bit_length()
    return Grid(top / 2 / span, 0, top, top / 2, width, rotation_key=key, measures=True)


def grid(
    config: TrainConfig,
    cohort: int,
    size: int,
    state: ServerState,
    value_range: float | None = None,
) -> Grid | None:
    """For the round that follows the server's `state`, if its updates are hidden."""
    if config.has_shared_grid and (span := state.broadcast.item()):
        return _coarse_grid(config, cohort, span)
    return fine_grid(config, cohort, size, value_range) if config.hides_updates else None


def is_lossless(config: TrainConfig, state: ServerState) -> bool:
    """Whether nobody asked for the round after `state` to cut values short."""
    return not (config.secure_range or (config.has_shared_grid and state.broadcast.item()))


def after_round(
    config: TrainConfig, state: ServerState, cut: float, squares: float, clients: int
) -> tuple[ServerState, float | None]:
    """The state with the next round's span, and the share of values that were cut."""
    if not (config.hides_updates and clients):
        return state, None
    values = clients * state.weights.size
    if config.quantization_bits:  # More levels can afford to reach further into the tails.
        span = (2 + config.quantization_bits) * math.sqrt(max(squares, 0) / values)
        state = state.with_broadcast(np.array([span], np.float32))
    return state, min(cut / values, 1)


def simulated_upload(config: TrainConfig, cohort: int, size: int = 0) -> uploads.Upload | None:
    if config.hides_updates:
        coarse = _coarse_grid(config, cohort, 1) if config.has_shared_grid else None
        return uploads.on_grid(fine_grid(config, cohort, size), coarse)
    return uploads.compressed(compression(config)) if config.is_compressed else None


class Traffic(NamedTuple):
    """One client's bytes in one round."""

    down: int
    up: int


def traffic(
    config: UploadSettings, size: int, extra: ExchangeSizes | None, grid: Grid | None = None
) -> Traffic:
    down = 4 * (size + (extra.broadcast if extra else 0))
    if grid and config.homomorphic:
        return Traffic(down, homomorphic.usual_bytes(grid.digits(size) + TRAILER))
    if grid:
        return Traffic(down, grid.num_bytes(size))
    up = compression(config).num_bytes(size)
    return Traffic(down, up + (4 * extra.upload if extra else 0))
