"""From a Keras 2 model to a bundle. Only this part of `tflite_client` needs TensorFlow."""

from tflite_client.export import tensorflow_setup as _  # noqa: F401  It must come first.
from tflite_client.export.bundling import ExportReport, export_bundle

__all__ = ["ExportReport", "export_bundle"]
