import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import numpy as np
import pytest
from forking import keep_all_exports

os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Tests compare bits, which GPUs do not repeat.

import tff_fedavg.core  # noqa: F401  Configures TensorFlow before any test imports it.

ROOT = Path(__file__).parent.parent
SLOW = {"model_outputs", "pretrained", "whole_run", "table_recipe", "0_1", "as_in_keras", "gpu"}
SLOW |= {"join_page", "web_library", "web_tables", "android", "android_data", "extending"}
SLOW |= {"series", "keras_versions", "predictions", "operating", "rollback", "survey", "0_2"}
SLOW |= {"tasks", "together", "tff_executor"}
"""Files that only CI and `-m slow` run, which keeps scripts/test under 8 minutes."""
LONGEST = SLOW | {"export", "privacy", "docs", "algorithms", "command"}


def pytest_configure():
    """Two logical devices stand in for GPUs. They must be made before TensorFlow starts."""
    import tensorflow as tf

    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Workers take whole files, so the longest must not come last."""
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in LONGEST)
    for item in items:
        if (kept := item.get_closest_marker("in_ci")) and item.callspec.id not in kept.args:
            item.add_marker(pytest.mark.long)
        if item.path.stem.removeprefix("test_") in SLOW or item.get_closest_marker("long"):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # Every full collection would sweep the libraries' objects again.
    gc.set_threshold(50_000)  # Tracing a graph makes many objects that live on.


@pytest.fixture(autouse=True, scope="session")
def _own_export_cache(shared_folder):
    """Servers reuse exports as a user's do, but never one from an earlier test run."""
    os.environ["TFF_FEDAVG_EXPORT_CACHE"] = str(shared_folder / "exports")
    keep_all_exports()


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory, worker_id):
    """One for all of a run's workers."""
    own = tmp_path_factory.getbasetemp()
    return own if worker_id == "master" else own.parent


@pytest.fixture(autouse=True)
def _in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _without_curves(monkeypatch):
    """Drawing curve.png is a sixth of a small run. Commands and shared fixtures still draw it."""
    monkeypatch.setattr("tff_fedavg.run_folder.folder.plot_run", lambda *given: given[-1].touch())


@pytest.fixture
def processes(tmp_path):
    from serving import Processes

    with Processes(tmp_path) as started:
        yield started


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
def device_python(shared_folder):
    """A Python with the device client installed as the README says, and so without TensorFlow.

    CI names the oldest Python that the client supports.
    """
    base = os.environ.get("TFF_FEDAVG_DEVICE_PYTHON", sys.executable)
    source, python = shared_folder / "client", shared_folder / "device/bin/python"
    with filelock.FileLock(shared_folder / "device.lock"):
        if not python.exists():
            shutil.copytree(
                ROOT / "tflite_client", source, ignore=shutil.ignore_patterns("android", "web")
            )
            subprocess.run([base, "-m", "venv", python.parents[1]], check=True)
            install = [python, "-m", "pip", "install", "-q", "--no-compile", source]
            subprocess.run([*install, "ai-edge-litert==2.4.1"], check=True, timeout=300)
    return python


@pytest.fixture(scope="session")
def java():
    import android_runtime

    if not android_runtime.IS_AVAILABLE:
        pytest.skip("Java, Maven and gcc are not all installed")
    with android_runtime.Java() as runtime:
        yield runtime


@pytest.fixture(scope="session")
def web(shared_folder):
    import web_runtime

    web_runtime.install(shared_folder)
    return web_runtime


@pytest.fixture
def page():
    from browsing import opened

    with opened() as page:
        yield page
