"""`train`: simulated rounds until the limit or the target, resumable at any point."""

import contextlib
import dataclasses
import functools
import logging
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tff_fedavg.aggregation import encodings, uploads
from tff_fedavg.aggregation.robust import least_updates
from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.algorithm.fedavg import cohort_size
from tff_fedavg.assembly import Recipe
from tff_fedavg.config import TrainConfig, rules
from tff_fedavg.config.parts import USUAL_MODEL
from tff_fedavg.data.loading import is_named
from tff_fedavg.data.population import FederatedData, HeldOut, Split
from tff_fedavg.evaluation import client_scores
from tff_fedavg.evaluation.client_table import Participation
from tff_fedavg.evaluation.evaluator import Evaluator
from tff_fedavg.evaluation.personalisation import PersonalEvaluator
from tff_fedavg.models.loading import ModelSource
from tff_fedavg.privacy.budget import Budget
from tff_fedavg.run_folder import run_config
from tff_fedavg.run_folder.metrics import RoundMetrics
from tff_fedavg.runtimes import front_cache, gpu, simulation
from tff_fedavg.runtimes.sharing import Shared
from tff_fedavg.runtimes.threads import usable_cores
from tff_fedavg.training import checks, defaults, outcome, private_start, schedules
from tff_fedavg.training.outcome import RunResult
from tff_fedavg.training.resume import (
    Opened,
    find_private_run,
    find_run,
    holding,
    with_frozen_weights,
)
from tff_fedavg.training.run import Run, with_weights
from tflite_client.client_states import ClientStates
from tflite_client.errors import DivergedError, FedAvgError

_HELD_OUT_FILE = "held_out.csv"
_LOGGER = logging.getLogger(__name__)


