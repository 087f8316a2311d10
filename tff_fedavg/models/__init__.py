"""The paper's Keras models, and users' own. Importing this lets Keras load a run's model file."""

from tff_fedavg.models import image_layers

__all__ = ["image_layers"]
