"""A device's work on one assignment: training, or evaluation."""

import contextlib
import dataclasses
import functools
import logging
import math
from pathlib import Path
from typing import Any

import numpy as np

from tflite_client import holding_out, own_model, own_scores, randomness
from tflite_client.audit import Entry
from tflite_client.client_state import KeptState, LastCounted
from tflite_client.errors import FedAvgError, LeftOutError
from tflite_client.trainer import ClientResult, Data, Trainer
from tflite_client.wire import metric_reports, protocol
from tflite_client.wire.sending import Sender

_LONGEST_SHOWN = 16
_LOGGER = logging.getLogger(__name__)


@dataclasses.dataclass
class Round:
    task: dict[str, Any]
    sender: Sender
    trainer: Trainer
    data: Data
    rule: holding_out.Rule
    client_id: str
    cache: Path
    guards_few: bool
    """Whether nothing may rest on fewer than five examples."""

    @functools.cached_property
    def _lots(self) -> np.ndarray:
        return holding_out.lots(self.rule, self.task["seed"], self.client_id, len(self.data[1]))

    @functools.cached_property
    def _parts(self) -> holding_out.Parts:
        task, own_lot = self.task, holding_out.lot_of(self.task["seed"], self.client_id)
        shares = task["held_out"], task.get("split", {}).get("validation", 0)
        return holding_out.parts(self.rule.by, self._lots, *shares, own_lot, self.guards_few)

    def _among(self, chosen: np.ndarray) -> Data:
        return self.data[0][chosen], self.data[1][chosen]

    def _training(self) -> Data:
        return self._among(self._parts.train) if self.task.get("held_out") else self.data

    def _receive(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights, and the algorithm's own broadcast."""
        bundle, count = self.trainer.bundle, self.trainer.bundle.num_weights
        length = 4 * (count + (bundle.exchange.broadcast if bundle.exchange else 0))
        body = self.sender.call("GET", "weights", limit=length).body
        if len(body) != length:
            raise FedAvgError(f"The server sent {len(body):,} bytes of weights, not {length:,}.")
        weights, broadcast = np.split(np.frombuffer(body, "<f4"), [count])
        return weights, broadcast

    def evaluate(self) -> None:
        task, trainer = self.task, self.trainer
        trainer.set_weights(self._receive()[0])
        own = protocol.from_known_keys(own_model.Final, task["own_model"], protocol.SERVER)
        own_model.personalise(trainer, own, self._training(), self.client_id, self.cache)
        rows = np.flatnonzero(self._parts.test)
        batches = holding_out.in_batches(self.rule.by, self._lots[rows])
        each = [trainer.metric_sums(self._among(rows[batches == one])) for one in set(batches)]
        sums = {name: np.sum([one[name] for one in each], 0) for name in (each[0] if each else ())}
        _LOGGER.info("Round %d: %s.", task["round"], own_scores.describe(sums, self.rule))
        if bounds := task.get("bounds"):
            values = metric_reports.bounded(sums, bounds)
            shown = dict(zip([*(name for name, _ in bounds), "counts"], values, strict=True))
        else:
            choosing = trainer.metric_sums(self._among(self._parts.choosing))
            spread = metric_reports.spread(each, task["split"]["unit"], self.rule.by)
            parts = (metric_reports.joined(one, task["sums"]) for one in (sums, choosing))
            values = np.concatenate([*parts, spread])
            shown = {name: _shown(sums[name]) for name, _ in task["sums"] if sums}
            shown |= {f"choosing {name}": _shown(one) for name, one in choosing.items()}
            shown |= {"split_by": self.rule.by, "spread": _shown(spread)}
        if not (np.abs(values) < self.sender.largest_sum).all():
            self.sender.withdraw("diverged")
            raise LeftOutError("the model's loss is not finite on its examples")
        self.sender.sums(values, Entry("evaluation", {"round": task["round"], **shown}))

    def train(self) -> None:
        delta, upload, result = self._trained()
        if not all(np.isfinite(one).all() for one in (delta, upload, result.loss)):
            self.sender.withdraw("diverged")
            raise LeftOutError("its training diverged")
        key = randomness.noise_key(self.task["seed"], self.task["round"], self.client_id)
        self.sender.update(delta, upload, result.num_examples, result.loss, key)

    def _trained(self) -> tuple[np.ndarray, np.ndarray, ClientResult]:
        """The change in the weights, and the algorithm's own upload."""
        task, trainer, (weights, broadcast) = self.task, self.trainer, self._receive()
        train = functools.partial(
            trainer.client_update,
            weights,
            self._training(),
            task["epochs"],
            task["batch_size"] or math.inf,
            task["learning_rate"],
            task["seed"],
            round_number=task["round"],
            client_id=self.client_id,
            proximal_mu=task["proximal_mu"],
            steps=task.get("steps"),
        )
        if trainer.bundle.exchange is None:
            result, upload = train(), np.zeros(0, np.float32)
        else:
            last = protocol.from_known_keys(LastCounted, task["last_counted"], protocol.SERVER)
            with contextlib.closing(KeptState(self.cache, self.client_id, last)) as state:
                result = train(broadcast=broadcast, kept=state.load())
                upload, kept = trainer.finish()
                state.save(task["round"], kept)  # First, since the report's answer may be lost.
        return np.subtract(result.weights, weights, out=result.weights), upload, result


def _shown(values: np.ndarray) -> Any:
    return values.tolist() if values.size <= _LONGEST_SHOWN else f"{values.size:,} values"