def train(
    data: FederatedData,
    model: ModelSource | None = None,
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
            which ends up holding the final weights. The default suits the data.
        config: The algorithm's settings.
        output_dir: The run's folder. The default, under ./runs, is named after the settings.
        on_round: Called after each round, with its metrics and their `weights`.
        aggregator: In place of the mean: a weighted `tff.aggregators` factory, or a function of
            the updates and their weights.
    """
    model = USUAL_MODEL if model is None else model
    with simulated(data, model, config or TrainConfig(), output_dir, aggregator) as opened:
        while opened.run.goes_on():
            metrics = opened.next_round()
            if on_round:
                on_round(metrics)
        return opened.finish()


class Simulation(NamedTuple):
    run: Run
    update: ClientUpdate
    examples: FederatedData
    """As `update` takes them: after any frozen front."""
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
    chosen = {}
    if (callable(aggregator) or isinstance(aggregator, str)) and config.aggregator == "mean":
        chosen, aggregator = {"aggregator": aggregator}, None  # So that its code is recorded.
    data = defaults.within_clients(data, "personalisation") if config.is_personal else data
    given, data = data, defaults.for_privacy(data, config)
    model, config, filled = defaults.for_simulation(model, config, given, output_dir)
    rules.check(
        train=config,
        data=data.config,
        command="train",
        output_dir=output_dir,
        own_aggregator=aggregator,
        has_test_data=data.test is not None,
        is_fitted=private_start.is_fitted(data.spec),
        has_invented_clients=data.has_invented_clients and not is_named(data.config.dataset),
    )
    if not run_config.stored_in(output_dir):
        checks.check_labels(data, model)
    gpus, has_own_noise = simulation.choose_gpus(config), config.dp_noise_multiplier is not None
    clients = 1 if config.algorithm == "sgd" else len(data.train)
    cohort = cohort_size(config.client_fraction, clients)
    earlier = private_start.spent_before(config, model)
    budget = Budget(cohort / clients, cohort, earlier, config.is_personal and bool(data.test))
    config = defaults.resolved(
        config, model, data.spec, output_dir, data.train, budget, clients, **chosen
    )
    # A hash of private data would let a reader test guesses about it.
    fingerprint = None if config.is_private else data.fingerprint

    def find(recipe: Recipe) -> Opened:
        known = recipe.config, data.config, data.spec, fingerprint
        describe = functools.partial(
            run_config.describe, *known, aggregator=aggregator, defaults=filled
        )
        return find_run(recipe, model, data.spec, describe, output_dir, examples=data.train)

    with contextlib.ExitStack() as stack:
        if gpus:
            stack.enter_context(gpu.errors_as_messages())
        recipe, opened = find_private_run(
            Recipe.of(config), find, has_own_noise, output_dir is None
        )
        opened = with_frozen_weights(opened, config.frozen_bits)
        config, (pure_model, record, path) = recipe.config, opened
        checks.check_data(data, pure_model, config)
        checks.check_model(model, pure_model, config, path)
        update, size = recipe.client_update(pure_model), pure_model.layout.size
        update, examples = front_cache.behind_front(update, data, bool(gpus))
        feed = simulation.make_feed(examples.train, config)
        is_mean = not aggregator and config.aggregator == "mean" and not config.is_private
        aggregator = recipe.aggregator(cohort, size, aggregator)
        states = stack.enter_context(holding(opened, update))
        if shared:  # A resumed run may be on another Keras, or keep other noise.
            kind = repr((record["model"], config.dp_noise_multiplier))
            shared = shared.once(kind, functools.partial(Shared, shared.runs))
        scoring = shared if shared and not config.is_personal else stack.enter_context(Shared())
        checked = dataclasses.replace(
            examples, test=examples.validation, split=Split(is_papers=True)
        )
        evaluator = scoring.once(
            "evaluator", lambda: evaluator_for(update, examples, config, states, bool(gpus))
        )
        validator = scoring.once(
            "validator", lambda: evaluator_for(update, checked, config, states, bool(gpus))
        )
        upload = encodings.simulated_upload(config, cohort, size)
        upload = uploads.with_garbage(upload) if feed.faulty else upload
        assemble = functools.partial(recipe.compiled_round, aggregator=aggregator, upload=upload)
        runtime, state = simulation.start(
            update, feed, config, cohort, gpus, assemble, states, shared, is_mean and not upload
        )
        stack.callback(runtime.close)
        run = Run(
            path, record, state, config, evaluator, budget, states, data=given, validator=validator
        )
        del state  # Else the first weights stay in memory to the end.
        run.folder.keep_architecture(pure_model)
        schedule = schedules.for_run(run, runtime, feed.population, least_updates(aggregator))
        _LOGGER.info(
            f"Training {size:,} parameters on {data.train.num_examples:,} "
            f"examples, {cohort} of {clients:,} clients a round, on {runtime.description}."
        )
        if data.held_out and not config.is_private:
            client_scores.write_csv(path / _HELD_OUT_FILE, [HeldOut._fields, *data.held_out])
        if config.hides_updates:
            _LOGGER.info(
                "Updates are quantised as for %s. No cryptography runs.", config.hiding_flag
            )

        def participation() -> Participation:
            sizes = zip(data.train.client_ids, data.train.sizes.tolist(), strict=True)
            return Participation(dict(sizes))

        def next_round() -> RoundMetrics:
            grid = encodings.grid(config, cohort, size, run.state)
            traffic = encodings.traffic(config, size, update.exchange.sizes, grid)
            try:
                metrics = _run_round(run, schedule, cohort, traffic)
            except DivergedError as error:
                outcome.report_failure(run, error, pure_model, participation())
                raise
            return with_weights(metrics, pure_model, run)

        def finish() -> RunResult:
            return outcome.finish(run, pure_model, participation())

        try:
            yield Simulation(run, update, examples, next_round, finish)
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
    return Evaluator(update.model, data.test, cores, on_gpu, data.split)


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
        raise run.diverged("every client's update was not finite")
    if sums.examples and not sums.applied:
        raise run.diverged("the new model was not finite")
    if sums.cut and not config.is_private and encodings.is_lossless(config, run.state):
        raise run.diverged("an update was too large for the hidden sum")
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
