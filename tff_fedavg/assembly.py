"""From settings to the task, ClientUpdate and round: once, for train, serve and export."""

import ast
import contextlib
import copy
import dataclasses
import functools
import hashlib
import importlib
import inspect
import traceback
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tff_fedavg.aggregation.uploads import Upload
from tff_fedavg.algorithm import local_layers
from tff_fedavg.algorithm.client_algorithm import ClientAlgorithm
from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.config import TrainConfig, parts, rules
from tff_fedavg.core import graphs
from tff_fedavg.core.internals.tensorflow import one_stack_trace
from tff_fedavg.core.server_state import ServerState
from tff_fedavg.models import user_code
from tff_fedavg.optimizers import fedopt
from tff_fedavg.optimizers.clip_and_decay import ClipAndDecay
from tff_fedavg.optimizers.optimizer import Optimizer
from tff_fedavg.optimizers.proximal_adam import ProximalAdam
from tff_fedavg.privacy import differential_privacy
from tff_fedavg.runtimes.compiled import CompiledRound
from tff_fedavg.tasks.gradients import Batch
from tff_fedavg.tasks.sums import metric_sums
from tff_fedavg.tasks.task import Task
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client.errors import FedAvgError, first_line, reading

CLIENT_PARTS = ("task", "algorithm", "client_optimizer")
Record = dict[str, dict[str, str | None]]


def _kind(setting: str) -> type:
    if setting == "aggregator":
        from tff_fedavg.imports.tff import tff  # An export needs no TFF, and it loads slowly.

        return tff.aggregators.WeightedAggregationFactory
    return {"task": Task, "algorithm": ClientAlgorithm}.get(setting, Optimizer)


def _takes_arguments(given: Any) -> bool:
    try:
        inspect.signature(given).bind()
    except TypeError:
        return True
    return False


def own_part(setting: str, given: Any) -> Any:
    is_function = inspect.isfunction(given) or isinstance(given, functools.partial)
    is_maker = inspect.isclass(given) or (is_function and not _takes_arguments(given))
    part = given() if is_maker else given
    if setting == "aggregator" and callable(part):
        from tff_fedavg.aggregation.robust import PlainFunction

        return PlainFunction(part)
    if not isinstance(part, kind := _kind(setting)):
        raise FedAvgError(f"--{setting} needs a {kind.__name__}, not a {type(part).__name__}.")
    return part


def part_of(config: TrainConfig, setting: str) -> Any:
    """The object that one of `parts.PARTS` names."""
    value = getattr(config, setting)
    if place := parts.in_file(value):
        with user_code.imported(*place) as given:
            return own_part(setting, given)
    if parts.is_own(value):
        return own_part(setting, value)
    if setting == "server_optimizer":
        return fedopt.built_in(config)
    name = "fedavg" if setting == "algorithm" and config.takes_one_step else value
    return importlib.import_module(f"tff_fedavg.{parts.PARTS[setting]}.{name}").create(config)


def _code_of(part: Any) -> str:
    if isinstance(part, functools.partial):
        return _code_of(part.func) + repr((part.args, part.keywords))
    is_function = inspect.isfunction(part)
    values = (
        inspect.getclosurevars(part).nonlocals if is_function else getattr(part, "__dict__", {})
    )
    code = repr({k: v for k, v in values.items() if isinstance(v, str | int | float | tuple)})
    with contextlib.suppress(OSError, TypeError):  # Typed at a prompt, it has no source.
        code += inspect.getsource(part if is_function else type(part))
    return code


