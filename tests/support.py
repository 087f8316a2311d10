"""Small data, small models, and the real command."""

import csv
import dataclasses
import importlib
import json
import logging
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from absl import flags
from forking import Forked
from tff_fedavg_experiments import binary

import tff_fedavg as fedavg
from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.coordinator.agreement import Agreement
from tff_fedavg.data.population import ArrayPopulation
from tff_fedavg.export.bundling import spec_of
from tff_fedavg.runtimes.feed import ClientFeed
from tff_fedavg.tasks.task_model import TaskModel
from tflite_client import holding_out
from tflite_client.datasets import Source
from tflite_client.policy import Policy
from tflite_client.survey import Respondent
from tflite_client.tables.options import Options

ROOT = Path(__file__).parent.parent
COMMAND = str(Path(sys.executable).with_name("tff-fedavg"))
SITES = ["=north", "<b>south</b>", "west"]
SIZES = (1, 4, 7, 13, 22)


def blobs(sizes=SIZES, seed=0):
    """Arrays for `from_arrays`: three classes in five dimensions, on clients of these sizes."""
    random = np.random.default_rng(seed)
    y = random.integers(0, 3, sum(sizes) + 30)
    x = (random.normal(size=(len(y), 5)) + 2 * np.eye(3, 5)[y]).astype(np.float32)
    client = np.repeat([f"c{index:03}" for index in range(len(sizes))], sizes)
    return {"x": x[30:], "y": y[30:], "client": client, "x_test": x[:30], "y_test": y[:30]}


def patients(count=300, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "site": np.resize(SITES, count),
            "weight": random.normal(70_000, 9000, count).round(),
            "dose": random.normal(0.02, 0.004, count).round(5),
            "ward": random.choice(["east", "north"], count),
            "code": random.permutation(count) % 290,
            "seen": pd.Timestamp("2024") + pd.to_timedelta(random.integers(0, 400, count), "D"),
            "note": random.choice(["feels quite well", "in some pain", "no word as yet"], count),
        }
    )
    risk = (table["weight"] - 70_000) / 9000 + (table["ward"] == "east") - 0.5
    table.loc[::9, "dose"] = np.nan
    return table.assign(outcome=np.select([risk < -0.5, risk < 0.5], ["good", "fair"], "poor"))


def by_site(table):
    return {name: rows.drop(columns="site") for name, rows in table.groupby("site")}


def as_rows(table):
    """As a phone's app holds them."""
    return json.loads(table.to_json(orient="records", double_precision=15))


def load(dataset, **flags):
    return fedavg.load_data(fedavg.DataConfig(dataset=dataset, **flags))


def surveyed(sources, admitted=(), **options):
    """The survey's three steps, without a network. Returns the preprocessing."""
    options = Options(**options)
    request = json.loads(json.dumps(dataclasses.asdict(options)))
    sites = {str(k): Respondent(request, Source.of(s), "", Policy()) for k, s in enumerate(sources)}
    agreed = Agreement({k: site.form() for k, site in sites.items()}, options, set(admitted))

    def total():
        question = json.loads(json.dumps(agreed.question))
        return sum(site.answer(question, k in admitted)[0] for k, site in sites.items())

    agreed.take_votes(total())
    return agreed.preprocessing(total(), len(sites), True)


def held_by(client, count, fraction):
    """The rows that a device holds out under seed 0."""
    return holding_out.lots(holding_out.Rule(), 0, client, count) < fraction


def named(**arrays):
    """As an .npz file holds them: a dict's arrays go by KEY.NAME."""
    given = {key: value for key, value in arrays.items() if value is not None}
    groups = {key: v if isinstance(v, dict) else {"": v} for key, v in given.items()}
    return {f"{key}.{n}".rstrip("."): a for key, group in groups.items() for n, a in group.items()}


def small_mlp(input_shape=(5,), num_classes=3):
    layers = tf.keras.layers
    return tf.keras.Sequential(
        [layers.Input(input_shape), layers.Dense(6, "relu"), layers.Dense(num_classes)]
    )


def twins(build=small_mlp):
    """Two models with the same weights: one for the product, and one for Keras."""
    ours, theirs = build(), build()
    theirs.set_weights(ours.get_weights())
    return ours, theirs


def train(data, model, folder, aggregator=None, **settings):
    """Trains on every client in every round, unless told otherwise."""
    config = fedavg.TrainConfig(**{"client_fraction": 1.0, "rounds": 1, **settings})
    return fedavg.train(data, model, config, folder, aggregator=aggregator)


def in_simulator(keras_model, x, y, size, epochs, batch_size, mu):
    """One client's new weights and loss, under seed 3, in round 2."""
    model = TaskModel(keras_model, spec_of(keras_model))
    feed = ClientFeed(ArrayPopulation(x[:size], y[:size], ["é"], [size]), 3, epochs)
    update = ClientUpdate(model, None if batch_size == math.inf else batch_size, mu)
    inputs = [model.get_weights(), np.float32(0.1), *feed.inputs(2, 0)]
    delta, _, loss = tf.function(update, autograph=False)(*map(tf.constant, inputs))
    return inputs[0] + delta.numpy(), loss.numpy()


def flat(weights):
    return np.concatenate([np.ravel(tensor) for tensor in weights])


def saved_weights(folder):
    with np.load(Path(folder) / "weights.npz") as file:
        return flat([file[f"arr_{index}"] for index in range(len(file.files))])


def assert_same_weights(folder, other, atol):
    np.testing.assert_allclose(saved_weights(folder), saved_weights(other), atol=atol)


def stored(path):
    return json.loads(Path(path).read_text())


def csv_rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def run(*arguments, timeout=180, **options):
    """Output goes to files, which no stray process can hold open as it could a pipe."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        done = subprocess.run(
            list(map(str, arguments)), stdout=out, stderr=err, timeout=timeout, **options
        )
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(arguments, done.returncode, out.read(), err.read())


def cli(*arguments, cwd=None):
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "out"), Path(folder, "err")
        with Forked(arguments, outputs, cwd) as process:
            status = process.wait(180)
        return subprocess.CompletedProcess(arguments, status, *map(Path.read_text, outputs))


def command(name, *arguments):
    """A command in this process, which has TensorFlow loaded already."""
    module = importlib.import_module(f"tff_fedavg_experiments.{name}_main")
    module.define_flags(values := flags.FlagValues())
    binary._parse(name, values, list(arguments), getattr(module, "POSITIONAL", None))
    try:
        module.main(values)
    finally:
        binary.quiet_runs(logging.NOTSET)


def released_source(folder):
    """The device package of release 0.2.0, from this repository's history."""
    archive = subprocess.run(
        ["git", "archive", "3b2cf46", "tflite_client"], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        pytest.skip("this checkout lacks the commit of release 0.2.0")
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def assert_refused(result, *words):
    assert result.returncode == 2, result.stderr
    assert "Traceback" not in result.stderr
    assert result.stderr.count("error: ") == 1, result.stderr
    for word in words:
        assert word in result.stderr, result.stderr


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value
