"""What a table gets with no tuning, in a simulation and on devices."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from serving import serve_beside, serve_tables, sites
from sklearn import ensemble, linear_model
from support import blobs, command, csv_rows, patients, saved_weights, stored

import tff_fedavg as fedavg
from tff_fedavg.config.settings import unchosen
from tff_fedavg.coordinator import reports, start
from tff_fedavg.training import defaults
from tflite_client.tables import moments

FLAGS = ["--dataset=a.csv", "--label_column=y", "--client_column=site"]
SCHEMA = {
    "label_column": "y",
    "classes": ["0", "1"],
    "columns": [{"name": name, "range": [-2, 2]} for name in "ab"],
}


def table(count=900, sites=3):
    """Thresholds and an interaction, which no linear model finds."""
    random = np.random.default_rng(0)
    a, b, noise = random.normal(size=(3, count)).round(3)
    y = 3.0 * (np.abs(a) > 0.8) + a * b + 0.3 * noise
    return pd.DataFrame({"site": np.arange(count) % sites, "a": a, "b": b, "y": y.round(3)})


def config_of(folder="run"):
    return stored(f"{folder}/config.json")


def test_it_is_as_good_as_boosted_trees_where_a_linear_model_fails(caplog):
    caplog.set_level("INFO")
    rows = table()
    rows.to_csv("a.csv", index=False)
    command("train", *FLAGS, "--output_dir=run")
    is_test = rows.index.isin(pd.read_csv("run/held_out.csv")["position"])
    x, y = rows[["a", "b"]], rows["y"]
    linear, trees = (
        model.fit(x[~is_test], y[~is_test]).score(x[is_test], y[is_test])
        for model in (linear_model.Ridge(), ensemble.HistGradientBoostingRegressor())
    )
    assert linear + 0.5 < trees - 0.03 < stored("run/summary.json")["metrics"]["r2"]
    assert "gets --model=tabular --algorithm=fedsgd" in caplog.text
    fedavg.export_run("run", "bundle", inference=True)


def test_the_linear_path_converges_to_scikit_learns_logistic_regression():
    """With two outputs, a penalty of 1/n on each is scikit-learn's C=2."""
    data = fedavg.from_dataframe(table(200).assign(y=lambda t: t.a + t.y / 4 > 0.4), "y", "site")
    settings = {"algorithm": "fedsgd", "learning_rate": 1, "server_optimizer": "proximal_adam"}
    result = fedavg.train(data, "tabular_linear", fedavg.TrainConfig(rounds=300, **settings), "run")
    expected = linear_model.LogisticRegression(C=2, tol=1e-8).fit(*data.train.pooled().examples(0))
    kernel, bias = (np.diff(one) for one in result.model.get_weights())
    assert_allclose([*kernel[:, 0], *bias], [*expected.coef_[0], *expected.intercept_], atol=0.01)


@pytest.mark.parametrize(
    "flag", ["--model=2nn", "--algorithm=fedavg", "--client_optimizer=sgd", "--learning_rate=0.1"]
)
def test_once_a_part_is_named_the_papers_defaults_hold(flag):
    table(90).to_csv("a.csv", index=False)
    command("train", *FLAGS, flag, "--rounds=0", "--output_dir=run")
    found = config_of()["train"]
    assert (config_of()["model"]["source"], config_of()["defaults"]) == (
        "2nn",
        {"client_fraction": 1},
    )
    assert (found["batch_size"], found["learning_rate"], found["server_optimizer"]) == (
        10,
        0.1,
        "sgd",
    )


def test_few_clients_all_train_unless_a_fraction_is_given():
    def cohort(clients, **settings):
        data, config = (
            fedavg.from_arrays(**blobs([3] * clients)),
            fedavg.TrainConfig(rounds=1, **settings),
        )
        return fedavg.train(data, "linear", config).history[0].clients

    assert [cohort(4), cohort(19), cohort(20), cohort(4, client_fraction=0.1)] == [4, 19, 2, 1]


