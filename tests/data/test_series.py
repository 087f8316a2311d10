"""--window and --horizon."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from serving import serve_tables
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from support import assert_same_weights
from vega_datasets import local_data

import tff_fedavg as fedavg
from tflite_client import Trainer
from tflite_client.datasets import Source
from tflite_client.policy import Policy
from tflite_client.site_data import Site


def meters(hours=200, scales=(1, 1), periods=(17, 17)):
    random, steps, tables = np.random.default_rng(0), np.arange(hours), []
    for place, (scale, period) in enumerate(zip(scales, periods, strict=True)):
        use = 3 + np.sin(steps * 2 * np.pi / period + place) + 0.05 * random.normal(size=hours)
        time = (pd.Timestamp("2024-03-01") + pd.to_timedelta(steps, "h")).astype(str)
        tables.append(
            pd.DataFrame({"site": f"m{place}", "time": time, "kwh": (scale * use).round(4)})
        )
    return pd.concat(tables, ignore_index=True)


def loaded(table, label="kwh", **flags):
    config = fedavg.DataConfig(**{"time_column": "time", "window": 24, **flags})
    return fedavg.from_dataframe(table, label, "site", config=config)


def pooled(data, part):
    """The windows' past values in the user's units, and their targets."""
    x, y = getattr(data, part).pooled().examples(0)
    spec = data.spec
    return np.asarray(x)[:, :, -1] * (spec.target_scale or 1) + (spec.target_mean or 0), y[:, 0]


def test_windows_keep_to_their_client_their_group_and_unbroken_time():
    times = [*range(30), *range(50, 80)]
    table = pd.DataFrame(
        [
            (site, meter, time, 1000 * site + 200 * meter + time + 0.5)
            for site in (1, 2)
            for meter in (0, 1)
            for time in times
        ],
        columns=["site", "meter", "time", "kwh"],
    )
    flags = {"window": 4, "horizon": 2, "group_column": "meter", "split_by": "time"}
    data = loaded(table.sample(frac=1, random_state=0), **flags)
    (x, y), (x_test, y_test) = pooled(data, "train"), pooled(data, "test")
    assert len(y) + len(y_test) == 8 * (30 - 4 - 1)
    for past, target in ((x, y), (x_test, y_test)):
        assert_allclose(target[:, None] - past, np.tile([5, 4, 3, 2], (len(target), 1)), atol=1e-3)
    assert not np.isin(y_test, [*x.round(1).ravel(), *y]).any()
    with pytest.raises(fedavg.FedAvgError, match=r"row 1, column 'time'.*twice.*--group_column"):
        loaded(table, window=4)
    with pytest.raises(fedavg.FedAvgError, match="no 41 rows in a row without a gap"):
        loaded(table, **flags | {"window": 39})
    with pytest.raises(fedavg.FedAvgError, match="would lie in the windows"):
        loaded(table, split_by="rows")


def test_a_missing_label_is_no_target_and_the_one_before_stands_in():
    table = pd.DataFrame({"site": "a", "time": range(40), "kwh": np.arange(40) + 0.5})
    table.loc[[0, 10], "kwh"] = np.nan
    x, y = pooled(loaded(table, window=2, test_fraction=0.0), "train")
    assert_array_equal(y, [step + 0.5 for step in range(3, 40) if step != 10])
    assert_allclose(x[(y > 11) & (y < 13)], [[9.5, 9.5], [9.5, 11.5]], atol=1e-4)


@pytest.mark.long
def test_memory_does_not_grow_with_the_window(tmp_path):
    table, peaks = meters(6000), []
    for window in (4, 4, 2000):
        tracemalloc.start()
        data = loaded(table, window=window)
        fedavg.train(
            data, "linear", fedavg.TrainConfig(rounds=1, local_steps=1), tmp_path / str(len(peaks))
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    whole = 4 * np.prod(data.train.examples(0)[0].shape)
    assert peaks[2] - peaks[1] < whole / 3


def test_clients_of_any_scale_beat_the_last_value_and_predict_goes_on_from_the_latest_rows(
    tmp_path,
):
    table = meters(401, scales=(1, 1000), periods=(11, 17))
    known = table.groupby("site").head(400)
    result = fedavg.train(data := loaded(known), None, fedavg.TrainConfig(eval_every=100), tmp_path)
    x, y = pooled(data, "test")
    assert result.baseline["rmse"] == pytest.approx(np.sqrt(np.mean((x[:, -1] - y) ** 2)), 1e-3)
    assert "repeating the last value" in (tmp_path / "report.html").read_text()
    fedavg.train(data, "linear", fedavg.TrainConfig(rounds=2, learning_rate=0.001), "own")
    charts = [(tmp_path / folder / "report.html").read_text() for folder in (".", "own")]
    assert ["clients&#39; training" in one for one in charts] == [False, True]  # Its unit differs.
    errors = [row["rmse"] for row in fedavg.evaluate(tmp_path).rows[:2]]
    assert (np.array(errors) / [1, 1000] < 0.08).all()
    found = fedavg.predict(tmp_path, known[::-1]).set_index("client")
    assert set(found["window_end"]) == {known["time"].max()}
    assert_allclose(found["prediction"].sort_index(), table.groupby("site")["kwh"].last(), 0.08)
    with pytest.raises(fedavg.FedAvgError, match="those of 'm1' have one or are too few"):
        fedavg.predict(tmp_path, known.drop(index=790))


def test_real_daily_wind_is_not_learned_by_heart(tmp_path):
    table = local_data.seattle_weather()[["date", "wind"]].assign(site="seattle")
    data = loaded(table, "wind", time_column="date")
    result = fedavg.train(data, None, fedavg.TrainConfig(eval_every=300), tmp_path)
    (x, y), (x_test, y_test) = pooled(data, "train"), pooled(data, "test")
    ridge = np.sqrt(np.mean((RidgeCV().fit(x, y).predict(x_test) - y_test) ** 2))
    assert result.metrics["rmse"] < 1.05 * ridge < result.baseline["rmse"]


@pytest.mark.in_ci("False")
@pytest.mark.parametrize("is_class", [True, False])
def test_windows_with_noisy_labels_are_not_learned_by_heart(tmp_path, is_class):
    *inputs, noise = np.random.default_rng(0).normal(size=(11, 2000)).round(3)
    table = pd.DataFrame({f"c{place}": one for place, one in enumerate(inputs)})
    y, last = inputs[0] + noise, inputs[0][-400:]
    table = table.assign(site="a", time=range(2000), y=y > 0 if is_class else y.round(3))
    data = loaded(table, "y", window=12, horizon=0)
    result = fedavg.train(data, None, fedavg.TrainConfig(eval_every=300), tmp_path)
    if is_class:  # Beside the rule that made the labels.
        assert result.final_accuracy > np.mean((last > 0) == (y[-400:] > 0)) - 0.04
    else:
        assert result.metrics["rmse"] < 1.1 * noise[-400:].std()


@pytest.mark.long
def test_real_temperatures_come_within_5_percent_of_boosted_trees(tmp_path):
    cities = {"seattle": local_data.seattle_temps(), "sf": local_data.sf_temps()}
    table = pd.concat(one.assign(site=name) for name, one in cities.items())
    data = loaded(table, "temp", time_column="date")
    result = fedavg.train(data, None, fedavg.TrainConfig(eval_every=100), tmp_path)
    (x, y), (x_test, y_test) = (one.pooled().examples(0) for one in (data.train, data.test))
    flat = [np.asarray(one).reshape(len(one), -1) for one in (x, x_test)]
    found = HistGradientBoostingRegressor(random_state=0).fit(flat[0], y[:, 0]).predict(flat[1])
    trees = np.sqrt(np.mean((found - y_test[:, 0]) ** 2))
    print(result.metrics, result.baseline, trees)
    assert result.metrics["rmse"] < min(result.baseline["rmse"], 1.05 * trees)


def test_with_no_horizon_a_window_is_labelled_and_the_label_is_no_input(tmp_path):
    steps, random = np.arange(1200), np.random.default_rng(0)
    is_running = steps // 100 % 2
    table = pd.DataFrame({"site": "a", "time": steps, "doing": np.where(is_running, "run", "walk")})
    table["shake"] = np.sin(steps * np.where(is_running, 2.0, 0.4)) + 0.1 * random.normal(size=1200)
    data = loaded(table, "doing", window=8, horizon=0)
    assert data.spec.input_shape == (8, 2)
    assert fedavg.train(data, None, fedavg.TrainConfig(rounds=80), tmp_path).final_accuracy > 0.95
    found = fedavg.predict(tmp_path, table[["time", "shake"]])
    assert (found["prediction"] == table["doing"][7:]).mean() > 0.95


def test_devices_cut_the_same_windows_and_take_readings_as_they_come(tmp_path, java):
    table = meters(90).drop(index=range(40, 45)).sample(frac=1, random_state=0)
    table.loc[[20, 21, 130], "kwh"] = np.nan
    config = fedavg.TrainConfig(rounds=2, learning_rate=0.003)
    data = loaded(table, window=6, horizon=2, test_fraction=0.0)
    fedavg.train(data, "tabular", config, tmp_path / "simulated")
    served = serve_tables(tmp_path, table, data.spec, config, "tabular")
    assert_same_weights(served, "simulated", 1e-5)
    rows = table[table["site"] == "m0"].drop(columns="site").dropna().sort_values("time")
    expected = fedavg.predict(served, rows)["prediction"]
    assert_allclose(Trainer(served / "bundle").predict(rows[-6:])["prediction"], expected, 1e-5)
    found = java.ask("forecast", rows[-6:].to_dict("records"), bundle=served / "bundle")
    assert_allclose(found["values"], expected, 1e-5)
    rows[:-3].to_csv(path := tmp_path / "log.csv", index=False)
    site = Site(Source(path), "m0", Policy())
    before = len(site.examples(data.spec, False, None)[1])
    assert not site.has_new_readings()
    rows[-3:].to_csv(path, mode="a", index=False, header=False)
    assert site.has_new_readings()
    assert len(site.examples(data.spec, False, None)[1]) == before + 3
