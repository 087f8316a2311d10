"""Stock TFF: `build_weighted_fed_avg` on its own executor, as its tutorials set it up."""

import collections
import os
from typing import Any

import tensorflow as tf

from scripts.tff_executor import execution_context
from tff_fedavg.imports.tff import tff
from tflite_client.examples import as_features

from . import keras_models
from .workload import Workload

workload = Workload()
for name in ("TF_ENABLE_ONEDNN_OPTS", "TF_OVERRIDE_GLOBAL_THREADPOOL"):
    del os.environ[name]  # The imports set these, and TFF's worker should have its defaults.


def keras_model() -> tf.keras.Model:
    return keras_models.build(workload.model, workload.x.shape[1:], workload.classes)


def dataset(client: int) -> tf.data.Dataset:
    rows = slice(*workload.starts[client : client + 2])
    x, y = as_features(workload.x[rows]), workload.y[rows]
    examples = tf.data.Dataset.from_tensor_slices(collections.OrderedDict(x=x, y=y))
    return examples.shuffle(len(y)).batch(workload.batch_size)


def model_fn() -> Any:
    loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)
    return tff.learning.models.from_keras_model(keras_model(), loss, element_spec)


element_spec = dataset(0).element_spec
process = tff.learning.algorithms.build_weighted_fed_avg(
    model_fn, tff.learning.optimizers.build_sgdm(workload.rate)
)
with execution_context():
    state = process.initialize()
    for cohort in workload.cohorts:
        state = process.next(state, [dataset(client) for client in cohort]).state
        workload.round_done()
    trained = keras_model()
    process.get_model_weights(state).assign_weights_to(trained)
workload.finish(trained(as_features(workload.x[workload.checked])).numpy())
