"""The round against an independent NumPy FedAvg, and against identities."""

import itertools
import math

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from support import blobs, flat, small_mlp, train

import tff_fedavg as fedavg
from tff_fedavg.data.population import ArrayPopulation
from tff_fedavg.run_folder import checkpoints
from tff_fedavg.training.sampling import sample_cohort

ARRAYS = blobs()
DATA = fedavg.from_arrays(**ARRAYS)


@pytest.mark.parametrize("mu", [0.0, 0.7])
def test_rounds_equal_numpy_on_unequal_clients_with_short_batches(tmp_path, mu):
    model = small_mlp()
    expected = model.get_weights()
    for number in (1, 2, 3):
        rate = 0.2 * 0.5 ** (number - 1)
        expected = oracle.fedavg_round(expected, ARRAYS, number, 2, 5, rate, seed=7, mu=mu)
    settings = {"local_epochs": 2, "batch_size": 5, "learning_rate": 0.2, "seed": 7}
    result = train(
        DATA, model, tmp_path, rounds=3, learning_rate_decay=0.5, proximal_mu=mu, **settings
    )
    assert_allclose(flat(model.get_weights()), flat(expected), atol=1e-6)
    probabilities = oracle.forward(expected, ARRAYS["x_test"])[1]
    last = result.history[-1]
    assert last.test_accuracy == np.mean(probabilities.argmax(1) == ARRAYS["y_test"])
    assert last.test_loss == pytest.approx(
        -np.log(probabilities[range(30), ARRAYS["y_test"]]).mean(), 1e-5
    )
    assert (last.clients, last.examples, last.bytes_up) == (5, 47, 5 * 4 * 57)


def test_weights_are_shares_of_the_clients_that_took_part(tmp_path):
    model = small_mlp()
    chosen = sample_cohort(fedavg.TrainConfig(client_fraction=0.4), DATA.train.sizes, 1).reporting
    names = [DATA.train.client_ids[client] for client in chosen]
    expected = oracle.fedavg_round(model.get_weights(), ARRAYS, 1, 1, 10, 0.1, only=names)
    train(DATA, model, tmp_path, client_fraction=0.4)
    assert len(names) == 2
    assert_allclose(flat(model.get_weights()), flat(expected), atol=1e-6)


@pytest.mark.parametrize("sizes", [(1, 4, 22), (3, 2500)], ids=["small", "in chunks"])
def test_fedsgd_on_all_clients_is_gradient_descent(tmp_path, sizes):
    arrays, model = blobs(sizes), small_mlp()
    expected = model.get_weights()
    for _ in range(3):
        slopes = oracle.gradient(expected, arrays["x"], arrays["y"])
        expected = [w - 0.3 * g for w, g in zip(expected, slopes, strict=True)]
    data = fedavg.from_arrays(**arrays)
    train(data, model, tmp_path, algorithm="fedsgd", learning_rate=0.3, rounds=3)
    assert_allclose(flat(model.get_weights()), flat(expected), atol=1e-6)


def test_the_sgd_baseline_takes_one_pooled_batch_a_round(tmp_path):
    model = small_mlp()
    x, y = ARRAYS["x"], ARRAYS["y"]
    expected = oracle.client_update(model.get_weights(), x, y, "all", 0, 2, 20, 0.1)
    result = train(DATA, model, tmp_path, algorithm="sgd", batch_size=20, rounds=6)
    assert [metrics.examples for metrics in result.history] == [20, 20, 7] * 2
    assert_allclose(flat(model.get_weights()), flat(expected), atol=1e-6)


@pytest.mark.parametrize("name", ["sgd", "fedavgm", "fedadagrad", "fedadam", "fedyogi"])
def test_server_optimisers_follow_their_formulas(tmp_path, name):
    model = small_mlp()
    weights = model.get_weights()
    ends = np.cumsum([w.size for w in weights])[:-1]
    rate, beta1, beta2, tau = 0.05, 0.0 if name == "sgd" else 0.8, 0.6, 0.02
    m, v = 0.0, tau**2
    for number in (1, 2, 3):
        delta = flat(oracle.fedavg_round(weights, ARRAYS, number, 1, 10, 0.1)) - flat(weights)
        if name in ("sgd", "fedavgm"):
            m = beta1 * m + delta
            step = rate * m
        else:
            m = beta1 * m + (1 - beta1) * delta
            v = {
                "fedadagrad": v + delta**2,
                "fedadam": beta2 * v + (1 - beta2) * delta**2,
                "fedyogi": v - (1 - beta2) * delta**2 * np.sign(v - delta**2),
            }[name]
            step = rate * m / (np.sqrt(v) + tau)
        steps = np.split(step, ends)
        weights = [w + s.reshape(w.shape) for w, s in zip(weights, steps, strict=True)]
    settings = {"server_momentum": beta1, "server_beta2": beta2, "server_tau": tau}
    train(
        DATA,
        model,
        tmp_path,
        rounds=3,
        server_optimizer=name,
        server_learning_rate=rate,
        **settings,
    )
    assert_allclose(flat(model.get_weights()), flat(weights), atol=1e-6)


def test_a_non_finite_update_is_left_out_and_counted(tmp_path, caplog):
    arrays, model = blobs(), small_mlp()
    sound = sorted(set(arrays["client"]))[:-1]
    expected = oracle.fedavg_round(model.get_weights(), arrays, 1, 1, 5, 0.1, only=sound)
    arrays["x"][-22:] *= 1e30
    (metrics,) = train(fedavg.from_arrays(**arrays), model, tmp_path, batch_size=5).history
    assert (metrics.clients, metrics.rejected, metrics.examples) == (4, 1, 25)
    assert math.isfinite(metrics.train_loss)
    assert "left out 1" in caplog.text
    assert_allclose(flat(model.get_weights()), flat(expected), atol=1e-6)


def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    with pytest.raises(fedavg.DivergedError, match="--learning_rate"):
        train(DATA, "2nn", tmp_path, learning_rate=1e6, rounds=50)
    checkpoint = checkpoints.load_latest(tmp_path / "checkpoints")
    assert np.isfinite(checkpoint.state.weights).all()


@pytest.mark.parametrize("cause", ["empty clients", "all drop out"])
def test_a_round_without_examples_changes_nothing(tmp_path, caplog, cause):
    population = ArrayPopulation(ARRAYS["x"], ARRAYS["y"], ["a", "b", "c"], [0, 47, 0])
    data = fedavg.FederatedData(population, DATA.test, DATA.spec)
    if cause == "all drop out":
        data = DATA
    settings = {"client_fraction": 0, "client_dropout": 0.5 * (data is DATA), "rounds": 12}
    history = train(data, small_mlp, tmp_path, server_optimizer="fedavgm", **settings).history
    pairs = list(itertools.pairwise(history))
    assert any(before.examples and not after.examples for before, after in pairs)
    for before, after in pairs:
        assert (after.test_loss == before.test_loss) == (after.examples == 0)
    assert "no examples, so the model is unchanged" in caplog.text
