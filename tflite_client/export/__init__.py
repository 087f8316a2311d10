"""From a Keras 2 model to a bundle. Only this part of `tflite_client` needs TensorFlow."""

from tflite_client.export import tensorflow_setup

__all__ = ["tensorflow_setup"]
