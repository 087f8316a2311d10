"""Each dataset format, from real files where there are some."""

import gzip
import json
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image
from support import blobs, load

import tff_fedavg as fedavg
from tff_fedavg.data import characters, limits, plays
from tff_fedavg.models.loading import build_model


def test_the_sample_is_real_mnist(mnist):
    data = load("mnist_sample")
    assert (data.train.num_examples, data.test.num_examples) == (4000, 1000)
    labels = {image.tobytes(): label for image, label in zip(*mnist, strict=True)}
    x, y = data.train.examples(0)
    assert [labels[image.tobytes()] for image in x] == y.tolist()


def test_mnist_from_idx_files_and_by_writer(real_data, mnist):
    assert mnist[1][:5].tolist() == [5, 0, 4, 1, 9]
    assert mnist[0].mean() / 255 == pytest.approx(0.1307, abs=1e-4)
    data = load("mnist", data_dir=real_data / "mnist")
    assert (data.config.partition, set(data.train.sizes)) == ("iid", {600})
    data = load("mnist", data_dir=real_data / "mnist", partition="natural")
    sizes = data.train.sizes
    assert (len(sizes), sizes.min(), sizes.max(), data.test.num_examples) == (539, 19, 131, 10_000)


@pytest.mark.parametrize("damage", ["packed", "unpacked", "missing"])
def test_a_truncated_idx_file_is_named(real_data, tmp_path, damage):
    for path in (real_data / "mnist").iterdir():
        (tmp_path / path.name).symlink_to(path)
    path = tmp_path / "t10k-labels-idx1-ubyte.gz"
    content = path.read_bytes()
    path.unlink()
    if damage != "missing":
        path.write_bytes((content if damage == "packed" else gzip.decompress(content))[:-20])
    with pytest.raises(fedavg.FedAvgError, match=path.name):
        load("fashion_mnist", data_dir=tmp_path)


def test_cifar_batches_are_channel_planes(tmp_path):
    records = np.random.default_rng(0).integers(0, 10, (4, 3073), np.uint8)
    for name in [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]:
        records.tofile(tmp_path / f"{name}.bin")
    x, y = load("cifar10", data_dir=tmp_path).test.examples(0)
    assert (y == records[:, 0]).all()
    assert (x[:, 5, 7, 2] == records[:, 1 + 2 * 1024 + 5 * 32 + 7]).all()
    records[:3].tofile(tmp_path / "data_batch_4.bin")
    with pytest.raises(fedavg.FedAvgError, match=r"data_batch_4\.bin is truncated"):
        load("cifar10", data_dir=tmp_path)


def test_npz_groups_clients_and_maps_text_labels(tmp_path):
    x = np.arange(8, dtype=np.uint8).reshape(4, 2)
    np.savez(tmp_path / "a.npz", x=x, y=["b", "a", "b", "c"], client=["7", "007", "7", "007"])
    data = load("a.npz")
    assert (data.train.client_ids, data.spec.class_names) == (["007", "7"], ("a", "b", "c"))
    assert data.train.examples(0)[0].tolist() == [[2, 3], [6, 7]]
    assert data.test is None
    content = (tmp_path / "a.npz").read_bytes()
    (tmp_path / "a.npz").write_bytes(content[:-40])
    with pytest.raises(fedavg.FedAvgError, match=r"a\.npz"):
        load("a.npz")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: {"y": a["y"] - 1}, "label -1"),
        (lambda a: {"y": a["y"] + 0.5}, "whole class numbers"),
        (lambda a: {"y": a["y"] + 10**6}, "labels run from 0 to"),
        (lambda a: {"y": a["y"][1:]}, "47 examples"),
        (lambda a: {"x": a["x"] * np.inf}, "infinity"),
        (lambda a: {"x": a["x"].astype(object)}, "a.npz"),
        (lambda a: {"client": a["client"][1:]}, "client ids"),
        (lambda a: {"x_test": a["x_test"][:, 1:]}, "shape"),
        (lambda a: {"x_test": a["x_test"].astype("u1")}, "divided by 255"),
        (lambda a: {"x": a["x"][:0], "y": a["y"][:0], "client": a["client"][:0]}, "no training"),
    ],
)
def test_bad_arrays_are_refused(tmp_path, change, message):
    arrays = blobs()
    np.savez(tmp_path / "a.npz", **{**arrays, **change(arrays)})
    with pytest.raises(fedavg.FedAvgError, match=message):
        load("a.npz")


