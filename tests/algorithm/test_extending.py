"""The examples of docs/extend.md, as files outside the package, against NumPy and Keras."""

import math
import re
import runpy
import shutil

import numpy as np
import oracle
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from serving import Device, assert_all_finish
from support import (
    ROOT,
    assert_same_weights,
    blobs,
    command,
    csv_rows,
    flat,
    saved_weights,
    small_mlp,
    stored,
    train,
    twins,
    wait_for,
)

import tff_fedavg as fedavg
from tff_fedavg.runtimes import gpu
from tflite_client import Trainer

PAGE = (ROOT / "docs/extend.md").read_text()
FILES = dict(re.findall(r"```python\n# (\w+\.py)\n(.*?)```", PAGE, re.DOTALL))
FLAGS = re.search(r"scripts/run train (.*?)\nscripts", PAGE, re.DOTALL)[1].replace("\\", "").split()
MODEL = f"--model={ROOT}/tests/released/0.1.0/models.py:small"
TASK, RMSPROP = "regression.py:Regression", "rmsprop.py:RMSprop"
SCAFFOLD = "scaffold.py:Scaffold"
ARRAYS = blobs((9, 14, 22))
NUMBERS = {
    **ARRAYS,
    "y": ARRAYS["x"][:, :2] * [2, -1] + 0.5,
    "y_test": ARRAYS["x_test"][:, :2] * [2, -1] + 0.5,
}
DATA = fedavg.from_arrays(**ARRAYS)
RENTS = fedavg.from_arrays(**NUMBERS, config=fedavg.DataConfig(targets="numbers"))


@pytest.fixture(autouse=True)
def _examples(tmp_path):
    for name, code in FILES.items():
        (tmp_path / name).write_text(code)
    np.savez("rents.npz", **NUMBERS)
    np.savez("blobs.npz", **ARRAYS)


def test_each_example_is_under_30_lines():
    assert [len(code.splitlines()) < 30 for code in FILES.values()] == [True] * 4


def test_the_task_and_the_optimiser_take_kerass_steps(tmp_path):
    x, y = NUMBERS["x"], NUMBERS["y"]
    test = {name: NUMBERS[name] for name in ("x_test", "y_test")}
    config = fedavg.DataConfig(targets="numbers", num_clients=1)
    data = fedavg.from_arrays(x, y, **test, config=config)
    model, expected = twins(lambda: small_mlp((5,), 2))
    settings = {"local_epochs": 3, "batch_size": math.inf, "learning_rate": 0.01}
    result = train(data, model, tmp_path, task=TASK, client_optimizer=RMSPROP, **settings)
    expected.compile(tf.keras.optimizers.RMSprop(0.01), "mse")
    for _ in range(3):
        expected.train_on_batch(x, y)
    assert_allclose(flat(model.get_weights()), flat(expected.get_weights()), atol=1e-6)
    errors = expected(test["x_test"]).numpy() - test["y_test"]
    metrics = {"mae": abs(errors).mean(), "rmse": np.sqrt((errors**2).mean())}
    assert result.metrics == pytest.approx(metrics, 1e-5)
    assert stored("summary.json")["metrics"] == result.metrics
    assert float(csv_rows("metrics.csv")[0]["test_mae"]) == result.metrics["mae"]


def test_the_aggregator_equals_numpy(tmp_path):
    model = small_mlp()
    start = model.get_weights()
    ends = [
        oracle.fedavg_round(start, ARRAYS, 1, 1, 10, 0.1, only=[c]) for c in DATA.train.client_ids
    ]
    changes = np.array([flat(end) - flat(start) for end in ends])
    step = 0.2 * (changes / np.linalg.norm(changes, axis=1, keepdims=True)).mean(0)
    config = fedavg.TrainConfig(
        client_fraction=1, rounds=1, aggregator="direction.py:MeanDirection"
    )
    fedavg.train(DATA, model, config, tmp_path)
    assert_allclose(flat(model.get_weights()), flat(start) + step, atol=1e-6)


def test_all_three_run_in_train_and_in_serve_to_the_same_weights(device_python, capsys, processes):
    flags = [*FLAGS, MODEL, "--rounds=3", "--proximal_mu=0.1", "--eval_every=2"]
    command("train", *flags, "--client_fraction=1", "--output_dir=simulated")
    assert "Test rmse after 3 rounds: " in capsys.readouterr().out
    server = processes.serve(*flags, "--clients_per_round=3")
    assert Device(server, "of the release").check_in()["missing"] == ["bundle_2"]
    assert_all_finish(server, *processes.python_clients(device_python, server.url, RENTS.train))
    assert_same_weights("run", "simulated", 1e-5)
    served, simulated = (csv_rows(f"{name}/metrics.csv") for name in ("run", "simulated"))
    assert [bool(row["test_rmse"]) for row in served] == [False, True, True]
    assert float(served[2]["test_rmse"]) == pytest.approx(float(simulated[2]["test_rmse"]), 1e-4)
    assert float(served[2]["test_rmse"]) < float(served[1]["test_rmse"])


