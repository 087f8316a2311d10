"""The messages that say what a run asks of a device."""

import dataclasses
import math

from tff_fedavg.aggregation import encodings
from tff_fedavg.config.serving import ServeConfig
from tff_fedavg.coordinator.attempt import Assignment, Attempt, Message
from tff_fedavg.coordinator.global_model import GlobalModel
from tflite_client.wire import protocol


class TaskMessages:
    def __init__(
        self, model: GlobalModel, config: ServeConfig, bundle_name: str, hidden: str | None
    ) -> None:
        self._model, self._config, self._bundle_name = model, config, bundle_name
        self._train, self._hidden = model.run.config, hidden

    def _protection(self) -> Message:
        epsilon = self._model.run.promised_epsilon
        if epsilon is None or epsilon == math.inf:
            return {"hidden": self._hidden}
        return {"hidden": self._hidden, "epsilon": epsilon, "delta": self._train.dp_delta}

    def terms(self) -> Message:
        held_out = self._model.scores.holding_out() if self._model.scores else {"held_out": 0}
        return {"bundle": self._bundle_name, "protection": self._protection(), **held_out}

    def final(self, client_id: str, is_proposal: bool = False) -> Message:
        """What a device needs to make its own model of the shared one."""
        train, number = self._train, self._model.run.next_round + is_proposal
        last = self._model.last_counted(client_id, is_proposal) if train.local_layers else None
        return {
            "bundle": self._bundle_name,
            "round": number,
            "epochs": train.finetune_epochs,
            "batch_size": train.local_batch_size,
            "learning_rate": train.rate_of_round(number),
            "seed": train.seed,
            "last_counted": last,
        }

    def task(
        self, assignment: Assignment, attempt: Attempt, seconds_left: float, summing: Message
    ) -> Message:
        """`summing` says how the report is to be sent."""
        train, model = self._train, self._model
        task: Message = {
            "token": assignment.token,
            "round": assignment.round,
            "seconds_left": round(seconds_left, 3),
            "bundle": self._bundle_name,
            "seed": train.seed,
            "max_examples": self._config.max_examples,
            "protection": self._protection(),
            "secure": None,
            **summing,
        }
        if model.scores and protocol.EVALUATION in assignment.capabilities:
            task |= model.scores.holding_out()
        if model.scores and attempt.sums:
            own = self.final(assignment.client_id, is_proposal=True)
            return {"status": "evaluate", **task, **model.scores.task_keys(), "own_model": own}
        if model.exchange:
            task["last_counted"] = model.last_counted(assignment.client_id)
        if train.local_steps:
            task["steps"] = train.local_steps
        required = [
            key
            for key in ("last_counted", "held_out", "split", "encrypted", "steps")
            if key in task
        ]
        return {
            "status": "train",
            **task,
            "epochs": train.local_epochs,
            "batch_size": train.local_batch_size,
            "learning_rate": attempt.broadcasts[assignment.round].learning_rate,
            "proximal_mu": train.proximal_mu,
            "compression": dataclasses.asdict(encodings.compression(train)),
            **({"required": required} if required else {}),
        }
