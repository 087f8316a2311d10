"""The functions of an exported model. docs/bundle.md lists their inputs and outputs."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tff_fedavg.algorithm.client_update import ClientState, ClientUpdate
from tff_fedavg.core import graphs, ports, recurrence
from tff_fedavg.core.noise import Noise
from tff_fedavg.export import lowering
from tff_fedavg.kernels.rules import pool_first
from tff_fedavg.tasks import gradients
from tff_fedavg.tasks.classification import Classification
from tff_fedavg.tasks.gradients import Batch
from tff_fedavg.tasks.sums import metric_sums
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client.bundle import ExchangeSizes

Tensor: TypeAlias = tf.Tensor
Outputs = dict[str, Tensor]


def _form_of(steps: ClientUpdate) -> ClientState:
    """A client's state, with shapes and no values."""
    begin = tf.function(steps.begin, autograph=False)
    specs = list(map(tf.TensorSpec, steps.model.layout.shapes))
    return begin.get_concrete_function(specs).structured_outputs


def version_for(steps: ClientUpdate) -> int:
    """The lowest format of a bundle that can hold them."""
    model = steps.model
    spec, table = model.spec, model.spec.preprocessing or {}
    has_pixels = len(spec.label_shape) > 1 and spec.targets == "classes"
    is_new = spec.is_weighted or spec.is_padded or spec.survival_times or has_pixels
    if is_new or model.front or table.get("format_version", 1) > 3:
        return 4
    if steps.exchange.needs_examples or model.has_masked_outputs:
        return 3
    state = _form_of(steps)
    has_slots = tf.nest.flatten([state.optimizer, state.algorithm])
    counts_classes = type(model.task).weights is Classification.weights
    return 2 if has_slots or steps.exchange.sizes or model.spec.inputs or not counts_classes else 1


