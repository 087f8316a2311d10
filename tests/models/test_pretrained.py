"""--text_encoder, --image_encoder and --lora_rank."""

import json
import shutil
from pathlib import Path

import encoders
import keras
import numpy as np
import pytest
import tokenizers
from huggingface_hub import hf_hub_download
from numpy.testing import assert_allclose
from PIL import Image
from serving import serve_beside, serve_tables, serve_to, sites
from support import assert_same_weights, by_site, command, flat, saved_weights, stored

import tff_fedavg as fedavg
from tff_fedavg.models import hub, pretrained
from tflite_client import Trainer

MINILM = "hf://sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture
def bert(tmp_path):
    return encoders.bert(tmp_path / "bert")


def table_flags(bert, **more):
    return {"label_column": "y", "text_columns": "text", "text_encoder": bert, **more}


def reference_ids(folder, texts, length):
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(max_length=length)
    return [list(one.ids) for one in map(tokenizer.compile().encode, texts)]


def test_a_run_learns_from_text_and_opens_again_without_its_encoder(tmp_path, bert, java):
    encoders.reviews(200).to_csv(path := tmp_path / "reviews.csv", index=False)
    flags = [f"--{k}={v}" for k, v in table_flags(bert, dataset=path, client_column="site").items()]
    flags.append(f"--output_dir={tmp_path}/run")
    command("train", *flags, "--rounds=60")
    texts = [text.strip() for text in encoders.TEXTS]
    expected = reference_ids(bert, texts, 32)
    shutil.rmtree(bert)
    command("train", *flags, "--rounds=150")
    assert stored("run/summary.json")["final_accuracy"] > 0.95
    record = stored("run/config.json")["data_spec"]["encoder"]
    assert len(record["sha256"]) == 64
    bundle = fedavg.export_run(tmp_path / "run", tmp_path / "bundle").bundle
    assert str(tmp_path) not in json.dumps(bundle.manifest)
    rows = {"text": encoders.TEXTS, "stars": [0.5] * len(texts), "y": [1] * len(texts)}
    x, _ = Trainer(bundle).prepare(rows)
    assert [row[1:33][row[33:] > 0].tolist() for row in x] == expected
    as_rows = [dict(zip(rows, row, strict=True)) for row in zip(*rows.values(), strict=True)]
    assert_allclose(java.ask("prepare", as_rows, bundle=bundle.folder)["x"], x, 1e-6)
    simulated = fedavg.predict(tmp_path / "run", rows)["probability_1"]
    assert_allclose(Trainer(bundle).predict(rows)["probability_1"], simulated, atol=1e-4)
    on_android = np.array(java.ask("predict", as_rows, bundle=bundle.folder)["values"])
    assert_allclose(on_android[:, 1], simulated, atol=1e-4)


@pytest.mark.long
def test_lora_on_devices_equals_the_simulator_under_masks(tmp_path, bert, java):
    table, rank = encoders.reviews(48), 2
    flags = fedavg.DataConfig(**table_flags(bert, lora_rank=rank, test_fraction=0.0))
    data = fedavg.from_dataframe(table, client_column="site", config=flags)
    config = fedavg.TrainConfig(rounds=2, secure_aggregation=True, learning_rate=0.5, batch_size=8)
    simulated = fedavg.train(data, "tabular_linear", config, tmp_path / "simulated")
    served = serve_tables(tmp_path, table, data.spec, config, "tabular_linear")
    assert_same_weights(served, "simulated", 2e-5)
    names = [one["name"] for one in Trainer(served / "bundle").bundle.manifest["tensors"]]
    assert sum("lora" in name for name in names) == 4
    assert all("lora" in name or "linear_path" in name for name in names)
    assert all(np.any(w.numpy()) for w in simulated.model.weights if w.name == "lora_kernel_b")
    fedavg.export_run(tmp_path / "simulated", tmp_path / "bundle", keras=True)
    plain = keras.models.load_model(tmp_path / "bundle/model.keras")
    assert not any("lora" in weight.name for weight in plain.weights)
    x = fedavg.from_dataframe(table, client_column="site", config=flags).train.examples(0)[0]
    named = {"features": x[:, :1], "ids_0": x[:, 1:33], "weights_0": x[:, 33:]}
    assert_allclose(plain(named), simulated.model(named), atol=1e-5)
    assert_allclose(Trainer(tmp_path / "bundle").infer(x), simulated.model(named), atol=1e-4)


