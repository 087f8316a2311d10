"""ClientUpdate(k, w) on a device. It takes the same steps as the simulator."""

import collections
import itertools
import math
import numbers
import os
from typing import Any, NamedTuple

import numpy as np

from tflite_client import fields, randomness
from tflite_client.bundle import WEIGHTS_FILE, Bundle
from tflite_client.datasets import read_examples
from tflite_client.errors import FedAvgError, reading
from tflite_client.examples import conform, conform_features, weighted
from tflite_client.model import LiteModel, threads_for
from tflite_client.predictions import Predictions, as_probabilities, in_users_terms

Data = tuple[Any, ...]
"""Features and labels, each an array or several by name, and perhaps the examples' weights. uint8
features are divided by 255."""


class ClientResult(NamedTuple):
    weights: np.ndarray
    """What may be sent: local layers are as they came."""
    num_examples: int
    loss: float
    """The mean over all batches, each measured before its step."""


class Trainer:
    """Loads a bundle once, for any number of rounds. One thread may use it at a time."""

    def __init__(self, bundle: "Bundle | str | os.PathLike[str]", threads: int | None = 1) -> None:
        """With `threads` of None, it takes several where the model is large enough to gain."""
        self.bundle = bundle if isinstance(bundle, Bundle) else Bundle.open(bundle)
        self._model = LiteModel(self.bundle, threads or threads_for(self.bundle))
        self._rate = self._examples = np.zeros(1, np.float32)
        if (path := self.bundle.folder / WEIGHTS_FILE).exists():
            with reading(path, "weights"):
                self.set_weights(np.load(path))

    def get_weights(self) -> np.ndarray:
        return self._model.get_weights()

    def set_weights(self, weights: np.ndarray) -> None:
        self._model.set_weights(weights)

    def client_update(
        self,
        weights: np.ndarray | None,
        data: Data,
        epochs: int,
        batch_size: float,
        learning_rate: float,
        seed: int = 0,
        *,
        round_number: int = 1,
        client_id: str = "",
        proximal_mu: float = 0.0,
        broadcast: np.ndarray | None = None,
        kept: np.ndarray | None = None,
        steps: int | None = None,
    ) -> ClientResult:
        """E epochs, or so many `steps`, from `weights`, or else from the model's present ones.

        `batch_size` may be `math.inf`. Above the bundle's, gradients are added up over chunks.
        `broadcast` and `kept` are for a bundle with an `exchange`. They default to zeros, which
        for `kept` means a first round.
        """
        x, y = self._checked(data)
        size = self._checked_batch_size(batch_size, len(y))
        if not isinstance(epochs, numbers.Integral) or epochs < 1:
            raise FedAvgError(f"The epochs must be a whole number from 1, not {epochs}.")
        if not (0 <= learning_rate < math.inf and 0 <= proximal_mu < math.inf):
            raise FedAvgError("The learning rate and mu must be finite, and 0 or more.")
        if weights is not None:
            self.set_weights(weights)
        local = self.bundle.local
        start = self.get_weights() if proximal_mu or local is not None else None
        anchor = start if proximal_mu else None
        self._model.set_noise(randomness.noise_key(seed, round_number, client_id))
        self.begin(broadcast, kept)
        rate = self._rate = np.array([learning_rate], np.float32)
        self._examples, loss_sum, seen = np.array([len(y)], np.float32), 0.0, 0
        orders = (
            randomness.batch_order(seed, round_number, client_id, epoch, len(y))
            for epoch in range(randomness.epochs_for(steps, size, len(y)) if steps else epochs)
        )
        batches = (order[at : at + size] for order in orders for at in range(0, len(y), size))
        for rows in itertools.islice(batches, steps):
            if anchor is None and len(rows) <= self.bundle.batch_size:
                (batch,) = self._model.chunks(x, y, rows)
                loss = self._model.call("train", learning_rate=rate, **batch)["loss"].item()
            else:
                gradient, loss = self._model.gradient(x, y, rows)
                if anchor is not None:
                    gradient += self._pull(anchor, proximal_mu)
                self._model.call("apply_gradient", gradient=gradient, learning_rate=rate)
            loss_sum, seen = loss_sum + loss * len(rows), seen + len(rows)
        return ClientResult(self._shared(start), len(y), loss_sum / max(seen, 1))

    def _pull(self, anchor: np.ndarray, proximal_mu: float) -> np.ndarray:
        pull = self._shared(anchor)
        pull -= anchor
        pull *= np.float32(proximal_mu)
        return pull

    def _shared(self, start: Any) -> np.ndarray:
        weights, local = self.get_weights(), self.bundle.local
        return weights if local is None else np.where(local, start, weights)

    def begin(self, broadcast: np.ndarray | None = None, kept: np.ndarray | None = None) -> None:
        """Takes up a round's state, and puts the kept local layers into the model."""
        self._model.begin(broadcast, kept)

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """After `client_update` on a bundle with an `exchange`: what to upload, and to keep."""
        if self.bundle.exchange is None:
            raise FedAvgError("This bundle's algorithm uploads and keeps nothing but the weights.")
        size = {"examples": self._examples} if self.bundle.version > 2 else {}
        outputs = self._model.call("finish", learning_rate=self._rate, **size)
        return outputs["upload"], outputs["kept"]

    def metric_sums(self, data: Data) -> dict[str, np.ndarray]:
        """The sums `loss` and `count`, and the task's own, with the present weights."""
        x, y = self._checked(data)
        sums: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(1))
        for chunk in self._model.chunks(x, y, np.arange(len(y))):
            for name, value in self._model.call("evaluate", **chunk).items():
                sums[name] = sums[name] + value
        return dict(sums)

    def evaluate(self, data: Data) -> tuple[float, float]:
        """The mean loss and the accuracy, which is NaN for a task without one."""
        sums = self.metric_sums(data)
        if not sums or not (count := sums["count"].item()):
            return 0.0, 0.0
        correct = sums["correct"].item() if "correct" in sums else math.nan
        return sums["loss"].item() / count, correct / count

    def infer(self, x: Any) -> Any:
        """The logits of examples, or for another task the model's outputs, several by name."""
        joined = self._outputs(conform_features(x, self.bundle.spec, "The data"))
        outputs = self.bundle.manifest.get("outputs") or ()
        named = [fields.Field(one["name"], tuple(one["shape"])) for one in outputs]
        return fields.unpack(joined, named) if named else joined

    def predict(self, rows: Any) -> Predictions:
        """For a path, a DataFrame or raw columns by name, which it preprocesses; or for an `x`."""
        spec, kind = self.bundle.spec, self.bundle.output_kind
        x, *_, places = read_examples(rows, spec, labelled=False)
        values = as_probabilities(self._outputs(x), kind)
        return in_users_terms(values, kind, spec, x) | dict(places)

    def prepare(self, rows: Any) -> Data:
        """The `x` and `y` of labelled rows, given as for `predict`."""
        return read_examples(rows, self.bundle.spec)[:2]

    def _outputs(self, x: np.ndarray) -> np.ndarray:
        if not len(x):
            raise FedAvgError("There are no examples to infer from.")
        rows = np.arange(len(x))
        chunks = self._model.chunks(x, rows, rows)
        logits = [self._model.call("infer", x=chunk["x"])["logits"] for chunk in chunks]
        return np.concatenate(logits)[: len(x)]

    def _checked(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        return conform(weighted(data[0], *data[2:]), data[1], self.bundle.spec, "The data")

    def _checked_batch_size(self, batch_size: float, examples: int) -> int:
        if not (batch_size >= 1 and (batch_size == math.inf or batch_size == int(batch_size))):
            raise FedAvgError(f"The batch size must be a whole number or inf, not {batch_size}.")
        size = int(min(batch_size, max(examples, 1)))
        if size > self.bundle.batch_size and self.bundle.has_batch_statistics:
            raise FedAvgError(
                f"Batch normalisation needs a batch of {size} at once, but this bundle takes "
                f"{self.bundle.batch_size}. Export it with a --batch_size of at least {size}."
            )
        return size


def client_update(
    bundle: "Bundle | str | os.PathLike[str]",
    weights: np.ndarray | None,
    data: Data,
    epochs: int,
    batch_size: float,
    learning_rate: float,
    seed: int = 0,
    *,
    round_number: int = 1,
    client_id: str = "",
) -> ClientResult:
    """Opens a bundle and runs `Trainer.client_update` once."""
    return Trainer(bundle).client_update(
        weights,
        data,
        epochs,
        batch_size,
        learning_rate,
        seed,
        round_number=round_number,
        client_id=client_id,
    )
