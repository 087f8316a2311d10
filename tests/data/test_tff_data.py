"""TFF's files and ClientData, TFDS, and downloads."""

import contextlib
import lzma
import socket
import sqlite3

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from serving import hosting
from support import blobs, load

import tff_fedavg as fedavg
from tff_fedavg.data import characters, downloads
from tff_fedavg.imports.tff import tff


def write_database(path, rows, indexed=False):
    """`rows` are (split, client, features), in the schema that TFF's SqlClientData documents."""
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "CREATE TABLE examples (split_name TEXT, client_id TEXT, serialized_example_proto BLOB)"
        )
        for split, client, features in rows:
            features = {name: tf.train.Feature(**value) for name, value in features.items()}
            proto = tf.train.Example(features={"feature": features}).SerializeToString()
            database.execute("INSERT INTO examples VALUES (?, ?, ?)", (split, client, proto))
        database.execute(
            "CREATE TABLE client_metadata AS SELECT client_id, split_name, "
            "COUNT(*) AS num_examples FROM examples GROUP BY 1, 2"
        )
        if indexed:
            database.execute("CREATE INDEX by_client ON examples (client_id)")


def emnist_rows():
    random = np.random.default_rng(0)
    for split in ("all_train", "all_test", "digits_only_train", "digits_only_test"):
        for index in range(12):
            label = int(random.integers(62 if split.startswith("all") else 10))
            pixels = {"float_list": {"value": random.random(784)}}
            features = {"pixels": pixels, "label": {"int64_list": {"value": [label]}}}
            yield split, f"f{index * 7 % 5}", features


@pytest.mark.parametrize(("classes", "indexed"), [(10, True), (62, False)])
def test_emnist_equals_tffs_own_loader(tmp_path, classes, indexed):
    write_database(tmp_path / "emnist_all.sqlite", emnist_rows(), indexed)
    data = load("emnist", data_dir=tmp_path, emnist_classes=classes)
    theirs = tff.simulation.datasets.emnist.load_data(classes == 10, cache_dir=str(tmp_path))
    assert data.spec.num_classes == classes
    for ours, reference in zip((data.train, data.test), theirs, strict=True):
        assert ours.client_ids == reference.client_ids
        for client, name in enumerate(ours.client_ids):
            (batch,) = reference.create_tf_dataset_for_client(name).batch(99).as_numpy_iterator()
            x, y = ours.examples(client)
            assert (x[..., 0] == 1 - batch["pixels"]).all()
            assert (y == batch["label"]).all()


def test_emnist_is_read_a_client_at_a_time(tmp_path):
    rows = [*emnist_rows(), ("all_train", "f1'; --", {})]
    write_database(tmp_path / "emnist_all.sqlite", rows)
    train = load("emnist", data_dir=tmp_path).train
    assert len(train.labels(0)) == 3
    with pytest.raises(fedavg.FedAvgError, match=r"emnist_all\.sqlite"):
        train.examples(train.client_ids.index("f1'; --"))


def test_tffs_shakespeare_from_a_packed_file(tmp_path):
    texts = [("train", "To be"), ("train", "or not"), ("test", "é")]
    rows = [(s, "HAMLET", {"snippets": {"bytes_list": {"value": [t.encode()]}}}) for s, t in texts]
    write_database(tmp_path / "plain", rows)
    (tmp_path / "shakespeare.sqlite.lzma").write_bytes(
        lzma.compress((tmp_path / "plain").read_bytes())
    )
    data = load("shakespeare", data_dir=tmp_path)
    for split, text in ((data.train, "To be<end><start>or not<end>"), (data.test, "<other><end>")):
        assert "".join(characters.VOCABULARY[c] for c in split.labels(0)[0] if c >= 0) == text


@pytest.fixture
def served(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "site").mkdir()
    with hosting(tmp_path / "site") as origin:
        yield tmp_path / "site/d.sqlite.lzma", f"{origin}/d.sqlite.lzma"


def test_a_broken_download_is_never_taken_for_a_cached_one(served, tmp_path):
    (file, url), cache, content = served, tmp_path / "cache", np.random.bytes(99_999)
    with pytest.raises(fedavg.FedAvgError, match=r"HTTP 404.*--data_dir"):
        downloads.fetch_lzma(url, cache)
    for broken, message in (
        (lzma.compress(content)[:-99], "truncated"),
        (b"<html>" * 9, "damaged"),
    ):
        file.write_bytes(broken)
        with pytest.raises(fedavg.FedAvgError, match=message):
            downloads.fetch_lzma(url, cache)
        assert not list(cache.iterdir())
    file.write_bytes(lzma.compress(content, lzma.FORMAT_ALONE))
    assert downloads.fetch_lzma(url, cache).read_bytes() == content
    file.unlink()
    assert downloads.fetch_lzma(url, cache).read_bytes() == content


def test_a_silent_server_is_an_error_not_a_wait(tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", (0.3, 0.3))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{silent.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        for dataset in ("emnist", "fashion_mnist"):
            with pytest.raises(fedavg.FedAvgError, match=r"Cannot download.*--data_dir"):
                load(dataset, data_dir=tmp_path)


def test_a_prepared_tfds_dataset(tmp_path):
    x, y = load("mnist_sample").test.examples(0)
    x, y = x[::20], y[::20].astype(np.int64)
    features = {
        "image": tfds.features.Image(shape=(28, 28, 1)),
        "label": tfds.features.ClassLabel(num_classes=10),
    }

    class Digits(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            described = tfds.features.FeaturesDict(features)
            return tfds.core.DatasetInfo(
                builder=self, features=described, supervised_keys=("image", "label")
            )

        def _split_generators(self, _):
            rows = {"train": range(40), "test": range(40, 50)}
            return {name: self._generate_examples(part) for name, part in rows.items()}

        def _generate_examples(self, rows):
            return ((row, {"image": x[row], "label": y[row]}) for row in rows)

    Digits(data_dir=tmp_path).download_and_prepare()
    data = load("tfds:digits", data_dir=tmp_path, num_clients=4)
    read = {
        (image.tobytes(), label)
        for image, label in zip(*data.train.pooled().examples(0), strict=True)
    }
    assert read == {(x[row].tobytes(), y[row]) for row in range(40)}
    assert data.test.num_examples == 10
    assert load("tfds:digits", data_dir=tmp_path, image_size=14).spec.input_shape == (14, 14, 1)
    for name, message in (("no_such_set", "no dataset named"), ("imdb_reviews", "images")):
        with pytest.raises(fedavg.FedAvgError, match=message):
            load(f"tfds:{name}", data_dir=tmp_path)


def test_client_data_comes_in_and_goes_out():
    synthetic = tff.simulation.datasets.emnist.get_synthetic()
    data = fedavg.from_client_data(synthetic, synthetic)
    assert (data.spec.input_shape, data.spec.num_classes) == ((28, 28), 10)
    assert data.train.client_ids == synthetic.client_ids

    original = fedavg.from_arrays(**blobs())
    exported = fedavg.to_client_data(original.train)
    assert len(list(exported.create_tf_dataset_from_all_clients())) == 47
    assert "x=float32[5]" in str(exported.dataset_computation.type_signature)
    assert fedavg.from_client_data(exported).train.in_memory().fingerprint() == (
        original.train.fingerprint()
    )
    with pytest.raises(fedavg.FedAvgError, match="labels run from 0 to 1"):
        fedavg.from_client_data(exported, num_classes=2)