class Signatures:
    """Each runs one of `steps`, on a state that the model's variables hold."""

    def __init__(self, model: TaskModel, batch_size: int, steps: ClientUpdate) -> None:
        self.version, self._front = version_for(steps), model.front
        if self._front:
            steps = dataclasses.replace(steps, model=(model := self._front.rest))
        model = model.with_rules({"MaxPool": pool_first})
        steps = dataclasses.replace(steps, model=model)
        self._model, self._batch_size = model, batch_size
        self.unrolls = False
        """Whether recurrent layers are written out step by step."""
        # A device adds FedProx's term itself, and cuts a large batch into chunks itself.
        self._steps = dataclasses.replace(steps, proximal_mu=0.0, chunk_size=None)
        # Only the variables are saved. With the Keras model attached, the file would double.
        self.state = tf.Module()
        self.state.weights = self._weights = list(map(tf.Variable, model.tensors()))
        self.state.noise = self._noise = tf.Variable([0, 0], dtype=tf.int32)
        self._form = _form_of(self._steps)
        slots = tf.nest.flatten(self._form)[len(self._weights) :]
        self.state.slots = self._slots = [tf.Variable(tf.zeros(slot.shape)) for slot in slots]

    def essence(self) -> tf.types.experimental.ConcreteFunction:
        """One graph with all that the signatures are made of. It is much quicker to trace."""
        model, steps, rows = self._model, self._steps, self._batch_size
        exchanged = steps.exchange.specs

        def everything(flat: Tensor, rate: Tensor, noise: Tensor, *more: Tensor) -> list[Tensor]:
            batch, state = Batch(*more[:3]), steps.begin(model.layout.split(flat), *more[3:])
            sums = metric_sums(model, state.weights, batch)
            logits = model(state.weights, batch.x, training=False, mask=batch.mask).logits
            stepped = steps.train(state, [], batch, Noise(*tf.unstack(noise)), rate)
            ended = steps.finish(stepped[0], rate, rate + 1) if exchanged else []
            names = tf.constant([name for part in sums for name in sorted(part)])
            front = self._front
            encoded = front(tf.zeros([1, *front.whole.spec.row_shape]), True) if front else []
            return tf.nest.flatten([names, sums, logits, stepped, ended, encoded])

        specs = [
            tf.TensorSpec([model.layout.size]),
            tf.TensorSpec([]),
            tf.TensorSpec([3], tf.int32),
        ]
        specs += [*model.example_specs(rows), tf.TensorSpec([rows]), *exchanged]
        with recurrence.as_scans():
            return graphs.trace(everything, specs)

    def trace(
        self, progress: Callable[[str], None]
    ) -> dict[str, tf.types.experimental.ConcreteFunction]:
        rows, size = self._batch_size, self._model.layout.size
        x, y = self._model.example_specs(rows)
        mask, rate = tf.TensorSpec([rows], name="mask"), tf.TensorSpec([1], name="learning_rate")
        totals = tf.TensorSpec([2], name="totals")
        inputs = {
            "train": [x, y, mask, rate],
            "evaluate": [x, y, mask],
            "infer": [x],
            "get_weights": [tf.TensorSpec([1], name="unused")],  # Android refuses no inputs.
            "set_weights": [tf.TensorSpec([size], name="weights")],
            "set_noise": [tf.TensorSpec([2], tf.int32, "noise")],
            "gradient": [x, y, mask, totals, tf.TensorSpec([1], tf.int32, "first_row")],
            "apply_gradient": [tf.TensorSpec([size], name="gradient"), rate],
        }
        if self.version > 1:
            sizes = self._steps.exchange.sizes or ExchangeSizes(1, 1, 1)
            received = [tf.TensorSpec([getattr(sizes, n)], name=n) for n in ("broadcast", "kept")]
            inputs |= {"begin": received, "count": [y, mask, *[x] * (self.version > 2)]}
        if self._steps.exchange.sizes:
            inputs["finish"] = [rate, *[tf.TensorSpec([1], name="examples")] * (self.version > 2)]
        if self._front:
            inputs["encode"] = self._front.whole.example_specs(1)[:1]
        traced = {}
        for name, specs in inputs.items():
            progress(f"tracing `{name}`")
            function = tf.function(getattr(self, name), autograph=False)
            traced[name] = function.get_concrete_function(*specs)
        return traced

    def _with_builtins(self, function: Callable[[ClientState], Any]) -> Any:
        """Calls `function` on the state, with the operators that TFLite lacks rewritten."""
        tensors = [variable.read_value() for variable in (*self._weights, *self._slots)]
        results = []

        def flat(*given: Tensor) -> list[Tensor]:
            results.append(function(tf.nest.pack_sequence_as(self._form, given)))
            return tf.nest.flatten(results[0])

        with recurrence.as_scans(not self.unrolls):
            concrete = graphs.trace(flat, [tf.TensorSpec(t.shape, t.dtype) for t in tensors])
        return tf.nest.pack_sequence_as(
            results[0], graphs.replay(concrete, tensors, lowering.RULES)
        )

    def _store(self, indices: Sequence[int], weights: Sequence[Tensor]) -> None:
        for index in indices:
            self._weights[index].assign(weights[index], read_value=False)

    def _store_slots(self, state: ClientState) -> None:
        values = tf.nest.flatten(state)[len(self._weights) :]
        for variable, value in zip(self._slots, values, strict=True):
            variable.assign(value, read_value=False)

    def _end_step(self, changed: Sequence[int], state: ClientState) -> None:
        self._store(changed, state.weights)
        self._store_slots(state)
        self._noise.assign(self._noise + tf.constant([0, 1]), read_value=False)

    def begin(self, broadcast: Tensor, kept: Tensor) -> Outputs:
        received = [broadcast, kept] if self._steps.exchange.sizes else []
        state = self._with_builtins(lambda state: self._steps.begin(state.weights, *received))
        self._store(self._steps.local, state.weights)
        self._store_slots(state)
        return _done()

    def train(self, x: Tensor, y: Tensor, mask: Tensor, learning_rate: Tensor) -> Outputs:
        batch, noise = Batch(x, y, mask), self._noise.read_value()

        def step(state: ClientState) -> tuple[ClientState, Tensor]:
            return self._steps.train(state, [], batch, Noise(noise[0], noise[1]), learning_rate[0])

        state, loss = self._with_builtins(step)
        self._end_step(sorted({*self._model.trainable, *self._model.statistics}), state)
        return {"loss": tf.reshape(loss, [1])}

    def finish(self, learning_rate: Tensor, examples: Tensor | None = None) -> Outputs:
        count = tf.ones([1]) if examples is None else examples
        upload, kept = self._with_builtins(
            lambda state: self._steps.finish(state, learning_rate[0], count[0])
        )
        return {"upload": upload, "kept": kept}

    def count(self, y: Tensor, mask: Tensor, x: Tensor | None = None) -> Outputs:
        def total(state: ClientState) -> Tensor:
            return gradients.totals(self._model, state.weights, Batch(x, y, mask)).labels

        return {"count": tf.reshape(self._with_builtins(total), [1])}

    def gradient(
        self, x: Tensor, y: Tensor, mask: Tensor, totals: Tensor, first_row: Tensor
    ) -> Outputs:
        model, place = self._model, tf.concat([self._noise.read_value(), first_row], 0)

        def share(state: ClientState) -> tuple:
            noise, whole = Noise(*tf.unstack(place)), gradients.Totals(*tf.unstack(totals))
            result = gradients.gradient(model, state.weights, Batch(x, y, mask), noise, whole=whole)
            flat = model.layout.join_some(model.trainable, result.tensors)
            return result.loss, flat, result.weights

        loss, flat, weights = self._with_builtins(share)
        self._store(model.statistics, weights)
        return {"gradient": flat, "loss": tf.reshape(loss, [1])}

    def apply_gradient(self, gradient: Tensor, learning_rate: Tensor) -> Outputs:
        model = self._model

        def descend(state: ClientState) -> ClientState:
            slopes = model.trainable_of(model.layout.slices(gradient))
            # Indexing would cut XNNPACK's part of the graph in two, with a copy of all between.
            return self._steps.descend(state, slopes, tf.reshape(learning_rate, []))

        self._end_step(model.trainable, self._with_builtins(descend))
        return _done()

    def evaluate(self, x: Tensor, y: Tensor, mask: Tensor) -> Outputs:
        def sums(state: ClientState) -> Outputs:
            rows, whole = metric_sums(self._model, state.weights, Batch(x, y, mask))
            added = {name: tf.reduce_sum(values, 0) for name, values in rows.items()}
            return {name: tf.reshape(total, [-1]) for name, total in (added | whole).items()}

        return self._with_builtins(sums)

    def infer(self, x: Tensor) -> Outputs:
        def logits(state: ClientState) -> Tensor:
            forward = self._model(state.weights, x, training=False, mask=tf.ones(x.shape[0]))
            return ports.join(forward.logits)

        return {"logits": self._with_builtins(logits)}

    def encode(self, x: Tensor) -> Outputs:
        front = self._front
        assert front
        return {"features": self._with_builtins(lambda _: front(x, is_static=True))}

    def get_weights(self, unused: Tensor) -> Outputs:
        return {"weights": self._model.layout.join(self._weights)}

    def set_weights(self, weights: Tensor) -> Outputs:
        self._store(range(len(self._weights)), self._model.layout.slices(weights))
        return _done()

    def set_noise(self, noise: Tensor) -> Outputs:
        self._noise.assign(noise, read_value=False)
        return _done()


def _done() -> Outputs:
    return {"done": tf.ones([1])}