def test_adam_gets_its_own_rate_unless_one_is_given():
    data = fedavg.from_arrays(**blobs())

    def weights(folder, **given):
        config = fedavg.TrainConfig(rounds=1, client_optimizer="adam", **given)
        fedavg.train(data, "linear", config, folder)
        return saved_weights(folder).tolist()

    assert weights("a") == weights("b", learning_rate=0.001) != weights("c", learning_rate=0.1)
    config = fedavg.TrainConfig(rounds=0, client_optimizer="adam")
    fedavg.serve("linear", data.spec, config, fedavg.ServeConfig(port=0, stay_seconds=0), "run")
    assert config_of()["train"]["learning_rate"] == 0.001
    record, given = config_of("c") | {"round": 1}, {"client_optimizer": "adam"}
    assert start.inherited_settings(record, given, None)["learning_rate"] == 0.1
    record["train"]["client_optimizer"] = "sgd"
    assert "learning_rate" not in start.inherited_settings(record, given, None)


@pytest.mark.parametrize(
    ("users", "given", "delta"),
    [(99_999, {}, 1e-5), (100_000, {}, 1e-6), (100_000, {"dp_delta": 1e-5}, 1e-5)],
)
def test_the_default_delta_is_below_one_over_the_users(users, given, delta):
    names = np.arange(users)
    data = fedavg.from_arrays(np.ones((users, 1), np.float32), names % 2, names)
    config = fedavg.TrainConfig(dp_noise_multiplier=1.0, **given)
    assert defaults.for_simulation("linear", config, data, None)[1].dp_delta == delta


def test_a_run_resumes_with_the_settings_that_it_began_with():
    table(300).to_csv("a.csv", index=False)
    for rounds, folder in ((3, "run"), (8, "run"), (8, "unbroken")):
        command("train", *FLAGS, f"--rounds={rounds}", f"--output_dir={folder}")
    assert (saved_weights("run") == saved_weights("unbroken")).all()
    old = "--model=2nn", "--client_fraction=0.1", "--split_by=rows", "--output_dir=old"
    command("train", *FLAGS, *old, "--rounds=1")
    record = config_of("old")  # As release 0.2.0 wrote it.
    del record["defaults"], record["data"]["split_by"], record["preprocessing"]["split_by"]
    Path("old/config.json").write_text(json.dumps(record))
    command("train", *FLAGS, "--rounds=2", "--output_dir=old")
    assert [row["clients"] for row in csv_rows("old/metrics.csv")] == ["1", "1"]


@pytest.mark.in_ci("True")
@pytest.mark.parametrize("standardise", [True, False])
def test_it_does_not_diverge_on_wild_columns_or_targets(standardise):
    rows = table(600).assign(y=lambda t: 1e6 * (t.a + 5), b=lambda t: np.exp(6 * t.b))
    config = fedavg.DataConfig(standardise=standardise, numeric_columns="b")
    result = fedavg.train(fedavg.from_dataframe(rows, "y", "site", config=config), output_dir="run")
    assert result.metrics["r2"] > 0.95


@pytest.mark.long
def test_it_takes_several_labels():
    rows = table(600).assign(y=lambda t: 1 * (t.a > 0), z=lambda t: 1 * (t.b.abs() > 0.7))
    rows.to_csv("a.csv", index=False)
    flags = "--dataset=a.csv --label_column=y,z --client_column=site --task=multilabel --rounds=80"
    command("compare", *flags.split(), "--seeds=0", "--output_dir=run")
    scores = pd.read_csv("run/comparison.csv").query("client == 'all'").set_index("setting")
    assert scores["accuracy"]["pooled_linear"] < 0.85
    assert scores["accuracy"][["federated", "pooled", "unseen", "pooled_boosting"]].min() > 0.95


