"""Compression and fixed point: the shared vectors, the statistics, and simulator against device."""

import hashlib

import numpy as np
import oracle
import pytest
import scipy.linalg
import tensorflow as tf
from numpy.testing import assert_allclose
from support import ROOT, blobs, flat, small_mlp, stored, train

import tff_fedavg as fedavg
from tff_fedavg.aggregation import encodings, uploads
from tff_fedavg.core.server_state import ServerState
from tflite_client import randomness
from tflite_client.wire.compression import Compression
from tflite_client.wire.quantization import Grid

VECTORS = stored(ROOT / "tflite_client/android/src/test/resources/vectors.json")
COMPRESSORS = [Compression(1), Compression(3), Compression(None, 5), Compression(2, 4, True)]


def delta(size):
    return ((np.arange(size) ** 2 % 101 - 50) / 64).astype(np.float32)


def test_the_vectors_that_java_shares():
    for case in VECTORS["batch_order"]:
        place = case["seed"], case["round"], case["client_id"]
        arguments = *place, case["epoch"], len(case["order"])
        assert (
            randomness.batch_order(*arguments).tolist() == oracle.order(*arguments) == case["order"]
        )
        assert randomness.noise_key(*place) == case["noise_key"]
    for case in VECTORS["compression"]:
        body = Compression(**case["settings"]).encode(delta(case["size"]), case["key"])
        assert hashlib.sha256(body).hexdigest() == case["sha256"]
    for case in VECTORS["grid"]:
        grid = Grid(**case["settings"])
        values = grid.encode(delta(case["size"]), case["examples"], 0.75, case["key"])
        assert hashlib.sha256(grid.pack(values)).hexdigest() == case["sha256"]


@pytest.mark.parametrize("compression", COMPRESSORS, ids=str)
def test_each_compressor_is_unbiased(compression):
    values = np.random.default_rng(0).standard_t(3, 1100).astype(np.float32)
    draws = np.array(
        [compression.decode(compression.encode(values, k), 1100, k) for k in range(2000)]
    )
    errors = draws.astype(np.float64) - values
    assert errors.std() > 0.1
    # Without bias, the mean's squared error is the draws' variance over their number.
    assert np.mean(errors.mean(0) ** 2) == pytest.approx(errors.var(0).mean() / 2000, rel=0.35)


def test_rotation_is_a_signed_hadamard_transform_and_loses_nothing():
    rotation, values = Compression(rotation=True), delta(1024)
    body = rotation.encode(values, 9)
    signs = np.sign(randomness.upload_noise(9, 0, 1024) - 0.5)
    assert_allclose(np.frombuffer(body, "<f4"), scipy.linalg.hadamard(1024) @ (signs * values) / 32)
    assert_allclose(rotation.decode(body, 1024, 9), values, atol=1e-6)


@pytest.mark.parametrize("compression", [*COMPRESSORS, Compression(8, 7, True)], ids=str)
@pytest.mark.parametrize("size", [1, 2501])
def test_the_simulator_loses_what_a_device_loses(compression, size):
    body = compression.encode(delta(size), 77)
    assert len(body) == compression.num_bytes(size)
    simulated = uploads.compressed(compression)(tf.constant(delta(size)), 1, tf.constant(77))
    assert_allclose(simulated, compression.decode(body, size, 77), atol=1e-5)


def test_a_compressed_round_averages_what_was_really_encoded(tmp_path):
    arrays, model, compression = blobs(), small_mlp(), Compression(4, 2, True)
    start, bodies, changes = model.get_weights(), [], []
    for name in sorted(set(arrays["client"])):
        change = flat(oracle.fedavg_round(start, arrays, 1, 1, 10, 0.1, only=[name])) - flat(start)
        key = randomness.noise_key(0, 1, name)
        bodies.append(compression.encode(change, key))
        changes.append(compression.decode(bodies[-1], 57, key))
    data = fedavg.from_arrays(**arrays)
    result = train(data, model, tmp_path, quantization_bits=4, subsampling=2)
    expected = flat(start) + np.average(changes, 0, data.train.sizes)
    assert_allclose(flat(model.get_weights()), expected, atol=1e-6)
    assert result.history[0].bytes_up == sum(map(len, bodies))


