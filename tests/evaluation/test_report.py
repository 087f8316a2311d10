"""report.html, as its reader meets it in a browser."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from browsing import PHONE, cells, press, shows
from serving import serve_beside, sites
from support import load, stored, train

import tff_fedavg as fedavg

COLUMNS = {"label_column": "ill", "client_column": "site"}


def patients():
    """The dose decides, and the ward helps. At the clinic nearly all are ill, whatever the dose."""
    random, count = np.random.default_rng(0), 1200
    table = pd.DataFrame(random.normal(size=(count, 2)), columns=["noise", "dose"]).round(3)
    table["ward"] = random.choice(["east", "west"], count)
    table["site"] = np.resize(["all", "<b>north</b>", "x" * 60] * 3 + ["clinic"], count)
    odds = 3 * table["dose"] + np.where(table["ward"] == "east", 1.5, -1.5)
    table["ill"] = (odds + random.logistic(size=count) > 0) * 1
    table.loc[table["site"] == "clinic", "ill"] = 1
    table.to_csv("patients.csv", index=False)
    return table


def summary_of(folder):
    return stored(f"{folder}/summary.json")


def read(page, folder):
    page.goto(Path(shutil.copy(f"{folder}/report.html", "alone.html")).resolve().as_uri())


def test_it_opens_with_the_saved_model_and_puts_the_client_that_it_fails_first(page):
    table, data = patients(), load("patients.csv", **COLUMNS)
    result = fedavg.train(data, None, fedavg.TrainConfig(rounds=40), "run")
    test = table.iloc[pd.read_csv("run/held_out.csv")["position"]]
    test = test.assign(hit=fedavg.predict("run", test)["prediction"].astype(int) == test["ill"])
    read(page, "run")
    low, high = result.intervals["accuracy"]
    shows(page, rf"accuracy is {test['hit'].mean():.2%} \(95% interval {low:.2%} to {high:.2%}\)")
    shows(page, "clearly better than a constant .*, but 1 of 4 clients would do as well")

    def figures(rows):
        constant = rows["ill"].value_counts(normalize=True).max()
        return [f"{rows['hit'].mean():.2%}", f"{constant:.2%}", str(len(rows))]

    each = {name: figures(rows) for name, rows in test.groupby("site")}
    worst = sorted(each, key=lambda name: float(each[name][0][:-1]) - float(each[name][1][:-1]))
    names = {"all": "all (a client)", "clinic": "clinic\nworse than a constant\n"}
    assert worst[0] == "clinic"
    assert cells(page, "#clients")[1:] == [
        ["All clients together", *figures(test)],
        *([names.get(name, name), *each[name]] for name in worst),
    ]
    assert [row["client"] for row in fedavg.evaluate("run").rows].count("all") == 1
    assert [row[0] for row in cells(page, "#importance")] == ["dose", "ward", "noise"]
    assert result.importance["shares"]["noise"] < 0.02
    assert page.locator("#calibration circle").count() == len(result.calibration["bins"])

    page.set_viewport_size(PHONE)
    assert all(label.bounding_box()["height"] >= 13 for label in page.locator("svg text").all())
    press(page, "Every metric, client by client")
    page.keyboard.press("Tab")
    page.evaluate("document.activeElement.scrollLeft = 1000")
    name, *_, last = (
        cell.bounding_box() for cell in page.locator("details tr").nth(1).locator("td").all()
    )
    assert 0 <= name["x"] < last["x"] < PHONE["width"] - last["width"]
    assert "AUC needs" in page.inner_text("details")


def test_a_run_that_diverges_has_a_report_until_it_goes_on(page):
    x = np.random.default_rng(0).normal(size=(200, 3))
    data = fedavg.from_arrays(
        x,
        x.sum(1),
        np.arange(200) % 4,
        x_test=x,
        y_test=x.sum(1),
        config=fedavg.DataConfig(targets="numbers"),
    )
    settings = {"task": "regression", "rounds": 50, "local_epochs": 1, "batch_size": 25}
    with pytest.raises(fedavg.FedAvgError, match="diverged"):
        train(data, "linear", "run", learning_rate=100, **settings)
    read(page, "run")
    shows(page, r"The run diverged.*in round \d+.*--learning_rate below 100")
    assert page.locator("svg").count() == 2
    fedavg.rollback("run", 0)
    assert not Path("run/report.html").exists()


def test_of_a_thousand_clients_it_lists_the_worst_and_what_was_left_out(page):
    x, owners = np.random.default_rng(0).normal(size=(30_000, 2)), np.arange(30_000) % 1000
    y = ((x[:, 0] > 0) ^ (owners == 777)) * 1
    data = fedavg.from_arrays(x, y, owners, x_test=x, y_test=y, client_test=owners)
    train(data, "linear", "run", rounds=10, client_fraction=0.02, client_dropout=0.2)
    read(page, "run")
    shows(page, r"of 1,000 clients would do as well")
    _, _, worst, *others = cells(page, "#clients")
    assert (worst[0].split()[:2], len(others)) == (["777", "worse"], 19)
    assert page.locator("details tr").count() == 101
    dropped = pd.read_csv("run/metrics.csv")["dropped"].sum()
    assert f"did not report before its round closed: {dropped}." in page.inner_text("#left-out")


@pytest.mark.long
def test_a_served_run_has_its_sites_scores_and_keeps_them_when_it_is_served_again(page, tmp_path):
    tables = {name[:9]: rows.drop(columns="site") for name, rows in patients().groupby("site")}
    data, config = fedavg.DataConfig(label_column="ill"), fedavg.TrainConfig(rounds=30)
    server = {"clients_per_round": 4, "device_test_fraction": 0.2}
    serve_beside(
        lambda url: sites(url, tables, tmp_path), tmp_path / "run", None, data, config, **server
    )
    read(page, "run")
    shows(page, "but 1 of 4 clients would do as well")
    _, total, *rows = cells(page, "#clients")
    assert rows[0][0].startswith("clinic\nworse than a constant")
    hits = sum(float(row[1][:-1]) / 100 * int(row[3]) for row in rows)
    assert hits / int(total[3]) == pytest.approx(summary_of("run")["final_accuracy"], abs=1e-4)
    assert [row[0] for row in cells(page, "#importance")] == ["dose", "ward", "noise"]
    assert "No client's rows were read" in page.inner_text("#importance")
    before = summary_of("run"), page.inner_text("body")
    fedavg.serve(None, data, config, fedavg.ServeConfig(port=0, **server), "run")
    read(page, "run")
    assert (summary_of("run"), page.inner_text("body")) == before


def test_embedded_columns_are_weighed_too():
    random = np.random.default_rng(0)
    words = np.array([f"w{chr(97 + n // 26)}{chr(97 + n % 26)}" for n in range(60)])
    table = pd.DataFrame({"ill": random.integers(2, size=600), "site": np.arange(600) % 3})
    table["before"], table["after"] = random.normal(size=(2, 600))
    for name, clue in (("chatter", ["", ""]), ("note", ["fine", "fever"])):
        table[name] = [" ".join([*random.choice(words, 6), clue[ill]]) for ill in table["ill"]]
    table[["before", "chatter", "note", "after", "ill", "site"]].to_csv("notes.csv", index=False)
    data = load("notes.csv", **COLUMNS)
    shares = fedavg.train(data, None, fedavg.TrainConfig(rounds=40), "run").importance["shares"]
    assert shares["note"] > 0.9