def test_no_bins_edge_is_one_rows_value():
    values = np.r_[np.zeros(900), np.random.default_rng(0).lognormal(size=300)]
    edges = np.unique(moments.quantiles(values))
    assert set(edges) & set(values) == {0}
    assert np.histogram(values[900:], edges)[0].max() <= 15


@pytest.mark.in_ci("True")
@pytest.mark.parametrize("is_hidden", [False, True])
def test_python_and_java_devices_give_the_simulations_weights(is_hidden, tmp_path):
    rows = patients(240).assign(site=np.resize(list("abc"), 240), seen=lambda t: t.seen.astype(str))
    flags = fedavg.DataConfig(label_column="outcome", text_columns="note")
    config = fedavg.TrainConfig(rounds=5, secure_aggregation=is_hidden)
    serve_tables(tmp_path, rows, flags, config, java="b")
    flags = fedavg.DataConfig(schema="served/schema.json", test_fraction=0)
    fedavg.train(fedavg.from_dataframe(rows, None, "site", config=flags), None, config, "run")
    assert config_of("served")["model"]["source"] == "tabular"
    difference = np.abs(saved_weights("served") - saved_weights("run"))
    # Adam takes a whole step along a gradient that is only rounding.
    assert np.quantile(difference, 0.99) < 1e-4
    ours, theirs = (fedavg.predict(name, rows)["probability"] for name in ("served", "run"))
    assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.long
def test_a_served_run_from_it_keeps_the_servers_optimiser_or_else_drops_its_steps():
    table(90).to_csv("a.csv", index=False)
    command("train", *FLAGS, "--rounds=1", "--output_dir=run")
    for flags, expected in (([], (1, "proximal_adam")), (["--local_epochs=2"], (0.1, "sgd"))):
        serving = "--initial_run=run", "--rounds=0", "--port=0", f"--output_dir={expected[1]}"
        command("serve", *serving, *flags)
        found = config_of(expected[1])
        assert (found["train"]["learning_rate"], found["train"]["server_optimizer"]) == expected
        assert found["serve"]["device_test_fraction"] == 0.2


def private_table(users):
    Path("schema.json").write_text(json.dumps(SCHEMA))
    return table(10 * users, users).assign(y=lambda t: 1 * (t.a - t.b > 0.3))


def test_under_dp_it_chooses_the_rounds_and_the_clip_and_learns():
    private_table(100).to_csv("a.csv", index=False)
    command("train", *FLAGS, "--schema=schema.json", "--dp_target_epsilon=4", "--output_dir=run")
    summary, chosen = stored("run/summary.json"), config_of()["defaults"]
    assert (summary["rounds"], chosen["dp_clip"]) == (140, 0.6)
    assert 3.99 < summary["epsilon"] <= 4
    assert summary["final_accuracy"] > 0.9


@pytest.mark.parametrize(
    ("cohort", "chosen"),
    [(unchosen(10), {"clients_per_round": 22}), (10, {"dp_min_separation": 2})],
)
@pytest.mark.parametrize("limit", [{"rounds": 2}, pytest.param({}, marks=pytest.mark.long)])
def test_served_under_dp_it_counts_the_fleet_and_learns(
    cohort, chosen, limit, tmp_path, monkeypatch
):
    monkeypatch.setattr(reports, "_SETTLING_SECONDS", 2)
    rows = private_table(30)
    tables = {str(name): own for name, own in rows.groupby("site")}
    serve_beside(
        lambda url: sites(url, tables, tmp_path),
        *(tmp_path / "run", None, fedavg.DataConfig(schema="schema.json")),
        fedavg.TrainConfig(dp_target_epsilon=8, **limit),
        clients_per_round=cohort,
    )
    assert config_of()["defaults"].items() >= chosen.items()
    assert stored("run/summary.json")["epsilon"] <= 8
    if not limit:
        assert np.mean(fedavg.predict("run", rows)["prediction"].astype(int) == rows["y"]) > 0.7
