"""Time to an event, by discrete-time hazards (Gensheimer and Narasimhan, 2019).

Unlike Cox's, this likelihood has one term for each example, so it federates and exports exactly.
"""

import numpy as np
import tensorflow as tf

from tff_fedavg.config.training import ClientSettings
from tff_fedavg.core.pure_model import PureModel
from tff_fedavg.tasks import class_scores, logits
from tff_fedavg.tasks.task import Head, Metrics, Sums, Task
from tflite_client import survival
from tflite_client.errors import FedAvgError

_RISK_BINS = 256


class Survival(Task):
    """`y` is the time and whether the event was seen. `outputs` are each interval's log-odds."""

    targets = "survival"
    output_kind = "hazard_logits"

    def loss(self, outputs: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        """Someone who is lost within an interval counts for the part of it that they were seen."""
        time, event = y[:, :1], y[:, 1:]
        seen = tf.clip_by_value((time - self._starts) / (self._ends - self._starts), 0.0, 1.0)
        is_within = (time <= self._ends) & ((time > self._starts) | (self._starts == 0))
        hit = event * tf.cast(is_within, tf.float32)
        return tf.reduce_sum(tf.maximum(seen, hit) * tf.nn.softplus(outputs) - hit * outputs, 1)

    def batch_sums(
        self, outputs: tf.Tensor, y: tf.Tensor, counted: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        so_far = np.triu(np.ones((len(self._ends),) * 2, np.float32))
        surviving = tf.reduce_mean(tf.exp(-tf.nn.softplus(outputs) @ so_far), 1)
        odds = tf.math.log(tf.maximum(1 - surviving, 1e-7) / tf.maximum(surviving, 1e-7))
        risk = tf.cast((odds / (4 + tf.abs(odds)) + 1) * (_RISK_BINS / 2), tf.int32)
        cuts = np.sort(np.append(self._ends[:-1], (self._starts + self._ends) / 2))
        time = tf.cast(tf.reduce_sum(tf.cast(y[:, :1] > cuts, tf.float32), 1), tf.int32)
        cell = (2 * time + tf.cast(y[:, 1], tf.int32)) * _RISK_BINS + risk
        shape = survival.TIME_BINS, 2, _RISK_BINS
        return {"concordance": class_scores.tally(cell, counted, shape)}

    def metrics(self, sums: Sums) -> Metrics:
        return {"c_index": survival.c_index(sums["concordance"])[0]}

    def baseline(self, sums: Sums) -> Metrics:
        return {"c_index": 0.5}

    def head(self, model: PureModel) -> Head:
        self._ends = np.array(model.spec.survival_times, np.float32)
        self._starts = np.append(np.float32(0), self._ends[:-1])
        if (shape := getattr(model.sample_outputs, "shape", ())[1:]) != self._ends.shape:
            raise FedAvgError(
                f"For survival the model gives a hazard for each of {len(self._ends)} intervals, "
                f"and this one's outputs have shape {shape}. End it in Dense(num_classes)."
            )
        return logits.of_each_label(model)


def create(config: ClientSettings) -> Task:
    return Survival()
