"""--task=survival, against lifelines."""

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.utils import concordance_index
from numpy.testing import assert_allclose
from serving import serve_tables
from support import assert_same_weights, by_site, surveyed

import tff_fedavg as fedavg
from tflite_client import Trainer


def patients(count, seed=0, effect=1.0):
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, count)).round(3)
    lasts, followed = random.exponential(300 * np.exp(-effect * a)), random.uniform(50, 900, count)
    table = pd.DataFrame({"site": np.resize(["n", "s", "s"], count), "a": a, "b": b})
    return table.assign(days=np.ceil(np.minimum(lasts, followed)), died=1 * (lasts < followed))


def loaded(table, test=None, **flags):
    config = fedavg.DataConfig(event_column="died", **flags)
    return fedavg.from_dataframe(table, "days", "site", test=test, config=config)


def test_the_c_index_and_the_curves_equal_lifelines(tmp_path):
    table, test = patients(1500), patients(600, 1)
    result = fedavg.train(loaded(table, test), None, fedavg.TrainConfig(eval_every=100), tmp_path)
    found = fedavg.predict(tmp_path, test[["a", "b"]])
    exact = concordance_index(test["days"], -found["risk"], test["died"])
    assert result.metric == "c_index"
    assert result.metrics["c_index"] == pytest.approx(exact, abs=0.004)
    cox = CoxPHFitter().fit(table.drop(columns="site"), "days", "died")
    assert exact > cox.score(test, "concordance_index") - 0.01
    curves = found.filter(like="survival_")
    times = [float(name.removeprefix("survival_")) for name in curves]
    observed = KaplanMeierFitter().fit(test["days"], test["died"]).predict(times)
    assert_allclose(curves.mean(), observed, atol=0.05)
    draws = np.random.default_rng(0).integers(0, 600, (40, 600))
    columns = test["days"].values, -found["risk"].values, test["died"].values
    deviation = np.std([concordance_index(*(one[rows] for one in columns)) for rows in draws])
    assert np.diff(result.intervals["c_index"]) == pytest.approx(3.92 * deviation, rel=0.3)


def test_devices_train_and_predict_alike(tmp_path, java):
    table, config = patients(90), fedavg.TrainConfig(rounds=3, learning_rate=0.02)
    table["died"] = table["died"].map({0: "no", 1: "Yes"})
    fedavg.train(data := loaded(table, test_fraction=0.0), None, config, tmp_path / "simulated")
    served = serve_tables(tmp_path, table, data.spec, config)
    assert_same_weights(served, "simulated", 1e-5)
    rows = table[["a", "b"]][:5]
    expected = fedavg.predict(tmp_path / "simulated", rows)
    assert_allclose(Trainer(served / "bundle").predict(rows)["risk"], expected["risk"], atol=1e-5)
    found = java.ask("predict", rows.to_dict("records"), bundle=served / "bundle")
    assert_allclose(found["values"], expected[[f"survival_{n}" for n in found["names"]]], atol=1e-5)
    parts = by_site(table).values()
    agreed = surveyed(parts, label_columns=("days", "died"), targets="survival").spec()
    assert_allclose(agreed.survival_times, data.spec.survival_times, 1e-3)


def test_mistakes_are_named():
    table = patients(40)
    with pytest.raises(fedavg.FedAvgError, match="column 'died': it must be 1 if the event"):
        loaded(table.assign(died=table["died"] + 1))
    with pytest.raises(fedavg.FedAvgError, match="column 'days': a time cannot be negative"):
        loaded(table.assign(days=table["days"] - 50))
    with pytest.raises(fedavg.FedAvgError, match="needs --event_column"):
        fedavg.from_dataframe(table, "days", config=fedavg.DataConfig(targets="survival"))
