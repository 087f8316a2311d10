"""`serve`: the same round and the same run folder as `train`, over real devices."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tff_fedavg.aggregation import encodings
from tff_fedavg.aggregation.robust import least_updates
from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.assembly import Recipe
from tff_fedavg.config import DataConfig, TrainConfig, rules
from tff_fedavg.config.parts import USUAL_MODEL
from tff_fedavg.config.serving import ServeConfig
from tff_fedavg.coordinator import health, preparing
from tff_fedavg.coordinator.device_scores import DeviceScores, PrivateDeviceScores
from tff_fedavg.coordinator.global_model import GlobalModel
from tff_fedavg.coordinator.http import credentials
from tff_fedavg.coordinator.http.access import Access
from tff_fedavg.coordinator.http.listening import first_result, in_background
from tff_fedavg.coordinator.http.server import run_server
from tff_fedavg.coordinator.http.survey_api import surveying
from tff_fedavg.coordinator.roster import Roster
from tff_fedavg.coordinator.rounds import Coordinator
from tff_fedavg.coordinator.start import Start
from tff_fedavg.coordinator.sums.homomorphic import HomomorphicSumming, KeyHolder
from tff_fedavg.coordinator.sums.plain import PlainSumming
from tff_fedavg.coordinator.sums.secagg import MaskedSumming
from tff_fedavg.coordinator.sums.summing import Summing
from tff_fedavg.data import schemas
from tff_fedavg.data.population import Population, Split
from tff_fedavg.evaluation.evaluator import Evaluator
from tff_fedavg.export import export_update, reusing
from tff_fedavg.export.signatures import version_for
from tff_fedavg.models import hub
from tff_fedavg.models.loading import ModelSource
from tff_fedavg.privacy.budget import Budget
from tff_fedavg.run_folder import results, run_config
from tff_fedavg.run_folder.metrics import RoundMetrics
from tff_fedavg.runtimes import front_cache
from tff_fedavg.runtimes.compiled import Pieces
from tff_fedavg.runtimes.threads import usable_cores
from tff_fedavg.tasks.task_model import TaskModel
from tff_fedavg.training import checks, defaults, outcome, private_start
from tff_fedavg.training.defaults import Folder
from tff_fedavg.training.exporting import CHUNK_SIZE
from tff_fedavg.training.outcome import RunResult
from tff_fedavg.training.resume import (
    Opened,
    find_private_run,
    find_run,
    holding,
    with_frozen_weights,
)
from tff_fedavg.training.run import Run, with_weights
from tflite_client.bundle import Bundle
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec

_LOGGER = logging.getLogger(__name__)


def _evaluator(
    model: TaskModel, test: Population | None, config: TrainConfig, split: Split
) -> Evaluator | None:
    if test is None:
        return None
    if config.local_layers:
        _LOGGER.warning("The server lacks the --local_layers, so it evaluates nothing.")
        return None
    if config.finetune_epochs:
        _LOGGER.info("The server evaluates the shared model. Devices fine-tune when the run ends.")
    checks.check_examples(test, model)
    if front := model.front:
        model, width = front.rest, front.rest.spec.row_shape[0]
        test = front_cache.Encoded(test, front_cache.Encoder(front), width)
    return Evaluator(model, test, config.workers or usable_cores(), split=split)


def _bundle(update: ClientUpdate, run_dir: Path) -> Bundle:
    """A resumed run keeps its bundle, so devices need not fetch it again."""
    folder, batch_size = run_dir / results.BUNDLE, update.batch_size or CHUNK_SIZE
    with contextlib.suppress(FedAvgError):
        run_config.read(run_dir)
        bundle = Bundle.open(folder)
        if bundle.batch_size == batch_size and bundle.version >= version_for(update):
            return bundle
    return export_update(update, folder, batch_size, cache=reusing.folder_for(None)).bundle


def _scores(
    model: TaskModel,
    bundle: Bundle,
    config: TrainConfig,
    server: ServeConfig,
    split: dict[str, Any],
) -> DeviceScores | None:
    if not server.device_test_fraction:
        return None
    scores = (PrivateDeviceScores if config.is_private else DeviceScores)(
        model, bundle, server.max_examples, split
    )
    config.goal(names := scores.metric_names).check_among(names)
    return scores


def _summing(
    server: ServeConfig,
    config: TrainConfig,
    key_holder: KeyHolder | None,
    model: GlobalModel | None = None,
) -> Summing:
    if key_holder:
        return HomomorphicSumming(server, config, model, key_holder)
    return (MaskedSumming if config.secure_aggregation else PlainSumming)(server, config, model)


def serve(
    model: ModelSource | None,
    spec: DataSpec | DataConfig,
    config: TrainConfig | None = None,
    server: ServeConfig | None = None,
    output_dir: str | os.PathLike[str] | None = None,
    *,
    test: Population | None = None,
    on_ready: Callable[[str], None] | None = None,
    on_round: Callable[[RoundMetrics], None] | None = None,
    same_start: bool = False,
) -> RunResult:
    """Runs rounds over real devices, or resumes the run in `output_dir`.

    Args:
        model: As for `train`. None is the default for the data.
        spec: The form of the devices' examples, such as a `FederatedData`'s `spec`. For
            tables, a `DataConfig` with a `schema`; or without one, to ask the devices about theirs.
        config: The algorithm's settings.
        server: The coordinator's settings.
        output_dir: The run's folder.
        test: Examples to evaluate on. The server never sees the devices' own.
        on_ready: Called with the URL once devices can connect.
        on_round: Called after each committed round.
        same_start: Refuse to resume a run that started from other weights than `model` holds.
    """
    model = USUAL_MODEL if model is None else model
    start, server = Start(model, spec, test, same_start), server or ServeConfig()
    return serve_from(start, config or TrainConfig(), server, output_dir, on_ready, on_round)


def _check(start: Start, config: TrainConfig, server: ServeConfig, output_dir: Folder) -> None:
    """Before any device is asked, or a port is taken."""
    table, data = start.spec if isinstance(start.spec, DataConfig) else None, start.data
    spec = schemas.read_schema(table).spec() if table and table.schema else data and data.spec
    has_test = start.test is not None or server.device_test_fraction
    rules.check(
        train=config,
        server=server,
        data=preparing.split_of(start, output_dir),
        command="serve",
        output_dir=output_dir,
        surveys=table and not table.schema,
        has_test_data=has_test or (table and table.test_dataset),
        is_fitted=spec and private_start.is_fitted(spec),
    )
    if table and table.text_encoder:
        hub.find(str(table.text_encoder))
    if data and not run_config.stored_in(output_dir):
        checks.check_labels(data, start.model)


def serve_from(
    start: Start,
    config: TrainConfig,
    server: ServeConfig,
    output_dir: Folder,
    on_ready: Callable[[str], None] | None,
    on_round: Callable[[RoundMetrics], None] | None,
) -> RunResult:
    server = preparing.evaluating(start, config, server, output_dir)
    _check(start, config, server, output_dir)
    earlier = private_start.spent_before(config, start.model, start.initial_run)
    access = Access(server, own_credentials=Path(output_dir or "runs", credentials.FOLDER))
    has_own_noise = config.dp_noise_multiplier is not None
    # It is called once, though a survey's server comes before the rounds' at the same URL.
    ready = functools.cache(on_ready or (lambda url: None))
    with contextlib.ExitStack() as stack:
        stack.enter_context(access.reserve_port())
        key_holder = KeyHolder(server) if server.key_holder else None
        roster = stack.enter_context(Roster(access.revoked).saving())
        # While this lasts, devices that check in are told to wait.
        waiting = stack.enter_context(contextlib.ExitStack())
        listen = functools.partial(surveying, access=access, on_ready=ready)
        summing = _summing(server, config, key_holder)
        start, config, server, output_dir, filled, split = preparing.prepare(
            start, config, server, output_dir, summing, roster, listen, waiting
        )
        model, spec, test, same_start, dataset, *_ = start
        assert isinstance(spec, DataSpec)
        counted, homomorphic = dataset.train if dataset else test, bool(server.key_holder)
        cohort = server.clients_per_round
        budget = Budget(None, cohort, earlier, bool(server.device_test_fraction))
        config = defaults.resolved(
            config, model, spec, output_dir, counted, budget, homomorphic=homomorphic
        )
        fingerprint = None if test is None else test.fingerprint()
        known = preparing.split_of(start, output_dir), spec, fingerprint

        def find(recipe: Recipe) -> Opened:
            describe = functools.partial(
                run_config.describe,
                recipe.config,
                *known,
                serve=dataclasses.asdict(server),
                defaults=filled,
            )
            return find_run(recipe, model, known[1], describe, output_dir, same_start, test)

        recipe, opened = find_private_run(
            Recipe.of(config), find, has_own_noise, output_dir is None
        )
        opened = with_frozen_weights(opened, config.frozen_bits)
        config, (pure_model, record, path) = recipe.config, opened
        rules.check(train=config, server=server, has_statistics=pure_model.statistics)
        checks.check_model(model, pure_model, config, path)
        update, size = recipe.client_update(pure_model), pure_model.layout.size
        if config.hides_updates:
            encodings.fine_grid(config, cohort, size)
        aggregator = recipe.aggregator(cohort, size, clip_norm=server.clip_norm)
        states = stack.enter_context(holding(opened, update))
        if server.device_test_fraction and test is not None:
            _LOGGER.info("The devices evaluate, so the server's test data is not used.")
            test = None
        tested = dataset.split if dataset and dataset.test else Split()
        if evaluator := _evaluator(pure_model, test, config, tested):
            stack.callback(evaluator.close)
        bundle = _bundle(update, path)
        scores = _scores(pure_model, bundle, config, server, split)
        # After the export, whose check needs the room that the state takes.
        compiled, state = recipe.compiled_round(update, None, aggregator)
        pieces = Pieces(compiled)
        pieces.load("work", "accumulate", "report", "update")
        run = Run(path, record, state, config, evaluator, budget, states)
        del state  # Else the first weights stay in memory to the end.
        run.folder.keep_architecture(pure_model)
        stack.enter_context(access.keys_in(path))

        def report(metrics: RoundMetrics) -> None:
            if on_round:
                on_round(with_weights(metrics, pure_model, run))

        global_model = GlobalModel(pieces, run, report, bundle.exchange, server, scores, roster)
        summing = _summing(server, config, key_holder, global_model)
        coordinator = Coordinator(global_model, server, bundle, summing, least_updates(aggregator))
        stack.callback(coordinator.close)
        finished: list[RunResult] = []

        def finish() -> RunResult:
            finished.append(outcome.finish(run, pure_model, health.participation(coordinator)))
            return finished[0]

        waiting.close()
        rounds = run_server(coordinator, access, bundle.folder, ready, finish)
        try:
            with in_background(rounds) as running:
                first_result(running)
        except KeyboardInterrupt:
            if not finished:  # Else it only ends the wait for devices.
                raise
        return finished[0]
