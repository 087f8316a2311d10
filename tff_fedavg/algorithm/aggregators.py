"""How a run's settings become an aggregator, and the form in which updates reach it."""

from typing import Any

from tff_fedavg.algorithm import uploads
from tff_fedavg.config import TrainConfig
from tff_fedavg.tff_import import tff
from tflite_client.compression import Compression
from tflite_client.errors import FedAvgError
from tflite_client.fixed_point import EXTRA_VALUES, FixedPoint


def choose(config: TrainConfig, cohort: float, custom: Any = None) -> Any:
    """A weighted factory, or None for the plain mean. `cohort` is DP's fixed denominator."""
    if not config.is_private:
        return custom
    if custom is not None:
        raise FedAvgError("Differential privacy brings its own aggregator and its own clipping.")
    private, noise = (
        tff.aggregators.DifferentiallyPrivateFactory,
        float(config.dp_noise_multiplier or 0),
    )
    if config.dp_clip_quantile is None:
        factory = private.gaussian_fixed(noise, float(cohort), float(config.dp_clip))
    else:
        # TFF adds noise to the updates and to the clipped count, which together cost one Gaussian
        # event of this multiplier (Andrew et al., 2021). The count's must exceed half of it.
        factory = private.gaussian_adaptive(
            noise,
            float(cohort),
            float(config.dp_clip),
            float(config.dp_clip_quantile),
            clipped_count_stddev=max(cohort / 20, 2 * noise),
        )
    return tff.aggregators.as_weighted_aggregator(factory)


def compression(config: TrainConfig) -> Compression:
    rotation = config.rotation and config.is_compressed
    return Compression(config.quantization_bits, config.subsampling, rotation)


def fixed_point(config: TrainConfig, cohort: int) -> FixedPoint:
    # Poisson sampling may draw more than the expected cohort, but a simulation's sum cannot wrap.
    clip = config.dp_clip if config.is_private else None
    return FixedPoint.for_cohort(cohort, config.secure_range, clip)


def simulated_upload(config: TrainConfig, cohort: int) -> uploads.Upload | None:
    if config.secure_aggregation:
        return uploads.in_fixed_point(fixed_point(config, cohort))
    return uploads.compressed(compression(config)) if config.is_compressed else None


def upload_bytes(config: TrainConfig, num_weights: int) -> int:
    """The size of one client's report."""
    if config.secure_aggregation:
        return 4 * (num_weights + EXTRA_VALUES)
    return compression(config).num_bytes(num_weights)