@pytest.mark.long
def test_a_table_of_numbers_resumes_exports_and_guards_its_code(tmp_path):
    rows = zip(ARRAYS["client"], ARRAYS["x"], strict=True)
    lines = [f"{name};{x[0]:.4f};{3 * x[0] - 1:.4f}".replace(".", ",") for name, x in rows]
    (tmp_path / "rents.csv").write_text("\n".join(["site;area;rent", *lines]))
    flags = ["--dataset=rents.csv", "--client_column=site", "--label_column=rent", MODEL]
    flags += [f"--task={TASK}", f"--client_optimizer={RMSPROP}", "--learning_rate=0.02"]
    for rounds, folder in ((40, "unbroken"), (20, "run"), (40, "run")):
        command(
            "train", *flags, "--client_fraction=1", f"--rounds={rounds}", f"--output_dir={folder}"
        )
        (tmp_path / "regression.py").write_text(f"{FILES['regression.py']}# {rounds}\n")
    assert saved_weights("run").tobytes() == saved_weights("unbroken").tobytes()
    assert all(row["test_mae"] for row in csv_rows("run/metrics.csv"))
    trainer = Trainer(fedavg.export_run("run", "bundle").bundle)
    assert_allclose(
        trainer.infer(trainer.bundle.spec.standardise([[0], [1]])), [[-1], [2]], atol=0.5
    )
    (tmp_path / "regression.py").write_text(FILES["regression.py"].replace("tf.square", "tf.abs"))
    with pytest.raises(fedavg.FedAvgError, match="the code of --task differs"):
        command("train", *flags, "--client_fraction=1", "--output_dir=run")
    with pytest.raises(fedavg.FedAvgError, match="code of --task is not what"):
        fedavg.export_run("run", "bundle")


def test_objects_serve_as_parts_and_chunks_do_not_change_a_step():
    class Weighted(runpy.run_path("regression.py")["Regression"]):
        def weights(self, y):
            return 0.01 * tf.abs(y[:, 0])

    optimizer = runpy.run_path("rmsprop.py")["RMSprop"]()
    settings = {"batch_size": math.inf, "local_epochs": 2, "learning_rate": 0.01}
    config = fedavg.TrainConfig(task=Weighted(), client_optimizer=optimizer, rounds=1, **settings)
    x, y = RENTS.train.examples(2)
    data = fedavg.from_arrays(x, y, [0] * 22, config=fedavg.DataConfig(targets="numbers"))
    model = small_mlp((5,), 2)
    start = flat(model.get_weights())
    fedavg.train(data, model, config, "run")
    with pytest.raises(fedavg.FedAvgError, match="was a Python object"):
        fedavg.export_run("run", "bundle")
    trainer = Trainer(fedavg.export_run("run", "bundle", 4, config=config).bundle)
    for _ in range(2):  # The optimiser's state must start afresh.
        result = trainer.client_update(start, (x, y), 2, math.inf, 0.01, client_id="0")
        assert_allclose(result.weights, flat(model.get_weights()), atol=1e-6)
    assert trainer.metric_sums((x, y))["count"] == pytest.approx(0.01 * abs(y[:, 0]).sum(), 1e-5)


def test_a_task_on_classes_with_its_own_head_exports():
    class Ordinal(fedavg.Task):
        targets = "classes"

        def head(self, model):
            return lambda outputs: 2 * tf.sigmoid(outputs)

        def loss(self, outputs, y):
            return tf.square(outputs[:, 0] - tf.cast(y, tf.float32))

    model, config = small_mlp((5,), 1), fedavg.TrainConfig(task=Ordinal(), rounds=2)
    loss = fedavg.train(DATA, model, config, "run").history[-1].test_loss
    x, y = ARRAYS["x_test"], ARRAYS["y_test"]
    assert loss == pytest.approx(np.mean((2 * tf.sigmoid(model(x))[:, 0] - y) ** 2), 1e-5)
    trainer = Trainer(fedavg.export_run("run", "bundle", config=config).bundle)
    assert trainer.evaluate((x, y)) == pytest.approx((loss, math.nan), 1e-5, nan_ok=True)


def test_the_fast_paths_equal_the_plain_ones():
    class ByAutodiff(fedavg.Classification):
        def loss(self, outputs, y):
            return super().loss(outputs, y)

    class Descent(fedavg.Optimizer):
        def update(self, gradients, state, weights, rate):
            return [-rate * gradient for gradient in gradients], state

    plain = {"task": ByAutodiff, "client_optimizer": Descent, "server_optimizer": Descent}
    for name, parts in (("fast", {}), ("plain", plain)):
        train(DATA, small_mlp, name, rounds=3, proximal_mu=0.3, **parts)
    assert_same_weights("plain", "fast", 1e-6)
    config = fedavg.TrainConfig(**plain)
    assert fedavg.export_run("plain", "bundle", config=config).bundle.version == 1