def test_data_that_would_not_fit_in_memory_is_refused():
    with pytest.raises(fedavg.FedAvgError, match="half of the free memory"):
        limits.require_memory(2**50, "big.npz")


def test_leaf_femnist(real_data, tmp_path):
    data = load(real_data / "femnist")
    assert (len(data.train), data.train.num_examples, data.test.num_examples) == (105, 14708, 1685)
    assert (data.spec.num_classes, data.spec.input_shape) == (62, (28, 28, 1))
    content = gzip.decompress(min((real_data / "femnist/train").iterdir()).read_bytes())
    user, record = next(iter(json.loads(content)["user_data"].items()))
    x, y = data.train.examples(data.train.client_ids.index(user))
    assert y.tolist() == record["y"]
    np.testing.assert_allclose(1 - x.reshape(len(x), -1), record["x"], atol=1e-6)
    (tmp_path / "train").mkdir()
    (tmp_path / "train/part.json").write_bytes(content)
    digits = load(tmp_path, emnist_classes=10).train
    assert digits.labels(digits.client_ids.index(user)).tolist() == [k for k in y if k < 10]
    (tmp_path / "train/part.json").write_bytes(content[:-99])
    with pytest.raises(fedavg.FedAvgError, match=r"part\.json"):
        load(tmp_path)


def decoded(population, client):
    x, y = population.examples(client)
    assert (x.ravel()[1:] == y.ravel()[:-1])[y.ravel()[1:] >= 0].all()
    return "".join(characters.VOCABULARY[code] for code in y[y >= 0])


def test_plays_are_split_by_role_and_by_time(tmp_path):
    speeches = "".join(f"ANNE.\nLine {n}.\n\nOld Bob.\nReply {n}\n\n" for n in range(1, 5))
    (tmp_path / "play.txt").write_text(
        f"A PLAY\n\nDramatis Personae.\n\nANNE, a queen\n\nACT I.\n\n{speeches}"
        "ANNE\nStay, [Aside.] sir,\n\n[Exit\nBOB.]\n\n  and go.\n\nSCENE II. A hall\n\nCY. Once.\n"
    )
    data = load("shakespeare", data_dir=tmp_path)
    assert data.train.client_ids == ["play/ANNE", "play/OLD BOB"]
    assert decoded(data.train, 0) == "<start>".join(f"Line {n}.<end>" for n in range(1, 5))
    assert decoded(data.test, 0) == "Stay, sir, and go.<end>"
    assert decoded(data.test, 1) == "Reply 4<end>"


def test_every_real_play_is_read(real_data):
    for path in plays.find_plays(real_data / "shakespeare"):
        text = path.read_text()
        roles = plays.speeches_by_role(text)
        spoken = sum(len(speech) for own in roles.values() if len(own) > 1 for speech in own)
        assert spoken > 0.75 * len(" ".join(text.split())), path.name
    data = load("shakespeare", data_dir=real_data / "shakespeare")
    assert "To be, or not to be" in decoded(data.train, data.train.client_ids.index("hamlet/HAM"))
    balanced = load(real_data / "shakespeare", partition="iid", num_clients=len(data.train)).train
    assert np.ptp(balanced.sizes) <= 1


def test_image_folders(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 5, 3), np.uint8)
    names = ["ann/cat/1.png", "ann/dog/1.PNG", "bob/cat/1.bmp", "bob/cat/2.png"]
    for name, image in zip(names, pixels, strict=True):
        (tmp_path / "train" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "train" / name)
    for name in ("ann/cat/.DS_Store", "ann/cat/Thumbs.db", "README.txt"):
        (tmp_path / "train" / name).write_text("not an image")
    data = load("train", test_fraction=0)
    assert (data.train.client_ids, data.spec.class_names) == (["ann", "bob"], ("cat", "dog"))
    assert (data.train.examples(1)[0] == pixels[2:]).all()
    shutil.copytree(tmp_path / "train", tmp_path / "test")
    assert load(tmp_path).test.sizes.tolist() == [2, 2]
    Image.new("L", (9, 9)).save(tmp_path / "test/bob/cat/3.png")
    with pytest.raises(fedavg.FedAvgError, match=r"3\.png is 9×9.*--image_size"):
        load(tmp_path)
    assert load(tmp_path, image_size=8).spec.input_shape == (8, 8, 3)
    (tmp_path / "test/bob/cat/3.png").write_text("damaged")
    with pytest.raises(fedavg.FedAvgError, match=r"3\.png as an image"):
        load(tmp_path, image_size=8)


