"""From raw rows to predictions: every consumer applies the run's one preprocessing."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from PIL import Image
from serving import JAVA, assert_all_finish, serve_while
from sklearn import compose, impute, linear_model, metrics, pipeline, preprocessing
from sklearn.feature_extraction.text import TfidfVectorizer
from support import ROOT, assert_same_weights, command, csv_rows, patients, run, stored

import tff_fedavg as fedavg
from tflite_client import InferenceModel, Trainer
from tflite_client.datasets import check_prepared
from tflite_client.inference import Interpreter
from tflite_client.tables import codes

FLAGS = ["--label_column=outcome", "--client_column=site", "--client_fraction=1", "--rounds=10"]
NUMERIC = [
    "--dataset=patients.csv",
    *FLAGS,
    "--ignore_columns=ward,code,seen,note",
    "--model=linear",
]


def trained(*flags):
    patients().to_csv("patients.csv", index=False)
    command("train", *flags, "--output_dir=run")


def chances(table):
    return np.array([table[f"probability_{name}"] for name in ("fair", "good", "poor")], float).T


def test_predict_the_api_the_inference_model_and_a_device_agree(device_python):
    trained(
        "--dataset=patients.csv",
        *FLAGS,
        "--category_columns=code",
        "--text_columns=note",
        "--test_fraction=0",
        "--rounds=40",
    )
    assert stored("run/config.json")["model"]["source"] == "tabular"
    new = patients(40, 1)
    new.loc[3, ["ward", "code"]] = "unheard of", 999
    new.drop(columns=["site", "outcome"]).iloc[:, ::-1].to_csv("new.csv", sep=";", decimal=",")
    command("predict", "--run_dir=run", "--dataset=new.csv", "--output_file=out.csv")
    command("export", "--run_dir=run", "--output_dir=bundle", "--inference")
    written = pd.read_csv("out.csv")
    assert np.mean(written["prediction"] == new["outcome"]) > 0.7
    program = (
        "import tflite_client as t; print(*t.Trainer('bundle').predict('new.csv')['probability'])"
    )
    on_device = run(device_python, "-I", "-c", program)
    assert_allclose(np.array(on_device.stdout.split(), float), written["probability"], atol=1e-5)
    for found in (fedavg.predict("run", new), InferenceModel("bundle").predict(new)):
        assert list(found["prediction"]) == list(written["prediction"])
        assert_allclose(chances(found), chances(written), atol=1e-5)
    with pytest.raises(fedavg.FedAvgError, match="has no column 'dose'"):
        fedavg.predict("run", new.drop(columns="dose"))


def test_the_models_for_raw_numbers_equal_numpy():
    trained(*NUMERIC)
    table = patients()
    kept = table.drop(pd.read_csv("run/held_out.csv")["position"])[["weight", "dose"]]
    raw = table[["weight", "dose"]][:20]
    x = ((raw - kept.mean()) / kept.std(ddof=0)).fillna(0).assign(absent=raw["dose"].isna())
    with np.load("run/weights.npz") as file:
        logits = x.to_numpy(float) @ file["arr_0"] + file["arr_1"]
    load = tf.keras.models.load_model
    assert_allclose(load("run/model.keras")(x.to_numpy("f4")), logits, atol=1e-5)
    assert_allclose(load("run/model_raw.keras")(raw.to_numpy("f4")), logits, atol=1e-5)
    assert_allclose(chances(fedavg.predict("run", raw)), tf.nn.softmax(logits), atol=1e-5)
    fedavg.export_run("run", "bundle", inference=True)
    plain = Interpreter("bundle/inference.tflite")
    plain.allocate_tensors()
    for row in (0, 1):
        plain.set_tensor(plain.get_input_details()[0]["index"], raw.to_numpy("f4")[[row]])
        plain.invoke()
        found = plain.get_tensor(plain.get_output_details()[0]["index"])
        assert_allclose(found, tf.nn.softmax(logits[[row]]), atol=1e-5)

    spec = Trainer("bundle").bundle.spec
    check_prepared(x.to_numpy(float), spec, "mine.npz")
    with pytest.raises(fedavg.FedAvgError, match=r"own units: 'weight' is near"):
        check_prepared(raw.fillna(0.02).assign(absent=0).to_numpy(), spec, "mine.npz")


def test_a_released_runs_table_is_preprocessed_too():
    shutil.copytree(ROOT / "tests/released/0.1.0", "stored")
    spec = fedavg.DataSpec.from_json(stored("stored/table/config.json")["data_spec"])
    raw = np.array(spec.feature_mean) + np.eye(len(spec.feature_mean)) * spec.feature_scale
    found = fedavg.predict("stored/table", pd.DataFrame(raw, columns=spec.feature_names))
    assert_allclose(
        found["probability"],
        fedavg.predict("stored/table", np.eye(len(raw)))["probability"],
        atol=1e-6,
    )


def test_evaluate_equals_scikit_learn_on_the_rows_held_out(tmp_path):
    trained(*NUMERIC)
    held = pd.read_csv("run/held_out.csv")
    assert (held["row"] == held["position"] + 2).all()
    test = patients().iloc[held["position"]]
    test = test.assign(guess=fedavg.predict("run", test)["prediction"])
    for name in ("stored", "again"):
        command("evaluate", "--run_dir=run", f"--output_file={name}.csv")
        (tmp_path / "run/evaluation.json").unlink(missing_ok=True)
    assert csv_rows("stored.csv") == csv_rows("again.csv")
    rows = {row["client"]: row for row in csv_rows("stored.csv")}
    assert list(rows) == ["<b>south</b>", "'=north", "west", "all"]
    for name, part in (("west", test[test["site"] == "west"]), ("all", test)):
        expected = metrics.f1_score(part["outcome"], part["guess"], average="macro")
        assert (float(rows[name]["f1"]), int(rows[name]["examples"])) == pytest.approx(
            (expected, len(part))
        )
    confusion = pd.read_csv("stored_confusion.csv", index_col=0).to_numpy()
    assert confusion.tolist() == metrics.confusion_matrix(test["outcome"], test["guess"]).tolist()
    assert fedavg.evaluate("run", test).confusion == confusion.tolist()
    assert fedavg.evaluate("run", "patients.csv").confusion == confusion.tolist()


def test_compare_trains_pooled_and_alone_as_train_would(capsys):
    patients().to_csv("patients.csv", index=False)
    command("compare", *NUMERIC, "--seeds=0,1", "--output_dir=compared")
    table = pd.read_csv("compared/comparison.csv").set_index(["setting", "client", "seed"])
    assert len(table) == 6 * 4 * 2
    assert table["examples"].groupby(["client", "seed"]).nunique().max() == 1
    summary = stored("compared/seed=1/summary.json")
    assert table.loc[("federated", "all", 1), "accuracy"] == pytest.approx(
        summary["final_accuracy"]
    )
    settings = {"label_column": "outcome", "client_column": "site", "seed": 1}
    data = fedavg.load_data(
        fedavg.DataConfig(dataset="patients.csv", ignore_columns="ward,code,seen,note", **settings)
    )
    for key, part, test in (
        (("pooled", "all", 1), data.train.pooled(), data.test),
        (("alone", "west", 1), data.train.subset([2]), data.test.subset([2])),
    ):
        config = fedavg.TrainConfig(rounds=10, seed=1)
        result = fedavg.train(fedavg.FederatedData(part, test, data.spec), "linear", config, key[0])
        assert table.loc[key, "loss"] == pytest.approx(result.history[-1].test_loss, 1e-5)
    assert Image.open("compared/comparison.png").width > 500
    linear = linear_model.LogisticRegression().fit(*data.train.pooled().examples(0))
    x, y = data.test.pooled().examples(0)
    assert table.loc[("pooled_linear", "all", 1), ["accuracy", "loss"]].tolist() == pytest.approx(
        [linear.score(x, y), metrics.log_loss(y, linear.predict_proba(x))], 1e-4
    )
    without_west = fedavg.FederatedData(data.train.subset([0, 1]), data.test.subset([2]), data.spec)
    result = fedavg.train(without_west, "linear", config, "unseen")
    assert table.loc[("unseen", "west", 1), "loss"] == pytest.approx(
        result.history[-1].test_loss, 1e-5
    )
    assert "Verdict: federating shows no clear gain" in capsys.readouterr().out


def test_devices_tables_are_summed_up_and_trained_on_without_their_rows(device_python, tmp_path):
    table = patients().drop(columns=["code", "note"]).assign(site=np.resize(list("abc"), 300))
    table.loc[[0, 3], "ward"] = "a secret ward"
    os.mkdir("sites")
    for name, own in table.groupby("site"):
        own.drop(columns="site").to_csv(
            f"sites/{name}.csv", index=False, sep=";" if name == "b" else ","
        )
    config = fedavg.TrainConfig(rounds=3)

    def devices(processes, url):
        java = JAVA and JAVA()
        return [
            java.client(processes, url, n, csv_rows(f"sites/{n}.csv"))
            if java and n == "a"
            else processes.site(
                device_python, url, n, f"--dataset=sites/{n}.csv", "--cache_dir=cache"
            )
            for n in "abc"
        ]

    serve_while(devices, 3, tmp_path, "linear", fedavg.DataConfig(label_column="outcome"), config)
    assert all(b"secret" not in path.read_bytes() for path in tmp_path.glob("served/**/*.json"))
    weight, dose, ward, _ = stored("served/schema.json")["columns"]
    assert (weight["mean"], dose["scale"]) == pytest.approx(
        (table["weight"].mean(), table["dose"].std(ddof=0))
    )
    assert ward["codes"] == codes.telling_apart(["east", "north"])
    flags = [
        "--dataset=sites",
        "--schema=served/schema.json",
        "--test_fraction=0",
        "--model=linear",
    ]
    command("train", *flags, "--client_fraction=1", "--rounds=3", "--output_dir=run")
    assert_same_weights("served", "run", 1e-5)


@pytest.mark.long
def test_a_served_run_reads_a_test_table_and_its_devices_in_its_own_terms(device_python, processes):
    trained(*NUMERIC)
    table = patients(90, 2)
    test = table[table["outcome"] != "fair"]
    test.to_csv("test.csv")
    x, _ = Trainer(fedavg.export_run("run", "bundle").bundle).prepare(table)
    flags = ["--initial_run=run", "--dataset=test.csv", "--output_dir=served", "--rounds=1"]
    server = processes.serve(*flags, "--clients_per_round=1", "--learning_rate=0")
    raw, labels = x * [9000, 0.004, 1] + [70_000, 0.02, 0], table["outcome"].to_numpy(str)
    refused = processes.python_client(device_python, server.url, "raw", raw, labels)
    assert refused.wait(60) == 2
    assert "own units" in refused.output()
    assert_all_finish(processes.python_client(device_python, server.url, "a", x, labels), server)
    expected = np.mean(fedavg.predict("run", test)["prediction"] == test["outcome"])
    assert float(csv_rows("served/metrics.csv")[0]["test_accuracy"]) == pytest.approx(expected)
    assert expected > 0.6


def test_images_are_predicted_by_file_and_quantised(tmp_path):
    for name, shade in (("dark", 20), ("light", 220)):
        (tmp_path / "images" / name).mkdir(parents=True)
        for index in range(10):
            Image.new("L", (9, 8), shade + index).save(f"images/{name}/{index}.png")
    command("train", "--dataset=images", "--num_clients=2", "--rounds=30", "--output_dir=run")
    found = fedavg.predict("run", "images")
    assert list(found["prediction"]) == [name.split("/")[0] for name in found["file"]]
    report = fedavg.export_run("run", "bundle", inference=True, quantize=True)
    assert report.inference.size_bytes < 1.3 * report.bundle.num_weights
    assert_allclose(
        InferenceModel("bundle").predict("images")["probability"], found["probability"], atol=0.02
    )


def real_jobs():
    """The commands of docs/tables.md."""
    page = (ROOT / "docs/tables.md").read_text().replace("\\\n", "")
    return {
        line.split("DATA/tables/")[1].split()[0]: line.split()[2:]
        for line in page.splitlines()
        if "=DATA/tables/" in line
    }


def pooled_score(folder, name, held):
    """scikit-learn's linear model, on rows that pandas read."""
    path = folder / name
    label, dropped, categories = {
        "heart_hospitals": ("disease", [], []),
        "heart_disease_uci.csv": (
            "num",
            ["id", "dataset"],
            ["sex", "cp", "restecg", "slope", "thal"],
        ),
        "parkinsons_updrs.data": ("total_UPDRS", ["subject#", "motor_UPDRS"], []),
        "sentences": (1, [], []),
        "rating_final.csv": ("rating", ["food_rating", "service_rating"], ["userID", "placeID"]),
    }[name]
    text = (
        {"sep": "\t", "header": None, "quoting": 3, "lineterminator": "\n"}
        if name == "sentences"
        else {}
    )
    files = [file for file in sorted(path.glob("*")) if file.stem != "readme"] or [path]
    table = pd.concat({file.name: pd.read_csv(file, na_values="?", **text) for file in files})
    table = table.dropna(subset=label).drop(columns=dropped)
    is_test = table.index.isin(list(zip(held["file"], held["position"], strict=True)))
    assert is_test.sum() == len(held)
    numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    words = (
        (TfidfVectorizer(), 0)
        if text
        else (preprocessing.OneHotEncoder(handle_unknown="ignore"), categories)
    )
    is_number = label == "total_UPDRS"
    linear = linear_model.Ridge() if is_number else linear_model.LogisticRegression(max_iter=1000)
    model = pipeline.make_pipeline(
        compose.make_column_transformer(words, remainder=numbers), linear
    )
    x, y = table.drop(columns=label), table[label]
    return model.fit(x[~is_test], y[~is_test]).score(x[is_test], y[is_test])


@pytest.mark.long
@pytest.mark.parametrize("name", real_jobs())
def test_a_real_table_trains_as_well_as_scikit_learn_on_pooled_rows(name, real_data):
    flags, ours, theirs = [f.replace("DATA", str(real_data)) for f in real_jobs()[name]], [], []
    for seed in range(2):
        command("train", *flags, f"--seed={seed}", "--eval_every=100", f"--output_dir={seed}")
        found = stored(f"{seed}/summary.json")["metrics"]
        ours.append(found.get("accuracy", found.get("r2")))
        theirs.append(pooled_score(real_data / "tables", name, pd.read_csv(f"{seed}/held_out.csv")))
    print(f"{name}: ours {np.mean(ours):.3f}, scikit-learn {np.mean(theirs):.3f}")
    assert np.mean(ours) > np.mean(theirs) - 0.03
