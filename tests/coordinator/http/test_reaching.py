"""A server beyond loopback with no set-up, and a bundle's way over a bad link."""

import contextlib
import gzip
import http.client
import json
import re
import stat
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from serving import Processes, assert_all_finish, request, site
from support import assert_refused, blobs, cli, wait_for

from tflite_client.bundle_cache import fetch_bundle
from tflite_client.connection import Connection, NoAnswerError

X, Y = blobs()["x"], blobs()["y"]
FLAGS = "--model=2nn", "--input_shape=5", "--num_classes=3", "--rounds=1"
CUT = 30_000


@pytest.mark.slow
def test_a_server_makes_its_own_credentials_and_prints_the_line_for_sites(
    tmp_path, java, processes
):
    def start(port=0):
        # This name is not on the list of loopback's, though it leads there.
        server = processes.serve(*FLAGS, "--clients_per_round=2", "--host=127.1", port=port)
        line = wait_for(lambda: re.search("^tff-fedavg-client (.*)", server.output(), re.M))[1]
        return server, dict(word.split("=") for word in line.split())

    def words(**changes):
        return [f"{flag}={changes.get(flag[2:], value)}" for flag, value in own.items()]

    np.savez(tmp_path / "own.npz", x=X, y=Y)
    first, printed = start()
    first.crash()
    server, again = start(first.port)
    assert again == printed
    own = printed | {"--dataset": tmp_path / "own.npz", "--cache_dir": tmp_path / "cache"}
    assert_refused(cli("client", *words(pin="0" * 64)), "is not that of --pin")
    assert_refused(cli("client", *words(token="x" * 20)), "refused the enrolment token")
    unpinned = [word for word in words() if "--pin" not in word]
    assert_refused(cli("client", *unpinned), "is not trusted")

    def phone(pin):
        return java.client(processes, own["--server"], "phone", X, Y, token=own["--token"], pin=pin)

    assert (misled := phone("0" * 64)).wait(60) == 1
    assert "certificate is not trusted" in misled.output()
    program = Path(sys.executable).with_name("tff-fedavg-client")
    assert_all_finish(processes.start(program, *words()), phone(own["--pin"]), server)
    secrets = [tmp_path / "run/credentials" / name for name in ("token", "server.pem")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in secrets} == {0o600}
    for path in set((tmp_path / "run").rglob("*")) - set(secrets):
        assert path.is_dir() or own["--token"].encode() not in path.read_bytes()


def test_a_bundle_comes_compressed_and_goes_on_after_every_cut(tmp_path, java):
    sent, link = [], types.SimpleNamespace(answers=float("inf"))

    def cutting(call):
        if call.path.endswith("model.tflite.gz") and len(sent) >= link.answers:
            return 502, {}, b""
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", int(server.port))
        ) as onward:
            onward.request(call.command, call.path, call.body or None, dict(call.headers))
            body = (answer := onward.getresponse()).read()
        headers = {
            name: answer.headers[name] for name in ("Content-Range",) if name in answer.headers
        }
        if "model.tflite" in call.path:
            sent.append(len(body[:CUT]))
            return answer.status, {**headers, "Content-Length": len(body)}, body[:CUT]
        return answer.status, headers, body

    with Processes(tmp_path) as processes, site(cutting) as port:
        server = processes.serve(*FLAGS, "--clients_per_round=1")
        name = json.loads(request(server, "GET", "/v1/model")[1])["bundle"]
        model = (tmp_path / "run/bundle/model.tflite").read_bytes()
        path, url = f"/v1/bundles/{name}/model.tflite", f"http://127.0.0.1:{port}"
        packed = request(server, "GET", f"{path}.gz")[1]
        assert gzip.decompress(packed) == request(server, "GET", path)[1] == model
        assert 3 * CUT < len(packed) < len(model)
        assert request(server, "GET", path, Range="bytes=-9") == (206, model[-9:])
        assert request(server, "GET", path, Range=f"bytes={len(model)}-")[0] == 416

        link.answers = 2
        with pytest.raises(NoAnswerError):
            fetch_bundle(Connection(url, patience=0), name, tmp_path / "cache")
        link.answers = float("inf")
        bundle = fetch_bundle(Connection(url, patience=0), name, tmp_path / "cache")
        assert (bundle.model_path.read_bytes(), sum(sent)) == (model, len(packed))

        (part := tmp_path / "damaged" / name / "model.tflite.gz.part").parent.mkdir(parents=True)
        part.write_bytes(b"not the start of it")
        assert (
            fetch_bundle(Connection(server.url), name, tmp_path / "damaged").model_path.read_bytes()
            == model
        )

        sent.clear()
        assert_all_finish(java.client(processes, url, "phone", X, Y), server)
        assert sum(sent) == len(packed)
