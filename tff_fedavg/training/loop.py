"""`train`: rounds until the limit or the target, resumable at any point."""

import contextlib
import dataclasses
import logging
import math
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedavg.config import TrainConfig
from tff_fedavg.data.population import FederatedData
from tff_fedavg.models import identity
from tff_fedavg.models.loading import ModelSource, build_model, seeded
from tff_fedavg.runtimes import simulation
from tff_fedavg.runtimes.interface import WEIGHTS, Arrays, Runtime
from tff_fedavg.runtimes.threads import usable_cores
from tff_fedavg.training import run_config, run_folder
from tff_fedavg.training.evaluation import Evaluation, Evaluator
from tff_fedavg.training.metrics import RoundMetrics, reaches, rounds_to_target
from tff_fedavg.training.sampling import cohort_size, sample_cohort
from tflite_client.errors import DivergedError, FedAvgError
from tflite_client.export.pure_model import PureModel

_LOGGER = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class RunResult:
    output_dir: Path
    model: tf.keras.Model
    """With the final weights."""
    history: list[RoundMetrics]
    rounds: int
    final_accuracy: float | None
    best_accuracy: float | None
    rounds_to_target: int | None


def train(
    data: FederatedData,
    model: ModelSource = "2nn",
    config: TrainConfig | None = None,
    output_dir: str | os.PathLike[str] | None = None,
    *,
    on_round: Callable[[RoundMetrics], None] | None = None,
    aggregator: Any = None,
) -> RunResult:
    """Trains a model on federated data, or resumes the run in `output_dir`.

    Args:
        data: From `load_data`, `from_arrays` or `from_client_data`.
        model: What --model takes, a function of (input_shape, num_classes), or a Keras model,
            which ends up holding the final weights.
        config: The algorithm's settings.
        output_dir: The run's folder. The default, under ./runs, is named after the settings.
        on_round: Called after each round.
        aggregator: A weighted `tff.aggregators` factory to use in place of the mean.
    """
    config = config or TrainConfig()
    if config.target_accuracy is not None and data.test is None:
        raise FedAvgError("--target_accuracy needs test data, and this dataset has none.")
    gpus = simulation.choose_gpus(config)
    with seeded(config.seed):
        pure_model = PureModel(build_model(model, data.spec), data.spec)
    _check_tokens(pure_model, data)
    record = run_config.describe(config, data, identity.describe(model, pure_model), aggregator)
    path = _default_folder(record) if output_dir is None else Path(output_dir)
    feed = simulation.make_feed(data.train, config)
    cohort = cohort_size(config.client_fraction, len(feed.population))

    with contextlib.ExitStack() as stack:
        stack.enter_context(run_folder.locked(path, record))
        runtime, initial_state = simulation.start(
            pure_model, feed, config, cohort, aggregator, gpus
        )
        stack.callback(runtime.close)
        evaluator = None
        if data.test is not None:
            evaluator = Evaluator(
                pure_model, data.test, config.workers or usable_cores(), bool(gpus)
            )
            stack.callback(evaluator.close)
        folder = run_folder.RunFolder(path, record, initial_state)
        _LOGGER.info(
            f"Training {pure_model.layout.size:,} parameters on {data.train.num_examples:,} "
            f"examples, {cohort} of {len(feed.population):,} clients a round, "
            f"on {runtime.description}."
        )
        if folder.latest.history:
            _LOGGER.info("Resuming %s after round %d.", path, len(folder.latest.history))
        try:
            _run_rounds(folder, runtime, evaluator, feed.population.sizes, config, on_round)
        except BaseException:
            with contextlib.suppress(FedAvgError):  # The first error is the one to report.
                folder.save()
            raise
        summary = _summarise(folder.latest.history, folder.latest.state, evaluator, config)
        folder.write_results(pure_model, summary, config.target_accuracy)
    fields = {name: summary[name] for name in summary if name != "format_version"}
    return RunResult(path, pure_model.keras_model, folder.latest.history, **fields)


def _check_tokens(model: PureModel, data: FederatedData) -> None:
    first = next(
        layer for layer in model.layers if layer._trainable_weights or layer._non_trainable_weights
    )
    if isinstance(first, tf.keras.layers.Embedding) and data.train.examples(0)[0].dtype == np.uint8:
        raise FedAvgError("uint8 features are divided by 255, so save token ids as int32.")