def save_images(folder, *groups, size=(8, 8)):
    for group in groups:
        (folder / group).mkdir(parents=True)
        for index in range(3):
            Image.new("L", size, 20 * index).save(folder / group / f"{index}.png")


@pytest.mark.parametrize("name", ["test", "Val"])
def test_train_beside_test_is_a_split_and_not_two_clients(tmp_path, name):
    save_images(tmp_path, "train/dark", "train/light", f"{name}/light")
    data = load(tmp_path, num_clients=2)
    assert (data.train.client_ids, data.train.num_examples) == (["0", "1"], 6)
    assert data.test.labels(0).tolist() == [1, 1, 1]


def test_photos_are_refused_until_they_get_a_size(tmp_path):
    save_images(tmp_path, "phone/cat", "phone/dog", size=(4032, 3024))
    with pytest.raises(fedavg.FedAvgError, match=r"4032×3024.*--image_size"):
        load(tmp_path)
    with pytest.raises(fedavg.FedAvgError, match=r"GiB to train.*--image_size"):
        build_model("2nn", fedavg.DataSpec((40_000, 40_000, 3), 2))


def test_kerass_names_are_read_and_bits_in_bytes_are_refused(tmp_path):
    x, y, path = np.eye(4, dtype=np.uint8), np.arange(4) % 2, tmp_path / "keras.npz"
    np.savez(path, x_train=x * 255, y_train=y, x_test=x[:1], y_test=y[:1])
    assert (load(path).train.num_examples, load(path).test.num_examples) == (4, 1)
    np.savez(path, x=x, y=y)
    with pytest.raises(fedavg.FedAvgError, match=r"all 0 or 1\. Save them as float32"):
        load(path)
    np.savez(path, x=x * 255, y=y, sample_weight=y)
    assert load(path).spec.is_weighted


def write_leaf(folder, x, y, surplus=0):
    for split in ("train", "test"):
        (folder / split).mkdir(parents=True)
        content = {
            "users": ["u"],
            "num_samples": [len(y) + surplus],
            "user_data": {"u": {"x": x, "y": y}},
        }
        (folder / split / "all.json").write_text(json.dumps(content))
    return folder


def test_leafs_shakespeare_sent140_and_celeba(tmp_path, caplog):
    plays = load(write_leaf(tmp_path / "plays", ["to be", "o be "], [" ", "o"], surplus=79))
    assert plays.test.num_examples == 2
    assert "`num_samples` is wrong for 1 users" in caplog.text
    tweets = [["1", "Mon Apr 06", "NO_QUERY", "u", text] for text in ("so sad", "so very glad")]
    data = load(write_leaf(tmp_path / "tweets", tweets, [0, 1]))
    assert (data.test.x[:, :8] > 0).sum(1).tolist() == [2, 3]
    assert (data.test.client_ids, data.test.y.tolist()) == (["u"], [0, 1])
    write_leaf(tmp_path / "faces", ["2.png", "1.png"], [1, 0])
    with pytest.raises(fedavg.FedAvgError, match="raw/img_align_celeba"):
        load("faces")
    save_images(tmp_path, "faces/raw/img_align_celeba", size=(17, 21))
    x, y = load("faces").train.examples(0)
    assert (x.shape, x[:, 0, 0, 0].tolist(), y.tolist()) == ((2, 84, 84, 1), [40, 20], [1, 0])


@pytest.mark.parametrize("protocol", [2, 5])
def test_cifars_python_batches_are_read_and_run_no_code(tmp_path, protocol):
    (folder := tmp_path / "cifar-10-batches-py").mkdir()
    planes = np.repeat(np.array([[1, 2, 3]], np.uint8), 1024, 1)
    for name in [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]:
        (folder / name).write_bytes(pickle.dumps({b"data": planes, b"labels": [7]}, protocol))
    x, y = load("cifar10", data_dir=tmp_path).test.examples(0)
    assert (x[0, 5, 9].tolist(), y.tolist()) == ([1, 2, 3], [7])
    (folder / "test_batch").write_bytes(pickle.dumps(print))
    with pytest.raises(fedavg.FedAvgError, match="print, which is no array"):
        load("cifar10", data_dir=tmp_path)
