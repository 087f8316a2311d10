"""The GPU path, compiled by XLA for two logical CPU devices, against the per-client path."""

import functools
import math
import re

import layer_models
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from reference import needs_namespaces, train_on_tff
from support import blobs, flat, small_mlp, train

import tff_fedavg as fedavg
from tff_fedavg.algorithm.client_update import ClientUpdate
from tff_fedavg.export.bundling import spec_of
from tff_fedavg.models.image_layers import LocalResponseNormalization
from tff_fedavg.runtimes import cohort_step, gpu
from tff_fedavg.tasks.task_model import TaskModel

L = tf.keras.layers


@pytest.fixture
def devices(monkeypatch):
    found = [gpu.Device(f"/device:CPU:{index}", 2**30) for index in range(2)]
    monkeypatch.setattr(gpu, "find_gpus", lambda: found)
    return found


on_the_cpu = functools.partial(train, device="cpu")


def assert_same_as(reference, data, model, folder, **settings):
    expected = reference(data, model, folder / "reference", **settings)
    result = train(data, model, folder / "gpu", device="gpu", **settings)
    assert_allclose(flat(result.model.get_weights()), flat(expected.model.get_weights()), atol=1e-6)
    for ours, theirs in zip(result.history, expected.history, strict=True):
        assert (ours.clients, ours.examples) == (theirs.clients, theirs.examples)
        assert ours.train_loss == pytest.approx(theirs.train_loss, 1e-5)


def convolutional(*_):
    return layer_models.image(
        L.BatchNormalization(),
        L.MaxPool2D(2),
        L.DepthwiseConv2D(2, padding="same", depth_multiplier=2),
        LocalResponseNormalization(),
        L.Lambda(tf.nn.local_response_normalization),
        L.Dropout(0.3),
        L.Conv2D(3, 2, 2, activation="tanh", kernel_regularizer="l2"),
    )


def unequal_clients(model):
    x, y = layer_models.examples(model, 47)
    x = x if x.shape[1:] == layer_models.TOKENS else (np.abs(x) * 80).astype(np.uint8)
    return fedavg.from_arrays(x, y, blobs()["client"])


@pytest.mark.slow
@needs_namespaces
def test_a_convolutional_model_matches_tffs_executor(devices, tmp_path):
    data = unequal_clients(convolutional())
    settings = {"batch_size": 5, "local_epochs": 2, "proximal_mu": 0.1, "learning_rate": 0.02}
    assert_same_as(train_on_tff, data, convolutional, tmp_path, **settings)


@pytest.mark.long
def test_a_recurrent_model_matches(devices, tmp_path):
    build = layer_models.MODELS["lstm"]
    assert_same_as(on_the_cpu, unequal_clients(build()), lambda *_: build(), tmp_path)


@pytest.mark.long
@needs_namespaces
def test_the_rearranged_lstm_on_tffs_executor_matches_the_unrolled_one(devices, tmp_path):
    def build(*_):
        return layer_models.stack(layer_models.TOKENS, L.Embedding(7, 3), L.LSTM(4))

    assert_same_as(train_on_tff, unequal_clients(build()), build, tmp_path)


@pytest.mark.long
@pytest.mark.parametrize(
    "settings",
    [{"algorithm": "fedsgd", "client_dropout": 0.6}, {"algorithm": "sgd", "batch_size": 20}],
)
def test_fedsgd_and_the_baseline_match(devices, tmp_path, settings):
    data = fedavg.from_arrays(**blobs())
    assert_same_as(on_the_cpu, data, small_mlp, tmp_path, rounds=4, **settings)


def test_a_small_device_gets_smaller_groups_and_only_their_data(devices, tmp_path, caplog):
    caplog.set_level("INFO")
    devices[1] = gpu.Device(devices[1].name, 40_000)
    data = fedavg.from_arrays(**blobs(range(30, 60)))
    assert_same_as(on_the_cpu, data, small_mlp, tmp_path, server_optimizer="fedadam")
    assert 1 < int(re.search(r"CPU:0, CPU:1, up to (\d+) clients", caplog.text)[1]) < 15
    assert "does not fit" in caplog.text


def test_running_out_of_memory_halves_the_groups(devices, tmp_path, monkeypatch, caplog):
    make_plan = cohort_step.make_plan

    def tight(orders, keys, clients, *more):
        if clients > 2:
            raise tf.errors.ResourceExhaustedError(None, None, "out of memory")
        return make_plan(orders, keys, clients, *more)

    monkeypatch.setattr(cohort_step, "make_plan", tight)
    assert_same_as(on_the_cpu, fedavg.from_arrays(**blobs()), small_mlp, tmp_path)
    assert "groups of 2" in caplog.text


def test_varied_sizes_compile_few_programs(devices, tmp_path, monkeypatch):
    traces, train_group = [], cohort_step.train_group
    monkeypatch.setattr(cohort_step, "train_group", lambda *a: traces.append(1) or train_group(*a))
    del devices[1]
    data = fedavg.from_arrays(**blobs(range(1, 161)))
    train(data, small_mlp, tmp_path, client_fraction=0.02, client_dropout=0.3, rounds=60)
    assert 1 < len(traces) <= 1 + math.log2(160 / 10)


def test_the_xla_program_shares_each_convolution_and_keeps_float32():
    keras_model = convolutional()
    model = TaskModel(keras_model, spec_of(keras_model))
    plan = cohort_step.make_plan([np.arange(9)[None]] * 7, range(7), 7, 4)
    inputs = (model.get_weights(), np.float32(0.1), *layer_models.examples(keras_model, 9), plan)
    tf.config.experimental.enable_tensor_float_32_execution(True)
    step = cohort_step.program(ClientUpdate(model, 4))
    program = step.experimental_get_compiler_ir(*tf.nest.map_structure(tf.constant, inputs))("hlo")
    convolutions = [line for line in program.splitlines() if " convolution(" in line]
    assert len(convolutions) == 8
    assert all(re.search(r"group_count=(7|28|56)\b", line) for line in convolutions)
    assert program.count(" while(") == 1
    products = [line for line in program.splitlines() if " dot(" in line]
    assert products
    assert all("operand_precision={highest,highest}" in line for line in convolutions + products)


def test_asking_for_an_absent_gpu_is_an_error(tmp_path):
    with pytest.raises(fedavg.FedAvgError, match="sees no GPU"):
        train(fedavg.from_arrays(**blobs()), small_mlp, tmp_path, device="gpu")


@pytest.mark.parametrize("kind", [tf.errors.InternalError, tf.errors.FailedPreconditionError])
def test_a_failing_gpu_gives_a_message(devices, tmp_path, monkeypatch, kind):
    def fail(*_):
        raise kind(None, None, "DNN library initialization failed")

    monkeypatch.setattr(cohort_step, "make_plan", fail)
    with pytest.raises(fedavg.FedAvgError, match=r"GPU failed.*--device=cpu.*DNN library"):
        train(fedavg.from_arrays(**blobs()), small_mlp, tmp_path)
