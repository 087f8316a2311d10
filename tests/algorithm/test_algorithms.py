"""Client optimisers, SCAFFOLD, robust aggregators and personalisation, against NumPy."""

import numpy as np
import oracle
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from scipy import optimize, stats
from serving import JAVA, serve_to
from support import blobs, command, csv_rows, flat, saved_weights, small_mlp, train

import tff_fedavg as fedavg
from tff_fedavg.algorithm.scaffold import Scaffold
from tff_fedavg.analysis import plot
from tff_fedavg.data import partitions
from tff_fedavg.training.sampling import sample_cohort
from tflite_client import Trainer

ARRAYS = blobs((9, 14, 22))
DATA = fedavg.from_arrays(**ARRAYS, client_test=np.resize(["c000", "c001", "c002"], 30))
LAST_LAYER = np.arange(57) >= 36


def start():
    """The weights that a run under seed 0 gives `small_mlp`."""
    from tff_fedavg.models.loading import seeded

    with seeded(0):
        return flat(small_mlp().get_weights()).astype(float)


def sgd(w, *schedule, data=DATA):
    for gradient in oracle.gradients(data.train, *schedule):
        w = w - 0.1 * gradient(w)
    return w


@pytest.mark.parametrize(
    ("name", "decay", "clip"), [("momentum", 0, None), ("adam", 0.3, 0.5), ("sgd", 0.2, 0.4)]
)
def test_a_client_optimiser_equals_numpy(name, decay, clip):
    def update(w, client, number):
        m = v = 0
        for t, gradient in enumerate(oracle.gradients(DATA.train, client, number, 2), 1):
            g = gradient(w)
            g *= min(1, (clip or np.inf) / np.linalg.norm(g))
            m, v = 0.9 * m + (0.1 if name == "adam" else 1) * g, 0.999 * v + 0.001 * g**2
            adam = np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-7)
            w = w - 0.02 * ({"sgd": g, "momentum": m, "adam": adam}[name] + decay * w)
        return w

    settings = {"client_optimizer": name, "weight_decay": decay, "gradient_clip": clip}
    settings |= {"local_epochs": 2, "batch_size": 5, "learning_rate": 0.02}
    train(DATA, small_mlp, "run", rounds=2, **settings)
    w = start()
    for number in (1, 2):
        w = np.average([update(w, k, number) for k in range(3)], 0, DATA.train.sizes)
    assert_allclose(saved_weights("run"), w, atol=5e-6)


def scaffold(cohorts):
    """A client that has not yet counted has a zero control, and the others' mean size."""
    return oracle.scaffold(
        start(), DATA.train, cohorts, lambda own, sizes: np.average(own, 0, sizes) * len(own) / 3
    )


def test_scaffold_equals_numpy_across_a_resume_and_on_devices(device_python, tmp_path):
    settings = {"algorithm": "scaffold", "batch_size": 5}
    for rounds in (2, 5):
        train(DATA, small_mlp, "run", rounds=rounds, client_fraction=0.7, **settings)
    config = fedavg.TrainConfig(client_fraction=0.7)
    cohorts = [sample_cohort(config, DATA.train.sizes, n).reporting for n in range(1, 6)]
    assert_allclose(saved_weights("run"), scaffold(cohorts), atol=2e-6)
    serve_to(device_python, tmp_path, small_mlp, DATA, fedavg.TrainConfig(rounds=3, **settings))
    assert_allclose(saved_weights("served"), scaffold([[0, 1, 2]] * 3), atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": "fedavg"},
        {"algorithm": "scaffold"},
        {"algorithm": "scaffold", "local_epochs": 4, "client_fraction": 0.7, "learning_rate": 0.03},
        {"proximal_mu": 0.5},
        {"server_optimizer": "fedavgm", "server_momentum": 0.5},
        {"async_buffer": 3},
        {"secure_aggregation": True},
    ],
    ids=str,
)
def test_with_uneven_clients_every_algorithm_finds_the_pooled_optimum(settings):
    x, owner = np.random.default_rng(0).normal(size=(200, 2)), np.repeat([0, 1, 2], [180, 10, 10])
    y = x[:, 0] + (owner > 0)
    data = fedavg.from_arrays(x, y, owner, config=fedavg.DataConfig(targets="numbers"))
    train(data, "linear", "run", task="regression", batch_size=np.inf, rounds=120, **settings)
    pooled = np.linalg.lstsq(np.c_[x, np.ones(200)], y)[0]
    assert_allclose(saved_weights("run"), pooled, atol=1e-3)


def test_scaffolds_control_stays_a_weighted_mean_as_a_device_gains_examples():
    algorithm, weights = Scaffold(2), [tf.zeros(1)]
    broadcast, kept = algorithm.initial_broadcast(weights), [algorithm.initial_kept(weights)] * 2
    for client, gradient, examples in ((0, 1.0, 10.0), (1, 5.0, 30.0), (0, 2.0, 90.0)):
        _, state = algorithm.step(
            [gradient], algorithm.begin(weights, broadcast, kept[client]), weights
        )
        upload, kept[client] = algorithm.finish_weighted(state, weights, 0.1, examples)
        broadcast = algorithm.next_broadcast(broadcast, upload)
    assert broadcast["c"][0].numpy() == pytest.approx((90 * 2 + 30 * 5) / 120)


