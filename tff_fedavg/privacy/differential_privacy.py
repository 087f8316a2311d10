"""User-level differential privacy, as TFF's aggregator."""

import importlib
from typing import Any

import tensorflow as tf

from tff_fedavg.config.training import PrivacySettings


def count_deviation(noise: float, cohort: float) -> float:
    """Of the noise on the count of unclipped updates. It must exceed half the multiplier."""
    return max(cohort / 20, 2 * noise)


def _tree_query(config: PrivacySettings, cohort: float, size: int) -> Any:
    """As TFF's `tree_aggregation`, whose own noise follows from the time of day."""
    queries = importlib.import_module("tensorflow_privacy")
    deviation = float(config.dp_noise_multiplier or 0) * config.dp_clip
    query = queries.TreeResidualSumQuery(
        record_specs=tf.TensorSpec([size]),
        noise_generator=lambda: tf.random.normal([size], stddev=deviation),
        clip_fn=lambda record, clip: tf.clip_by_global_norm(record, clip)[0],
        clip_value=float(config.dp_clip),
    )
    return queries.NormalizedQuery(query, float(cohort))


def aggregator(config: PrivacySettings, cohort: float, size: int) -> Any:
    """A weighted factory. `cohort` is the fixed denominator."""
    from tff_fedavg.imports.tff import tff  # An export loads this module, and needs no TFF.

    private = tff.aggregators.DifferentiallyPrivateFactory
    noise = float(config.dp_noise_multiplier or 0)
    if config.dp_ftrl:
        factory = private(_tree_query(config, cohort, size))
    elif config.dp_clip_quantile is None:
        factory = private.gaussian_fixed(noise, float(cohort), float(config.dp_clip))
    else:
        # TFF adds noise to the updates and to the clipped count, which together cost one Gaussian
        # event of this multiplier (Andrew et al., 2021).
        factory = private.gaussian_adaptive(
            noise,
            float(cohort),
            float(config.dp_clip),
            float(config.dp_clip_quantile),
            clipped_count_stddev=count_deviation(noise, cohort),
        )
    return tff.aggregators.as_weighted_aggregator(factory)
