"""The files that describe a run's last round. They go as soon as they would describe another."""

import warnings
from pathlib import Path

import numpy as np
import tensorflow as tf

from tff_fedavg.core.internals import compiling, keras_3
from tff_fedavg.models import frozen
from tff_fedavg.run_folder import history
from tflite_client import bundle
from tflite_client.files import atomic_path, writing

MODEL_FILE = "model.keras"
RAW_MODEL_FILE = "model_raw.keras"
SUMMARY_FILE = "summary.json"
SCORES_FILE, REPORT_FILE = "evaluation.json", "report.html"
BUNDLE = "bundle"
ARCHITECTURE = Path(history.FOLDER, "architecture.keras")
"""Stands in for the model's file while the run is unfinished. Its weights are of no use."""
UNSAVABLE = (NotImplementedError, TypeError, ValueError)
"""What Keras raises for a model that it cannot save."""
_OTHERS = ("weights.npz", RAW_MODEL_FILE, "curve.png", SCORES_FILE, REPORT_FILE)


def save_model(model: tf.keras.Model, path: Path) -> None:
    compiling.keep_loss_settings(model)
    with atomic_path(path) as partial, warnings.catch_warnings(), keras_3.saving_through_disk():
        warnings.simplefilter("ignore")
        model.save(str(partial))
        frozen.note_in(partial, model)


def architecture_file(folder: Path) -> Path:
    """A saved model with the run's layers, if it has one."""
    is_unfinished = not (folder / MODEL_FILE).exists() and (folder / ARCHITECTURE).exists()
    return folder / (ARCHITECTURE if is_unfinished else MODEL_FILE)


def withdraw(folder: Path) -> None:
    with writing(folder):
        for name in (SUMMARY_FILE, *_OTHERS):
            (folder / name).unlink(missing_ok=True)
        if (folder / MODEL_FILE).exists():
            (folder / ARCHITECTURE).parent.mkdir(exist_ok=True)
            (folder / MODEL_FILE).replace(folder / ARCHITECTURE)


def update_bundle(folder: Path, weights: np.ndarray) -> None:
    """The model and its manifest stay as they are, since devices cache them by their hash."""
    with atomic_path(folder / BUNDLE / bundle.WEIGHTS_FILE) as partial:
        np.save(partial, weights)
