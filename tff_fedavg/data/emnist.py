"""What the two forms of federated EMNIST, TFF's and LEAF's, have in common."""

import string

import numpy as np

from tflite_client.examples import DataSpec

_CLASSES = tuple(string.digits + string.ascii_uppercase + string.ascii_lowercase)


def spec(num_classes: int) -> DataSpec:
    return DataSpec((28, 28, 1), num_classes, class_names=_CLASSES[:num_classes])


def ink_high(pixels: np.ndarray) -> np.ndarray:
    """EMNIST's background is 1.0. Inverted, it is 0 like MNIST's, which also trains better."""
    return (1 - pixels.astype(np.float32, copy=False)).reshape(-1, 28, 28, 1)
