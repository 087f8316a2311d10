"""The Java client reads rows, sums them up and predicts as the Python one does."""

import dataclasses
import functools
import json
import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import as_rows, blobs, load, patients, small_mlp, train

import tff_fedavg as fedavg
from tff_fedavg.coordinator.agreement import Agreement
from tff_fedavg.export import export_bundle
from tflite_client import Trainer
from tflite_client.datasets import Source, read_examples
from tflite_client.errors import FedAvgError
from tflite_client.policy import Policy
from tflite_client.survey import Respondent
from tflite_client.tables import codes
from tflite_client.tables.columns.text import word_ids
from tflite_client.tables.options import Options, value_key


def test_text_has_the_same_keys_and_words(java):
    old = unicodedata.ucd_3_2_0  # Every Java and Android knows these characters.
    known = [c for c in map(chr, range(32, sys.maxunicode // 8)) if old.category(c)[0] != "C"]
    cells = ["".join(known[i : i + 40]) for i in range(0, len(known), 40)]
    cells += ["ΟΔΟΣ Straße İı", " 3,00 ", "1,5.", "...", "don\u2019t\tstop_2 😀!?", "\ufeffa\x85b"]
    found = java.ask("cells", cells=cells)
    assert found["keys"] == list(map(value_key, cells))
    assert found["codes"] == [codes.of(value_key(cell)) for cell in cells]
    assert found["words"] == [word_ids(value_key(cell)) for cell in cells]


def untidy(count=300):
    table = patients(count).assign(id=range(count), empty=None, dose=lambda t: t["dose"].round(4))
    table["seen"] = table["seen"].dt.strftime("%d/%m/%Y %H:%M").where(table.index % 7 > 0)
    table["note"] += [f" since day {day}" for day in range(count)]
    table.loc[3, "ward"], table.loc[5, "outcome"] = " EAST. ", "?"
    return table


def assert_same(found, expected):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = ([part[key] for key in expected] for part in (found, expected))
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found == (pytest.approx(expected, 1e-9) if type(expected) is float else expected)


def assert_answers_alike(java, rows, source, flags, policy=None):
    options, policy = json.loads(json.dumps(dataclasses.asdict(Options(**flags)))), policy or {}
    ask = functools.partial(java.ask, "survey", rows, options=options, policy=policy)
    site = Respondent(options, Source(source), "", Policy(**policy))
    assert_same(ask(), site.form())
    agreed = Agreement({"a": site.form()}, Options(**flags), set())
    for _ in ("votes", "sums"):
        expected = site.answer(agreed.question, False)[0]
        assert_allclose(ask(question=agreed.question)["values"], expected, 1e-9)
        if agreed.question["stage"] == "votes":
            agreed.take_votes(expected)


@pytest.mark.parametrize(
    "flags",
    [
        {"label_columns": ("outcome",), "client_column": "site", "category_columns": ("code",)},
        {"label_columns": ("weight", "dose"), "targets": "any", "ignore_columns": ("note",)},
        {"targets": "inputs", "missing_values": ("17", "north")},
    ],
)
def test_a_table_is_summed_up_alike(java, flags):
    table = untidy(900).assign(doctor=np.resize(["Dr A", "Dr B"], 900), room=np.arange(900) % 150)
    table["room"] = "r" + table["room"].astype(str)  # Some share a code.
    for part in (table, table[:12], table[:4]):
        assert_answers_alike(java, as_rows(part), part, flags)
    policy = {"columns": ["ward", "Doctor", "weight", "dose", "outcome"], "share_values": ["ward"]}
    assert_answers_alike(java, as_rows(table), table, flags, policy)


def assert_predicts_alike(java, folder, given, rows):
    expected, found = Trainer(folder).predict(given), java.ask("predict", rows, bundle=folder)
    prefix = "probability" if any("probability" in name for name in expected) else "prediction"
    values = np.array(
        [expected.get(f"{prefix}_{n}", expected["prediction"]) for n in found["names"]]
    )
    assert_allclose(found["values"], values.T.astype(float), 1e-4, 1e-5)
    if prefix == "probability":
        assert list(map(";".join, found["labels"])) == list(map(str, expected["prediction"]))
    for name in {"probability", "rmse"} & expected.keys():
        assert_allclose(found[name], expected[name], 1e-4)


def exported(folder, table, task="classification", **flags):
    table.to_csv(folder / "table.csv", index=False)
    data = load(folder / "table.csv", client_column="site", **flags)
    train(data, "linear", folder / "run", task=task, learning_rate=0.01)
    return fedavg.export_run(folder / "run", folder / "bundle").bundle


def test_raw_rows_become_the_same_inputs_and_predictions(java, tmp_path):
    table = untidy(900)
    bundle = exported(tmp_path, table, label_column="outcome", category_columns="code")
    assert [field.name for field in bundle.spec.inputs[::2]] == [
        "features",
        "weights_3",
        "weights_5",
    ]
    table = table[:40].rename(columns=str.upper)
    table.loc[1, "WARD"] = "a new ward"
    rows, expected = as_rows(table), read_examples(table, bundle.spec)
    found = java.ask("prepare", rows, bundle=bundle.folder)
    assert_allclose(found["x"], expected.x, 1e-6, 1e-6)
    assert np.ravel(found["y"]).tolist() == expected.y.tolist()
    scores = java.ask("evaluate", rows, bundle=bundle.folder)
    assert (scores["loss"], scores["accuracy"]) == pytest.approx(
        Trainer(bundle).evaluate(expected[:2]), 1e-5
    )
    assert_predicts_alike(java, bundle.folder, table, rows)
    for change, message in (
        ({"WEIGHT": "7o000"}, "Example 1 has '7o000' in column 'weight', which is not a number."),
        (
            {"OUTCOME": "grim"},
            "'grim', which is not one of the model's classes, [fair, good, poor]",
        ),
        ({"SEEN": "31/02/2024"}, "not a date"),
        ({"weight": 1}, "two columns"),
    ):
        assert (
            message
            in java.ask("prepare", [rows[0], rows[1] | change], bundle=bundle.folder)["error"]
        )
    for change, message in (
        ({"WEIGHT": -9999}, "'weight' holds -9999, far outside"),
        ({"WEIGHT": 1e9}, "Convert its units"),
        ({"WARD": None}, "'ward' is blank in every row"),
        ({"WARD": ["E", "W"]}, "'ward' has no value that the model knows"),
    ):
        ((name, cells),) = change.items()
        changed = [
            row | {name: cell}
            for row, cell in zip(rows, np.resize(cells, 40).tolist(), strict=True)
        ]
        assert message in java.ask("prepare", changed, bundle=bundle.folder)["error"]
        with pytest.raises(FedAvgError, match=f"(?i)column '{name}'"):
            read_examples(pd.DataFrame(changed), bundle.spec)
    typed, spelled = ([rows[0] | {"WEIGHT": cell}] for cell in (70_000, "70,000"))
    assert (
        len({str(java.ask("prepare", one, bundle=bundle.folder)["x"]) for one in (typed, spelled)})
        == 1
    )
    respelled = [{"_".join(name): cell for name, cell in row.items()} for row in rows]
    assert java.ask("prepare", respelled, bundle=bundle.folder) == found
    del rows[0]["DOSE"]
    assert "no column 'dose'" in java.ask("predict", rows, bundle=bundle.folder)["error"]


@pytest.mark.in_ci("regression-flags0")
@pytest.mark.parametrize(
    ("task", "flags"),
    [
        ("regression", {"label_column": "weight,code", "targets": "numbers"}),
        ("multilabel", {"label_column": "heavy,east", "targets": "multilabel"}),
        ("reconstruction", {"targets": "inputs"}),
    ],
)
def test_other_tasks_rows_train_and_predict_alike(java, tmp_path, task, flags):
    table = patients(60).drop(columns=["note", "seen", "outcome"])
    table = table.assign(heavy=table["weight"] > 70_000, east=(table["ward"] == "east") * 1)
    bundle, rows = exported(tmp_path, table, task, **flags), as_rows(table.astype({"heavy": str}))
    assert_predicts_alike(java, bundle.folder, table, rows)
    trainer, plan = Trainer(bundle), {"round_number": 2, "client_id": "é", "proximal_mu": 0.5}
    expected = trainer.client_update(None, trainer.prepare(table), 2, 25, 0.1, 3, **plan)
    plan = {"epochs": 2, "batch_size": 25, "learning_rate": 0.1, "proximal_mu": 0.5}
    found = java.ask("update", rows, bundle=bundle.folder, seed=3, round=2, **plan)
    assert_allclose(found["weights"], expected.weights, 1e-5, 1e-5)
    assert found["loss"] == pytest.approx(expected.loss, 1e-5)
    unscaled = trainer.prepare(table)[0] * bundle.spec.feature_scale + bundle.spec.feature_mean
    if task != "regression":
        assert "table's own units" in java.ask("predict", unscaled, bundle=bundle.folder)["error"]


def test_one_unit_gives_two_classes_and_stored_weights_count(java, tmp_path):
    model, x = small_mlp(num_classes=1), blobs()["x"]
    export_bundle(model, tmp_path)
    np.save(tmp_path / "weights.npy", np.linspace(-1, 1, model.count_params(), dtype=np.float32))
    assert_predicts_alike(java, tmp_path, x, x)
    np.save(tmp_path / "weights.npy", np.zeros(model.count_params()))
    assert "does not hold 43 float32" in java.ask("predict", x, bundle=tmp_path)["error"]


@pytest.mark.parametrize(
    ("name", "label"),
    [("heart_disease_uci.csv", "num"), ("rating_final.csv", "rating")],
)
def test_real_tables_are_summed_up_alike(java, real_data, name, label):
    table = pd.read_csv(real_data / "tables" / name, dtype=str, keep_default_na=False)
    assert_answers_alike(
        java, as_rows(table), real_data / "tables" / name, {"label_columns": (label,)}
    )