def _default_folder(record: dict[str, Any]) -> Path:
    names = (record["data"]["dataset"], record["model"]["source"] or "model")
    stems = [re.sub(r"\W+", "_", Path(name).name) for name in names]
    return Path("runs", "-".join([*stems, run_config.short_hash(record)]))


def _run_rounds(
    folder: run_folder.RunFolder,
    runtime: Runtime,
    evaluator: Evaluator | None,
    sizes: np.ndarray,
    config: TrainConfig,
    on_round: Callable[[RoundMetrics], None] | None,
) -> None:
    if rounds_to_target(folder.latest.history, config.target_accuracy):
        return
    for number in range(len(folder.latest.history) + 1, config.rounds + 1):
        state, metrics = _run_round(runtime, folder.latest.state, number, sizes, config)
        if evaluator and (number % config.eval_every == 0 or number == config.rounds):
            metrics = _with_evaluation(metrics, evaluator(state[WEIGHTS]), config)
        folder.add_round(state, metrics)
        if on_round:
            on_round(metrics)
        if reaches(metrics, config.target_accuracy):
            return


def _diverged(number: int, symptom: str, config: TrainConfig) -> DivergedError:
    return DivergedError(
        f"Training diverged in round {number}: {symptom} not finite. Try a --learning_rate below "
        f"{config.learning_rate}, or scale the features. The checkpoint of round {number - 1} "
        "is kept."
    )


def _run_round(
    runtime: Runtime, state: Arrays, number: int, sizes: np.ndarray, config: TrainConfig
) -> tuple[Arrays, RoundMetrics]:
    started = time.perf_counter()
    cohort = sample_cohort(config, sizes, number)
    state, sums = runtime.run_round(state, number, cohort.reporting)
    if sums.rejected and not sums.examples:
        raise _diverged(number, "every client's update was", config)
    if sums.examples and not sums.applied:
        raise _diverged(number, "the new model was", config)
    if sums.rejected:
        _LOGGER.warning("Round %d left out %d non-finite updates.", number, sums.rejected)
    if not sums.examples:
        _LOGGER.warning("Round %d had no examples, so the model is unchanged.", number)
    model_bytes = 0 if config.algorithm == "sgd" else state[WEIGHTS].nbytes
    return state, RoundMetrics(
        round=number,
        clients=sums.clients,
        examples=sums.examples,
        train_loss=sums.loss / sums.examples if sums.examples else None,
        test_loss=None,
        test_accuracy=None,
        bytes_up=len(cohort.reporting) * model_bytes,
        bytes_down=cohort.selected * model_bytes,
        train_seconds=round(time.perf_counter() - started, 6),
        selected=cohort.selected,
        dropped=cohort.dropped,
        rejected=sums.rejected,
    )


def _with_evaluation(metrics: RoundMetrics, test: Evaluation, config: TrainConfig) -> RoundMetrics:
    if not math.isfinite(test.loss):
        raise _diverged(metrics.round, "the test loss was", config)
    spread = [None] * 3
    if len(test.client_accuracies) > 1:
        spread = np.percentile(test.client_accuracies, [0, 10, 50]).tolist()
    return dataclasses.replace(
        metrics,
        test_loss=test.loss,
        test_accuracy=test.accuracy,
        client_accuracy_worst=spread[0],
        client_accuracy_p10=spread[1],
        client_accuracy_median=spread[2],
    )


def _summarise(
    history: list[RoundMetrics], state: Arrays, evaluator: Evaluator | None, config: TrainConfig
) -> dict[str, Any]:
    final = history[-1].test_accuracy if history else None
    if final is None and evaluator:
        final = evaluator(state[WEIGHTS]).accuracy
    accuracies = [a for a in (final, *(m.test_accuracy for m in history)) if a is not None]
    return {
        "format_version": run_config.FORMAT_VERSION,
        "rounds": len(history),
        "final_accuracy": final,
        "best_accuracy": max(accuracies, default=None),
        "rounds_to_target": rounds_to_target(history, config.target_accuracy),
    }