@pytest.mark.in_ci("median-3", "krum-5")
@pytest.mark.parametrize(
    ("name", "least"), [("trimmed_mean", 3), ("median", 3), ("geometric_median", 3), ("krum", 5)]
)
def test_a_robust_aggregator_withstands_one_client_or_is_refused(name, least):
    data, settings = fedavg.from_arrays(**blobs([30] * least)), {"aggregator": name, "rounds": 15}
    result = train(data, small_mlp, "run", garbage_share=1 / least, **settings)
    assert np.abs(saved_weights("run") - start()).max() < 1
    assert result.final_accuracy > 0.7
    with pytest.raises(fedavg.FedAvgError, match=f"needs {least} or more updates a round"):
        train(data, small_mlp, "few", client_fraction=0.9, **settings)
    with pytest.raises(fedavg.FedAvgError, match="would go round the --aggregator"):
        fedavg.TrainConfig(aggregator=name, algorithm="scaffold")


def test_a_round_that_dropouts_leave_too_small_for_its_aggregator_does_not_count():
    settings = {"aggregator": "median", "client_dropout": 0.3, "rounds": 12}
    history = train(DATA, small_mlp, "run", **settings).history
    assert {one.dropped for one in history} >= {0, 1}
    assert [one.clients for one in history] == [0 if one.dropped else 3 for one in history]
    config = fedavg.TrainConfig(aggregator="krum", byzantine_fraction=0.45)
    with pytest.raises(fedavg.FedAvgError, match="needs 21 or more"):  # 20 > 2·9 + 2 fails.
        fedavg.train(DATA, small_mlp, config, "krum")


def krum(updates, faulty=2):
    distances = np.sort(((updates[:, None] - updates[None]) ** 2).sum(-1), 1)
    return updates[distances[:, 1 : len(updates) - faulty - 1].sum(1).argmin()]


def geometric_median(updates):
    def total(point):
        distances = np.linalg.norm(point - updates, axis=1)
        return distances.sum(), ((point - updates) / distances[:, None]).sum(0)

    return optimize.minimize(total, updates.mean(0), jac=True, tol=1e-12).x


def heaviest(updates, weights):
    return updates[weights.argmax()]


RULES = {
    "median": lambda updates: np.median(updates, 0),
    "trimmed_mean": lambda updates: stats.trim_mean(updates, 0.2),
    "krum": krum,
    "geometric_median": geometric_median,
    heaviest: lambda updates: updates[-1],
}
MANY = fedavg.from_arrays(**blobs(range(3, 13)))


@pytest.mark.parametrize("name", RULES)
def test_an_aggregator_equals_numpy(name):
    seen = []
    config = fedavg.TrainConfig(aggregator=name, client_fraction=1, batch_size=5, rounds=2)
    result = fedavg.train(MANY, small_mlp, config, "run", on_round=seen.append)
    w = start()
    for number in (1, 2):
        w = w + RULES[name](np.array([sgd(w, k, number, data=MANY) - w for k in range(10)]))
        assert_allclose(flat(seen[number - 1].weights), w, atol=1e-5)
    assert seen == result.history
    assert result.history[0].weights is None
    with pytest.raises(fedavg.FedAvgError, match=r"--aggregator cannot .* --secure_aggregation"):
        fedavg.TrainConfig(aggregator=name, secure_aggregation=True)


@pytest.mark.long
def test_a_function_in_a_file_aggregates_under_serve_and_its_faults_are_named(
    device_python, tmp_path
):
    (tmp_path / "rules.py").write_text(
        "def heaviest(updates, weights):\n    return updates[weights.argmax()]\n"
        "def flat(updates, weights):\n    return updates.mean()\n"
    )
    config = fedavg.TrainConfig(aggregator="rules.py:heaviest", batch_size=5, rounds=2)
    serve_to(device_python, tmp_path, small_mlp, DATA, config)
    assert_allclose(saved_weights("served"), sgd(sgd(start(), 2, 1), 2, 2), atol=1e-5)
    with pytest.raises(fedavg.FedAvgError, match=r"flat must return one update, of shape \(57,\)"):
        fedavg.train(DATA, small_mlp, fedavg.TrainConfig(aggregator="rules.py:flat"), "run")