def grid_for(cohort, size, span=0.0, **settings):
    config = fedavg.TrainConfig(secure_aggregation=True, **settings)
    return config, encodings.grid(config, cohort, size, ServerState([np.float32([span])]))


def test_a_large_cohort_keeps_its_loss_and_its_small_changes():
    _, grid = grid_for(1000, 1)
    total = grid.decode(grid.encode(np.zeros(1), 10_000, 2.3, 0) * np.uint32(1000), 1)
    assert (total.examples, total.clients, total.loss) == (10**7, 1000, pytest.approx(2.3))
    _, grid = grid_for(10_000, 4, secure_range=1024)
    changes = np.array([1e-4, -4e-4, 0, 200])
    total = grid.decode(sum(grid.encode(changes, 10, 0, key) for key in range(10_000)), 4)
    assert_allclose(total.mean, [*changes[:3], 1024 / 10], atol=1e-5)
    assert total.cut == 10_000


@pytest.mark.parametrize("cohort", [2, 100, 10_000])
def test_by_default_a_hidden_sum_is_the_plain_one_whatever_the_sizes(cohort):
    _, grid = grid_for(cohort, 50)
    random = np.random.default_rng(0)
    for size in (1, 600, 2**24):
        changes = random.normal(size=(2, 50)) * np.logspace(-5, 1, 50)
        first, second = (grid.encode(changes[k], n, 0, k) for k, n in enumerate((size, 3)))
        total = grid.decode(first * np.uint32(cohort - 1) + second, 50)
        expected = np.average(changes, 0, [size * (cohort - 1), 3])
        assert_allclose(total.mean, expected, 1e-6, 1 / grid.scale / size)
        assert (total.cut, 1 / grid.scale < 1e-9 * cohort**2 + 1e-6) == (0, True)


def test_rounding_never_takes_a_private_update_beyond_its_clip():
    _, grid = grid_for(60_000, 100_000, dp_noise_multiplier=1, dp_clip=0.3)
    values = np.random.default_rng(0).normal(size=100_000)
    assert 0.29 < np.linalg.norm(grid.decode(grid.encode(values, 9, 1, 0), 100_000).mean) <= 0.3


@pytest.mark.parametrize("bits", [None, 1, 3, 8])
def test_masked_sums_on_a_grid_are_unbiased_and_as_in_the_simulator(bits):
    config, grid = grid_for(300, 1500, span=12.0, quantization_bits=bits)
    random, total = np.random.default_rng(0), np.uint32(0)
    for key in range(300):
        values = grid.encode(delta(1500), 3, 0.5, key)
        mask = random.integers(0, 2**32, len(values), np.uint32)
        body = grid.pack(values + mask)
        assert len(body) == grid.num_bytes(1500)
        total = total + grid.unpack(body, 1500) - mask
    step = 1 / grid.scale / 3
    assert (grid.decode(total, 1500).mean - delta(1500)).std() < 0.6 * step / 300**0.5
    span = [tf.constant(12.0)] * bool(bits)
    sent = encodings.simulated_upload(config, 300, 1500)(tf.constant(delta(1500)), 3, key, *span)
    assert_allclose(sent.delta, grid.decode(values, 1500).mean, atol=2e-5)


def test_what_fixed_point_cuts_is_reported(tmp_path, caplog):
    data = fedavg.from_arrays(**blobs())
    (fine,) = train(data, small_mlp, tmp_path / "a", secure_aggregation=True).history
    assert (fine.cut_share, "cuts" in caplog.text) == (0, False)
    (cut,) = train(
        data, small_mlp, tmp_path / "b", secure_aggregation=True, secure_range=1e-6
    ).history
    assert cut.cut_share > 0.7
    assert "Raise --secure_range" in caplog.text
