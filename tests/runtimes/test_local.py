import threading

from support import blobs, saved_weights, train

import tff_fedavg as fedavg
from tff_fedavg.runtimes import local
from tff_fedavg.runtimes.compiled import Pieces


def test_clients_of_a_large_model_share_the_cores_and_give_the_same_weights(tmp_path, monkeypatch):
    data, threads, plain = fedavg.from_arrays(**blobs()), set(), Pieces.train
    train(data, "linear", tmp_path / "small", rounds=2, workers=2)
    monkeypatch.setattr(local, "_BYTES_A_CORE", 64)  # The model has 72.
    monkeypatch.setattr(Pieces, "train", lambda *a: threads.add(threading.get_ident()) or plain(*a))
    train(data, "linear", tmp_path / "large", rounds=2, workers=2)
    assert len(threads) == 1
    assert (saved_weights("large") == saved_weights("small")).all()
