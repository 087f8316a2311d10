"""`train`: simulated rounds until the limit or the target, resumable at any point."""

import contextlib
import dataclasses
import functools
import logging
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tff_fedavg.aggregation import encodings
from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.assembly import Recipe
from tff_fedavg.config import TrainConfig
from tff_fedavg.config.parts import USUAL_MODEL
from tff_fedavg.data.population import FederatedData, HeldOut
from tff_fedavg.models.loading import ModelSource
from tff_fedavg.runtimes import gpu, simulation
from tff_fedavg.runtimes.sharing import Shared
from tff_fedavg.runtimes.threads import usable_cores
from tff_fedavg.training import (
    checks,
    client_scores,
    defaults,
    privacy,
    run_config,
    sampling,
    schedules,
)
from tff_fedavg.training.evaluation import Evaluator
from tff_fedavg.training.metrics import RoundMetrics
from tff_fedavg.training.opening import Opened, find_private_run, find_run, holding
from tff_fedavg.training.personal import PersonalEvaluator
from tff_fedavg.training.run import Run, RunResult, with_weights
from tflite_client.client_states import ClientStates
from tflite_client.errors import FedAvgError

_HELD_OUT_FILE = "held_out.csv"
_LOGGER = logging.getLogger(__name__)


def train(
    data: FederatedData,
    model: ModelSource = USUAL_MODEL,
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
        on_round: Called after each round, with its metrics and their `weights`.
        aggregator: In place of the mean: a weighted `tff.aggregators` factory, or a function of
            the updates and their weights.
    """
    with simulated(data, model, config or TrainConfig(), output_dir, aggregator) as opened:
        while opened.run.goes_on():
            metrics = opened.next_round()
            if on_round:
                on_round(metrics)
        return opened.finish()


class Simulation(NamedTuple):
    run: Run
    next_round: Callable[[], RoundMetrics]
    finish: Callable[[], RunResult]


@contextlib.contextmanager
def simulated(
    data: FederatedData,
    model: ModelSource,
    config: TrainConfig,
    output_dir: str | os.PathLike[str] | None,
    aggregator: Any = None,
    shared: Shared | None = None,
) -> Iterator[Simulation]:
    """Opens a run, and holds its folder. The arguments are those of `train`."""
    data, config = defaults.filled_in(data, config)
    if callable(aggregator) and config.aggregator == "mean":  # So that its code is recorded.
        config, aggregator = dataclasses.replace(config, aggregator=aggregator), None
    checks.check_labels(data, model)
    gpus = simulation.choose_gpus(config)
    feed = simulation.make_feed(data.train, config)
    clients = len(feed.population)
    cohort = sampling.cohort_size(config.client_fraction, clients)
    has_own_noise = config.dp_noise_multiplier is not None
    config = privacy.with_noise_for_target(config, cohort / clients, cohort)
    # A hash of private data would let a reader test guesses about it.
    fingerprint = None if config.is_private else data.fingerprint

    def find(recipe: Recipe) -> Opened:
        known = recipe.config, data.config, data.spec, fingerprint
        describe = functools.partial(run_config.describe, *known, aggregator=aggregator)
        return find_run(recipe, model, data.spec, describe, output_dir)

    with contextlib.ExitStack() as stack:
        if gpus:
            stack.enter_context(gpu.errors_as_messages())
        recipe, opened = find_private_run(
            Recipe.of(config), find, has_own_noise, output_dir is None
        )
        config, (pure_model, record, path) = recipe.config, opened
        checks.check_data(data, pure_model, config)
        checks.check_model(model, pure_model, config)
        update = recipe.client_update(pure_model)
        aggregator = recipe.aggregator(cohort, pure_model.layout.size, aggregator)
        states = stack.enter_context(holding(opened, update))
        if shared:  # A resumed run may be on another Keras, or keep other noise.
            kind = repr((record["model"], config.dp_noise_multiplier))
            shared = shared.once(kind, functools.partial(Shared, shared.runs))
        own = stack.enter_context(Shared())
        evaluator = (shared if shared and not config.is_personal else own).once(
            "evaluator", lambda: evaluator_for(update, data, config, states, bool(gpus))
        )
        with recipe.errors_as_messages():
            runtime, initial_state = simulation.start(
                pure_model,
                feed,
                config,
                cohort,
                aggregator,
                gpus,
                update=update,
                optimizer=recipe.server_optimizer(),
                states=states,
                shared=shared,
            )
        stack.callback(runtime.close)
        run = Run(
            path,
            record,
            initial_state,
            config,
            evaluator,
            cohort / clients,
            states,
            cohort=cohort,
            data=data,
        )
        run.folder.keep_architecture(pure_model)
        schedule = schedules.for_run(run, runtime, feed.population)
        size, ranges = pure_model.layout.size, encodings.changing_ranges(pure_model)
        _LOGGER.info(
            f"Training {pure_model.layout.size:,} parameters on {data.train.num_examples:,} "
            f"examples, {cohort} of {clients:,} clients a round, on {runtime.description}."
        )
        if cohort == 1 < clients and config.client_fraction:
            _LOGGER.info(
                "With %d clients, C=%g trains only one a round, and the model leans to whichever "
                "came last. --client_fraction=1 trains them all.",
                *(clients, config.client_fraction),
            )
        if data.held_out and not config.is_private:
            client_scores.write_csv(path / _HELD_OUT_FILE, [HeldOut._fields, *data.held_out])
        if config.hides_updates:
            _LOGGER.info(
                "Updates are quantised as for %s. No cryptography runs.", config.hiding_flag
            )

        def next_round() -> RoundMetrics:
            grid = encodings.grid(config, cohort, size, run.state)
            traffic = encodings.traffic(config, size, update.exchange.sizes, ranges, grid)
            metrics = _run_round(run, schedule, cohort, traffic)
            return with_weights(metrics, pure_model.layout, run.state)

        def finish() -> RunResult:
            sizes = dict(zip(data.train.client_ids, data.train.sizes.tolist(), strict=True))
            return run.finish(pure_model, sizes)

        try:
            yield Simulation(run, next_round, finish)
        except BaseException:
            with contextlib.suppress(FedAvgError):  # The first error is the one to report.
                run.folder.save()
            raise


def evaluator_for(
    update: ClientUpdate,
    data: FederatedData,
    config: TrainConfig,
    states: ClientStates | None,
    on_gpu: bool = False,
) -> Evaluator | None:
    cores = config.workers or usable_cores()
    if data.test is None:
        return None
    if config.is_personal:
        return PersonalEvaluator(update, data, config, states, cores)
    return Evaluator(update.model, data.test, cores, on_gpu)


def _run_round(
    run: Run, schedule: schedules.Schedule, expected: int, traffic: encodings.Traffic
) -> RoundMetrics:
    config, number, started = run.config, run.next_round, time.perf_counter()
    cohort, state, sums = schedule()
    state, cut_share = encodings.after_round(config, state, sums.cut, sums.squares, sums.clients)
    if config.algorithm == "sgd":
        traffic = encodings.Traffic(0, 0)
    seconds = time.perf_counter() - started if cohort.seconds is None else cohort.seconds
    reports, selected, dropped = len(cohort.reporting), cohort.selected, cohort.dropped
    if config.is_private:  # Even the cohort's size is secret, so the expected one is recorded.
        reports = selected = expected
        sums, dropped = sums._replace(clients=reports, rejected=0, examples=1), 0
    if sums.rejected and not sums.examples:
        raise run.diverged("every client's update was")
    if sums.examples and not sums.applied:
        raise run.diverged("the new model was")
    if sums.rejected:
        _LOGGER.warning("Round %d left out %d non-finite updates.", number, sums.rejected)
    if not sums.examples:
        _LOGGER.warning("Round %d had no examples, so the model is unchanged.", number)
    metrics = RoundMetrics(
        round=number,
        clients=sums.clients,
        examples=sums.examples,
        train_loss=sums.mean_loss,
        test_loss=None,
        test_accuracy=None,
        bytes_up=reports * traffic.up,
        bytes_down=selected * traffic.down,
        train_seconds=round(seconds, 6),
        selected=selected,
        dropped=dropped,
        rejected=sums.rejected,
        cut_share=cut_share,
    )
    return run.add_round(state, metrics)