def test_the_gpu_path_takes_a_task_and_an_optimiser(monkeypatch):
    monkeypatch.setattr(gpu, "find_gpus", lambda: [gpu.Device("/device:CPU:0", 2**30)])
    for device in ("cpu", "gpu"):
        parts = {"task": TASK, "client_optimizer": RMSPROP, "learning_rate": 0.01}
        train(RENTS, small_mlp, device, rounds=2, device=device, **parts)
    assert_same_weights("gpu", "cpu", 1e-5)


def scaffold_in_numpy(weights, cohorts):
    """The example takes the population to hold 1,000 examples."""
    start = flat(weights).astype(float)
    return oracle.scaffold(start, DATA.train, cohorts, lambda own, sizes: sizes @ own / 1000)


@pytest.mark.long
def test_scaffold_equals_numpy_across_a_lost_checkpoint(tmp_path):
    from tff_fedavg.training.sampling import sample_cohort

    settings = {"algorithm": SCAFFOLD, "client_fraction": 0.7, "batch_size": 5}
    start = train(DATA, small_mlp, "run", rounds=0, **settings).model.get_weights()
    for rounds in (2, 4):
        train(DATA, small_mlp, "run", rounds=rounds, **settings)
    (tmp_path / "run/checkpoints/round-0000000004.npz").write_text("damaged")
    result = train(DATA, small_mlp, "run", rounds=6, **settings)
    config = fedavg.TrainConfig(client_fraction=0.7)
    cohorts = [sample_cohort(config, DATA.train.sizes, n).reporting for n in range(1, 7)]
    assert_allclose(saved_weights("run"), scaffold_in_numpy(start, cohorts), atol=2e-6)
    assert result.history[-1].bytes_up == result.history[-1].bytes_down == 2 * 2 * 4 * 57
    train(DATA, small_mlp, "ray", rounds=6, runtime="ray", workers=1, **settings)
    assert_same_weights("ray", "run", 1e-6)
    (tmp_path / "run/clients.sqlite").unlink()
    with pytest.raises(fedavg.FedAvgError, match=r"clients\.sqlite is missing"):
        train(DATA, small_mlp, "run", rounds=7, **settings)


@pytest.mark.long
def test_scaffold_runs_on_devices_across_a_killed_server(device_python, processes):
    flags = ["--dataset=blobs.npz", MODEL, f"--algorithm={SCAFFOLD}", "--batch_size=5"]
    flags += ["--clients_per_round=3", "--rounds=8"]
    server = processes.serve(*flags)
    devices = processes.python_clients(device_python, server.url, DATA.train)
    wait_for(lambda: len(csv_rows("run/metrics.csv")) > 1)
    server.crash()
    shutil.copy("run/metrics.csv", "at_the_kill.csv")
    assert_all_finish(processes.serve(*flags, port=server.port), *devices)
    assert len(csv_rows("at_the_kill.csv")) < 8
    start = train(DATA, small_mlp, "start", rounds=0).model.get_weights()
    assert_allclose(saved_weights("run"), scaffold_in_numpy(start, [[0, 1, 2]] * 8), atol=1e-5)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (
            "regression.py",
            "outputs - y), -1)\n\n    def sums",
            "outputs - y))\n\n    def sums",
            "one value for each label",
        ),
        (
            "regression.py",
            "tf.square(outputs",
            "tf.sqare(outputs",
            r"regression\.py, line 10.*sqare",
        ),
        ("regression.py", "tf.square(outputs - y)", "tf.stop_gradient(outputs)", "no gradient"),
        ("regression.py", 'sums["absolute"]', 'sums["abs"]', "Regression.metrics fails.*'abs'"),
        (
            "regression.py",
            '"numbers"',
            '"classes"',
            "takes classes, but the data was read as numbers",
        ),
        ("regression.py", "(fedavg.Task)", "", "--task needs a Task, not a Regression"),
        ("rmsprop.py", "tf.zeros_like(weight)", "0", "state of RMSprop must be float32"),
        ("rmsprop.py", 'steps, {"squares": squares}', "steps, {}", "RMSprop.* does not fit"),
        ("direction.py", "tff.federated_mean", "tff.federated_median", r"direction\.py, line 18"),
        ("direction.py", "class Mean", "klass Mean", r"Cannot read direction\.py"),
    ],
)
def test_a_faulty_part_gets_a_message(file, old, new, message, tmp_path):
    assert old in FILES[file]
    (tmp_path / file).write_text(FILES[file].replace(old, new))
    with pytest.raises(fedavg.FedAvgError, match=message):
        command("train", *FLAGS, MODEL, "--targets=numbers", "--rounds=1")


@pytest.mark.parametrize("settings", [{"dp_noise_multiplier": 1.0}, {"secure_aggregation": True}])
def test_what_cannot_carry_an_algorithms_state_refuses_it(settings):
    with pytest.raises(fedavg.FedAvgError, match="sends or keeps more than the weights"):
        train(DATA, small_mlp, "run", algorithm=SCAFFOLD, **settings)
