"""One step of SGD, at the rate 0.1 unless told, by Keras and by ClientUpdate."""

import numpy as np
import tensorflow as tf
from support import flat

from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.core.keras_versions import is_keras_3, library_of
from tff_fedavg.export.bundling import spec_of
from tff_fedavg.tasks.task_model import TaskModel


def keras_step(model, x, y, from_logits=True, loss=None, rate=0.1):
    keras = library_of(model)
    loss = loss or keras.losses.SparseCategoricalCrossentropy(from_logits, ignore_class=-1)
    optimizers = keras.optimizers if is_keras_3(model) else keras.optimizers.legacy
    model.compile(optimizer=optimizers.SGD(rate), loss=loss, run_eagerly=True)
    value = model.train_on_batch(x, y)
    return flat(model.get_weights()), value


def our_step(keras_model, x, y, spec=None, chunk_size=None):
    model = TaskModel(keras_model, spec or spec_of(keras_model))
    inputs = [model.get_weights(), np.float32(0.1), x, y, np.arange(len(y), dtype="i4")[None], 0]
    delta, _, loss = tf.function(ClientUpdate(model, None, chunk_size=chunk_size), autograph=False)(
        *map(tf.constant, inputs)
    )
    return flat(model.keras_weights(inputs[0] + delta.numpy())), loss.numpy()