@pytest.mark.long
def test_sites_are_surveyed_and_train_from_raw_text(tmp_path, bert):
    own = by_site(encoders.reviews(300))
    flags, config = fedavg.DataConfig(**table_flags(bert)), fedavg.TrainConfig(rounds=60)
    server = {"clients_per_round": 3, "device_test_fraction": 0.2}
    serve_beside(
        lambda url: sites(url, own, tmp_path), tmp_path / "run", None, flags, config, **server
    )
    assert stored("run/summary.json")["final_accuracy"] > 0.9


@pytest.mark.long
def test_a_comparison_has_scikit_learn_on_the_encoders_vectors(tmp_path, bert):
    flags = fedavg.DataConfig(**table_flags(bert))
    data = fedavg.from_dataframe(
        encoders.reviews(200).assign(site="a"), client_column="site", config=flags
    )
    table = fedavg.compare(data, None, fedavg.TrainConfig(rounds=100), [0], tmp_path / "compared")
    assert (
        table.groupby("setting")["accuracy"].min()[["federated", "pooled_boosting"]] > 0.9
    ).all()


def test_images_are_resized_and_scaled_as_the_model_says(tmp_path, device_python):
    random, folder = np.random.default_rng(0), encoders.vit(tmp_path / "vit")
    y = random.integers(0, 2, 60)
    x = (random.integers(60, 120, (60, 12, 18, 3)) + 70 * np.eye(3)[y, None, None]).astype(np.uint8)
    flags = fedavg.DataConfig(image_encoder=folder)
    data = fedavg.from_arrays(x, y, np.resize(["a", "b"], 60), x_test=x, y_test=y, config=flags)
    result = fedavg.train(data, None, config := fedavg.TrainConfig(rounds=20), tmp_path / "run")
    assert result.final_accuracy == 1
    seen = []
    backbone = result.model.get_layer(pretrained.NAME)
    backbone.call = lambda images, call=backbone.call, **k: seen.append(images) or call(images, **k)
    result.model(x[:1] / np.float32(255))
    del backbone.call
    resized = Image.fromarray(x[0]).resize((30, 20), Image.BICUBIC).crop((7, 2, 23, 18))
    expected = (np.asarray(resized) / 255 - [0.4, 0.5, 0.6]) / [0.2, 0.25, 0.3]
    assert_allclose(keras.tree.flatten(seen)[0][0], expected, atol=0.025)  # Pillow rounds twice.
    serve_to(device_python, tmp_path, None, data, config)
    assert_allclose(saved_weights("served"), flat(result.model.get_weights()), atol=1e-3)


def test_mistakes_are_named(tmp_path, bert, monkeypatch):
    table = encoders.reviews()
    for flags, words in [
        ({"text_encoder": "org/name"}, "write hf://org/name"),
        ({"text_encoder": tmp_path}, "needs the files"),
        ({"text_encoder": encoders.vit(tmp_path / "vit")}, "is for --image_encoder"),
        ({"text_encoder": bert, "ignore_columns": "text"}, "needs a column of text"),
        ({"image_encoder": bert}, "grey or RGB images"),
        ({"lora_rank": 2}, "needs --text_encoder"),
    ]:
        flags = flags if "ignore_columns" in flags else flags | {"text_columns": "text"}
        with pytest.raises(fedavg.FedAvgError, match=words):
            fedavg.from_dataframe(table, "y", config=fedavg.DataConfig(**flags))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(fedavg.FedAvgError, match="Connect to the internet once"):
        hub.find("hf://nobody/nothing")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(fedavg.FedAvgError, match=r"pip install '.\[pretrained\]'"):
        hub.find(MINILM)


@pytest.mark.long
def test_a_real_encoder_beats_hashed_words_on_few_sentences(tmp_path, real_data):
    lines = (real_data / "tables/sentences/amazon_cells_labelled.txt").read_text().splitlines()
    text, y = zip(*(line.rsplit("\t", 1) for line in lines[:300]), strict=True)
    flags = fedavg.DataConfig(text_encoder=MINILM, test_fraction=0.5, num_clients=3)
    data = fedavg.from_dataframe({"text": text, "y": y}, "y", config=flags)
    assert len(data.spec.encoder["revision"]) == 40
    assert fedavg.train(data, None, None, tmp_path).final_accuracy > 0.8
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 120e6


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        MINILM,
        "google-bert/bert-base-multilingual-cased",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "FacebookAI/roberta-base",
    ],
)
def test_java_gives_the_reference_ids_of_real_tokenisers(java, real_data, name):
    path = Path(hf_hub_download(name.removeprefix("hf://"), "tokenizer.json"))
    texts = [
        *encoders.TEXTS,
        *(real_data / "tables/sentences/imdb_labelled.txt").read_text().split("\n"),
    ]
    found = java.ask("tokens", file=path, texts=texts, length=64)["ids"]
    assert found == reference_ids(path.parent, texts, 64)
