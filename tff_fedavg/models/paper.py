"""The models of McMahan et al. (2017), and a linear one, as functions of (input_shape, classes).

`keras` is for resuming a run that began on Keras 2.
"""

import functools
import math
from collections.abc import Callable
from types import ModuleType

import psutil
import tensorflow as tf

from tff_fedavg.models.image_layers import layers_for
from tflite_client.errors import FedAvgError

Shape = tuple[int, ...]


def _require_room(weights: float, input_shape: Shape) -> None:
    """A round holds about ten copies. Building too large a model would end the process."""
    needed, free = 40 * weights, psutil.virtual_memory().available
    if needed > free:
        raise FedAvgError(
            f"For examples of shape {input_shape} this model has {weights:,.0f} weights, which "
            f"need {needed / 2**30:,.0f} GiB to train, and {free / 2**30:,.0f} are free. For "
            "images, give --image_size."
        )


def linear(input_shape: Shape, num_classes: int, *, keras: ModuleType = tf.keras) -> tf.keras.Model:
    """One dense layer: logistic or linear regression."""
    flat = [keras.layers.Flatten()] * (len(input_shape) > 1)
    return keras.Sequential(
        [keras.layers.Input(input_shape), *flat, keras.layers.Dense(num_classes)], name="linear"
    )


def two_nn(input_shape: Shape, num_classes: int, *, keras: ModuleType = tf.keras) -> tf.keras.Model:
    """199,210 parameters on MNIST."""
    _require_room(200 * math.prod(input_shape), input_shape)
    return keras.Sequential(
        [
            keras.layers.Input(input_shape),
            keras.layers.Flatten(),
            keras.layers.Dense(200, "relu"),
            keras.layers.Dense(200, "relu"),
            keras.layers.Dense(num_classes),
        ],
        name="2nn",
    )


def _image_input(input_shape: Shape, keras: ModuleType) -> list[tf.keras.layers.Layer]:
    """Takes images with or without a channel axis, and flattened square ones."""
    side = math.isqrt(input_shape[0])
    shape = (side, side) if input_shape == (side * side,) else input_shape
    shape = (*shape, 1) if len(shape) == 2 else shape
    if len(shape) != 3 or min(shape[:2]) < 8:
        raise FedAvgError(
            "This model takes images of at least 8×8 pixels, channels last, but the data's "
            f"examples have shape {input_shape}. Try --model=2nn."
        )
    _require_room(2048 * shape[0] * shape[1], input_shape)
    return [
        keras.layers.Input(input_shape),
        *([keras.layers.Reshape(shape)] if shape != input_shape else []),
    ]


def cnn(
    input_shape: Shape,
    num_classes: int,
    first_padding: str = "same",
    *,
    keras: ModuleType = tf.keras,
) -> tf.keras.Model:
    """1,663,370 parameters on MNIST."""
    return keras.Sequential(
        [
            *_image_input(input_shape, keras),
            keras.layers.Conv2D(32, 5, padding=first_padding, activation="relu"),
            keras.layers.MaxPool2D(2),
            keras.layers.Conv2D(64, 5, padding="same", activation="relu"),
            keras.layers.MaxPool2D(2),
            keras.layers.Flatten(),
            keras.layers.Dense(512, "relu"),
            keras.layers.Dense(num_classes),
        ],
        name="cnn",
    )


cnn_valid = functools.partial(cnn, first_padding="valid")
"""The CNN with an unpadded first convolution: 1,237,386 parameters on MNIST."""


def cifar_cnn(
    input_shape: Shape, num_classes: int, *, keras: ModuleType = tf.keras
) -> tf.keras.Model:
    """1,068,298 parameters on CIFAR-10."""
    response_normalisation, cifar_input = layers_for(keras)
    decay = keras.regularizers.L2(0.004 / 2)
    return keras.Sequential(
        [
            *_image_input(input_shape, keras),
            cifar_input(),
            keras.layers.Conv2D(64, 5, padding="same", activation="relu"),
            keras.layers.MaxPool2D(3, 2, "same"),
            response_normalisation(),
            keras.layers.Conv2D(64, 5, padding="same", activation="relu"),
            response_normalisation(),
            keras.layers.MaxPool2D(3, 2, "same"),
            keras.layers.Flatten(),
            keras.layers.Dense(384, "relu", kernel_regularizer=decay),
            keras.layers.Dense(192, "relu", kernel_regularizer=decay),
            keras.layers.Dense(num_classes),
        ],
        name="cifar_cnn",
    )


def char_lstm(
    input_shape: Shape, num_classes: int, *, keras: ModuleType = tf.keras
) -> tf.keras.Model:
    """796,672 + 265 parameters for each character of the vocabulary."""
    if len(input_shape) != 1:
        raise FedAvgError(
            f"char_lstm takes sequences of characters, but the examples have shape {input_shape}."
        )
    return keras.Sequential(
        [
            keras.layers.Input(input_shape),
            # With Keras's default of ±0.05, SGD spends hundreds of steps predicting only spaces.
            keras.layers.Embedding(num_classes, 8, keras.initializers.RandomNormal(stddev=1.0)),
            keras.layers.LSTM(256, return_sequences=True),
            keras.layers.LSTM(256, return_sequences=True),
            keras.layers.Dense(num_classes),
        ],
        name="char_lstm",
    )


def fcn(input_shape: Shape, num_classes: int, *, keras: ModuleType = tf.keras) -> tf.keras.Model:
    """A class for each pixel, from the 9×9 around it."""
    layers = keras.layers
    wider = [layers.Conv2D(16, 3, 1, "same", dilation_rate=d, activation="relu") for d in (1, 1, 2)]
    pixels = keras.Input(input_shape)
    features = planes = layers.Reshape((*input_shape[:2], -1))(pixels)
    for layer in wider:
        features = layer(features)
    own = layers.Conv2D(16, 1, activation="relu")(planes)
    return keras.Model(pixels, layers.Conv2D(num_classes, 1)(layers.Add()([features, own])))


MODELS: dict[str, Callable[..., tf.keras.Model]] = {
    "2nn": two_nn,
    "cnn": cnn,
    "cnn_valid": cnn_valid,
    "cifar_cnn": cifar_cnn,
    "char_lstm": char_lstm,
    "linear": linear,
    "fcn": fcn,
}