@pytest.mark.long
def test_a_study_shows_that_the_median_survives_garbage(tmp_path, capsys):
    np.savez("blobs.npz", **blobs([30] * 10))
    flags = ["--dataset=blobs.npz", "--garbage_share=0.2", "--client_fraction=1", "--rounds=4"]
    variants = ["--variant=Mean:", "--variant=Median: --aggregator=median"]
    command("study", *flags, *variants, "--seeds=0,1", "--output_dir=study")
    rows = csv_rows("study/study.csv")
    losses = [float(csv_rows(f"study/{r['run_dir']}/metrics.csv")[-1]["test_loss"]) for r in rows]
    assert min(losses[:2]) > 2 * max(losses[2:])
    curves = [plot.read_curve(tmp_path / "study" / row["run_dir"], "rounds") for row in rows]
    rounds, values = plot.band(curves[2:])
    assert rounds.tolist() == [1, 2, 3, 4]
    assert f"| Median | {values[:, -1].mean():.2%} |" in capsys.readouterr().out
    runs = ",".join(f"study/{row['run_dir']}" for row in rows)
    command("plot", f"--run_dir={runs}", "--labels=a,a,b,b", "--output=bands.svg")
    assert (tmp_path / "bands.svg").read_text().count("PolyCollection_") == 2
    with pytest.raises(fedavg.FedAvgError, match="Variants share the data"):
        command("study", "--variant=Other: --dataset=mnist")


def mean_loss(models):
    """Of each client's test examples under its own weights."""
    losses = []
    for k, w in enumerate(models):
        x, y = DATA.test.examples(k)
        losses.extend(-np.log(oracle.forward(oracle.tensors(w), x)[1][np.arange(len(y)), y]))
    return np.mean(losses)


def test_local_layers_and_fine_tuning_equal_numpy_and_devices(device_python, tmp_path):
    """FedPer (Arivazhagan et al., 2019): the last layer stays with its client."""
    w, own = start(), [start()] * 3
    for number in (1, 2, 3):
        own = [sgd(np.where(LAST_LAYER, own[k], w), k, number) for k in range(3)]
        w = np.where(LAST_LAYER, w, np.average(own, 0, DATA.train.sizes))
    own = [np.where(LAST_LAYER, one, w) for one in own]
    tuned = [sgd(own[k], k, 4, 2) for k in range(3)]
    settings = {"local_layers": "-1", "finetune_epochs": 2, "batch_size": 5}
    for rounds in (1, 3):
        result = train(DATA, small_mlp, "run", rounds=rounds, **settings)
    assert_allclose(saved_weights("run"), w, atol=2e-6)
    assert result.history[-1].test_loss == pytest.approx(mean_loss(tuned), 1e-5)
    bundle = fedavg.export_run("run", "bundle", client="c001").bundle
    assert_allclose(Trainer(bundle).get_weights(), own[1], atol=2e-6)

    config = fedavg.TrainConfig(rounds=3, **settings)
    serve_to(
        device_python, tmp_path, small_mlp, DATA, config, flags=lambda n: [f"--save_model={n}"]
    )
    assert_allclose(saved_weights("served"), w, atol=1e-5)
    assert_allclose(Trainer("c002").get_weights(), tuned[2], atol=1e-5)
    if JAVA:
        with JAVA() as java:
            assert_allclose(
                java.ask("weights", storage="java-c001")["weights"], tuned[1], atol=1e-5
            )
    sent = Trainer(bundle).client_update(w, DATA.train.examples(0), 1, 5, 0.1).weights
    assert sent[LAST_LAYER].tolist() == w.astype(np.float32)[LAST_LAYER].tolist()


def test_fine_tuning_changes_the_evaluation_and_not_the_model():
    result = train(DATA, small_mlp, "run", finetune_epochs=1, batch_size=5, metric="loss")
    w = np.average([sgd(start(), k, 1) for k in range(3)], 0, DATA.train.sizes)
    assert_allclose(saved_weights("run"), w, atol=1e-6)
    assert result.metrics["shared_loss"] == pytest.approx(mean_loss([w] * 3), 1e-5)
    assert result.best == pytest.approx(mean_loss([sgd(w, k, 2) for k in range(3)]), 1e-5)


def test_fedbn_keeps_each_clients_statistics():
    """Li et al. (2021). On the inputs, the moving mean follows from the data alone."""

    def build(input_shape, num_classes):
        layers = tf.keras.layers
        norm = layers.BatchNormalization(momentum=0.5)
        return tf.keras.Sequential([layers.Input(input_shape), norm, layers.Dense(num_classes)])

    result = train(
        DATA, build, "run", rounds=2, algorithm="fedsgd", local_layers="BatchNormalization"
    )
    assert flat(result.model.get_weights()[:4]).tolist() == np.repeat([1, 0, 0, 1], 5).tolist()
    own = Trainer(fedavg.export_run("run", "bundle", client="c002").bundle).get_weights()
    assert_allclose(own[10:15], 0.75 * DATA.train.examples(2)[0].mean(0), atol=1e-6)


def test_pooled_test_data_is_dealt_in_each_clients_classes():
    data = fedavg.load_data(fedavg.DataConfig(partition="shards"))
    dealt = partitions.dealt_like(data.test, data.train, 0)
    assert sorted(dealt.rows) == list(range(data.test.num_examples))
    for client in range(len(dealt)):
        assert set(dealt.labels(client)) == set(data.train.labels(client))
