import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Tests compare bits, which GPUs do not repeat.

import tff_fedavg.core  # noqa: F401  Configures TensorFlow before any test imports it.

ROOT = Path(__file__).parent.parent


def pytest_configure():
    """Two logical devices stand in for GPUs. They must be made before TensorFlow starts."""
    import tensorflow as tf

    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)


def pytest_collection_finish():
    gc.freeze()  # Every full collection would sweep the libraries' objects again.


@pytest.fixture(autouse=True, scope="session")
def _own_export_cache(tmp_path_factory):
    """Servers reuse exports as a user's do, but never one from an earlier test run."""
    os.environ["TFF_FEDAVG_EXPORT_CACHE"] = str(tmp_path_factory.mktemp("exports"))


@pytest.fixture(autouse=True)
def _seeded():
    """Models that a test builds get the same weights every time."""
    from tff_fedavg.models.loading import seeded

    with seeded(0):
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("TFF_FEDAVG_DATA", ROOT.parent / "shared" / "data"))
    if not (folder / "mnist").is_dir():
        pytest.skip("no real data: set TFF_FEDAVG_DATA (see docs/development.md)")
    return folder.resolve()


@pytest.fixture(scope="session")
def mnist(real_data):
    """All training images and labels."""
    from tff_fedavg.data.mnist import read_idx_folder

    return read_idx_folder(real_data / "mnist", by_writer=False).train.examples(0)


@pytest.fixture(scope="session")
def digits():
    """The built-in sample's images and labels, shuffled. It needs no folder of real data."""
    from tff_fedavg.data.mnist import read_sample

    x, y = read_sample().train.examples(0)
    order = np.random.default_rng(0).permutation(len(y))
    return x[order], y[order]


@pytest.fixture(scope="session")
def device_python(tmp_path_factory):
    """A Python with the device client installed as the README says, and so without TensorFlow."""
    folder = tmp_path_factory.mktemp("device")
    shutil.copytree(
        ROOT / "tflite_client", folder / "source", ignore=shutil.ignore_patterns("android")
    )
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    python = folder / "venv" / "bin" / "python"
    install = [python, "-m", "pip", "install", "-q", "--no-compile", folder / "source"]
    subprocess.run([*install, "ai-edge-litert==2.4.1"], check=True, timeout=300)
    return python


@pytest.fixture(scope="session")
def java():
    import android_runtime

    if not android_runtime.IS_AVAILABLE:
        pytest.skip("Java, Maven and gcc are not all installed")
    with android_runtime.Java() as runtime:
        yield runtime