def describe_parts(config: TrainConfig) -> Record:
    """For each of the user's own parts: where it is, and what tells a changed one apart."""
    record: Record = {}
    for setting in parts.PARTS:
        value, source = getattr(config, setting), None
        if place := parts.in_file(value):
            source = f"{place[0].absolute()}:{place[1]}"
            with reading(place[0], "Python code"):  # Comments and layout may change.
                code = ast.unparse(ast.parse(place[0].read_bytes()))
        elif parts.is_own(value):
            part = part_of(config, setting)
            code = _code_of(getattr(part, "function", part))
        else:
            continue
        record[setting] = {
            "source": source,
            "fingerprint": hashlib.sha256(code.encode()).hexdigest(),
        }
    return record


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What a run computes, apart from its model and its data."""

    config: TrainConfig
    task: Task
    algorithm: ClientAlgorithm
    client_optimizer: Optimizer

    @classmethod
    def of(cls, config: TrainConfig) -> "Recipe":
        task, algorithm, optimizer = (part_of(config, name) for name in CLIENT_PARTS)
        rules.check(train=config, has_classes=task.takes_class_flags)
        if config.class_weights or config.positive_class:
            task = copy.copy(task)
            task.class_weights, task.positive_class = config.class_weights, config.positive_class
        if config.gradient_clip or config.weight_decay:
            optimizer = ClipAndDecay(optimizer, config.gradient_clip, config.weight_decay)
        return cls(config, task, algorithm, optimizer)

    def client_update(self, model: TaskModel) -> ClientUpdate:
        config = self.config
        update = ClientUpdate(
            model,
            config.local_batch_size,
            config.proximal_mu,
            steps=config.local_steps,
            optimizer=self.client_optimizer,
            algorithm=self.algorithm,
            local=local_layers.weights_named(config.local_layers, model)
            if config.local_layers
            else (),
        )
        if self._own_parts():
            with self.errors_as_messages():
                update.trace(1)
                _trace_sums(model)
        exchange = update.exchange
        rules.check(train=config, has_state=exchange.has_own_state, uploads=exchange.uploads)
        return update

    def _own_parts(self) -> list[Any]:
        given = [getattr(self.config, name) for name in parts.PARTS]
        return [value for value in given if parts.is_own(value) or value == "compiled"]

    @contextlib.contextmanager
    def errors_as_messages(self) -> Iterator[None]:
        """For tracing the user's own parts. The message has the line, if it lies in one."""
        try:
            yield
        except Exception as error:
            own = self._own_parts()
            if isinstance(error, FedAvgError) or not own:
                raise
            files = {str(place[0].resolve()) for place in map(parts.in_file, own) if place}
            lines = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in files]
            names = " or ".join(map(parts.name_of, own)).replace("compiled", "compiled loss")
            place = (
                f"{lines[-1].filename}, line {lines[-1].lineno}"
                if lines
                else f"Your {names} does not fit"
            )
            raise FedAvgError(f"{place}: {type(error).__name__}: {first_line(error)}") from error

    def aggregator(
        self, cohort: int, size: int, given: Any = None, clip_norm: float | None = None
    ) -> Any:
        """A weighted `tff.aggregators` factory. `given` is a caller's, in place of the setting."""
        from tff_fedavg.aggregation.robust import RobustAggregator
        from tff_fedavg.imports.tff import tff

        config = self.config
        if config.is_private:
            return differential_privacy.aggregator(config, cohort, size)
        with self.errors_as_messages():
            factory = given or part_of(config, "aggregator")
        if isinstance(factory, RobustAggregator):
            if (updates := config.async_buffer or cohort) < factory.least_updates:
                raise FedAvgError(
                    f"--aggregator={config.aggregator} needs {factory.least_updates} or more "
                    f"updates a round to withstand its faulty clients, and a round has {updates}. "
                    "Raise --client_fraction, --clients_per_round or --async_buffer."
                )
            factory.check_memory(cohort, size)
        return tff.aggregators.clipping_factory(float(clip_norm), factory) if clip_norm else factory

    @one_stack_trace()
    def compiled_round(
        self,
        update: ClientUpdate,
        epochs: int | None,
        aggregator: Any,
        upload: Upload | None = None,
    ) -> tuple[CompiledRound, ServerState]:
        """The round of `build_round`, and the server's state before the first."""
        from tff_fedavg.algorithm.federated_round import build_round
        from tff_fedavg.runtimes import compiler

        with self.errors_as_messages():
            if self.config.server_optimizer == "proximal_adam":
                optimizer = ProximalAdam(update.model)
            else:
                optimizer = part_of(self.config, "server_optimizer")
            whole = build_round(update, self.config, aggregator, optimizer, upload, epochs)
            state = compiler.initial_state(whole, update.model.get_weights())
            return compiler.compile_round(whole), state


def _trace_sums(model: TaskModel) -> None:
    def sums(weights: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> list[tf.Tensor]:
        return tf.nest.flatten(metric_sums(model, model.layout.split(weights), Batch(x, y)))

    graphs.trace(sums, [tf.TensorSpec([model.layout.size]), *model.example_specs(None)])
