"""The client's HTTP, against mock sites and a forward proxy on loopback."""

import base64
import random
import select
import socket
import sys
import time
import types

import pytest
from serving import TOKEN, Processes, assert_all_finish, serve_beside, site, tls_flags
from support import blobs, csv_rows

import tff_fedavg as fedavg
from tflite_client.client import DeviceClient
from tflite_client.connection import Connection


def test_a_client_joins_through_a_forward_proxy(tmp_path, monkeypatch):
    data, tunnels = fedavg.from_arrays(**blobs([20])), []
    login = "Basic " + base64.b64encode(b"site:p@ss").decode()

    def tunnel(call):
        if call.headers["Proxy-Authorization"] != login:
            return 407, {}, b""
        tunnels.append(str(call.headers))
        with socket.create_connection(("127.0.0.1", call.path.rpartition(":")[2])) as server:
            call.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {server: call.connection, call.connection: server}
            while block := (end := select.select(other, [], [])[0][0]).recv(2**16):
                other[end].sendall(block)

    def work(url):
        flags = f"--ca_file={tmp_path}/cert.pem", f"--token_file={tmp_path}/token"
        with Processes(tmp_path) as processes, site(tunnel) as port:
            monkeypatch.setenv("HTTPS_PROXY", f"http://site:wrong@127.0.0.1:{port}")
            with pytest.raises(fedavg.FedAvgError, match=r"proxy: .*407") as refusal:
                Connection(url, patience=0).request("GET", "/healthz")
            assert "wrong" not in str(refusal.value)
            with monkeypatch.context() as bypassing:
                bypassing.setenv("NO_PROXY", "127.0.0.1")
                assert Connection(url, None, flags[0][10:]).request("GET", "/healthz").status == 200
            monkeypatch.setenv("HTTPS_PROXY", f"site:p%40ss@127.0.0.1:{port}")
            examples = data.train.examples(0)
            assert_all_finish(processes.python_client(sys.executable, url, "a", *examples, *flags))

    secrets = dict(flag[2:].split("=") for flag in tls_flags(tmp_path))
    config = fedavg.TrainConfig(rounds=2)
    serve_beside(
        work, tmp_path / "run", "linear", data.spec, config, clients_per_round=1, **secrets
    )
    assert [row["examples"] for row in csv_rows("run/metrics.csv")] == ["20", "20"]
    assert len(tunnels) > 8
    assert TOKEN not in "".join(tunnels)


def test_an_answer_that_is_cut_short_or_too_long_is_not_taken():
    def answer(call):
        return 200, {"Content-Length": 9} if call.path == "/cut" else {}, b"x" * int(call.body)

    with site(answer) as port:
        connection = Connection(f"http://127.0.0.1:{port}", patience=0)
        with pytest.raises(fedavg.FedAvgError, match="No answer"):
            connection.request("PUT", "/cut", b"8")
        with pytest.raises(fedavg.FedAvgError, match="over 70,000 bytes"):
            connection.request("PUT", "/long", b"70001", limit=70_000)


def test_retry_after_and_redirects_are_honoured_and_secrets_stay_with_their_host():
    times = []

    def answer(call):
        times.append(time.monotonic())
        elsewhere = f"http://localhost:{call.server.server_port}/echo"
        places = {
            "/moved": "/echo",
            "/loop": "/loop",
            "/away": elsewhere,
            "/ftp": "ftp://localhost/",
        }
        if len(times) == 1:
            return 503, {"Retry-After": 1}, b""
        if call.path in places:
            return 301, {"Location": places[call.path]}, b""
        return 200, {}, call.body + call.headers.get("Authorization", "").encode()

    with site(answer) as port:
        connection = Connection(f"http://127.0.0.1:{port}", TOKEN, patience=0.1)
        assert connection.request("PUT", "/moved", b"x").body == b"xBearer " + TOKEN.encode()
        assert times[1] - times[0] >= 1
        assert connection.request("PUT", "/away", b"x").body == b"x"
        for path, message in (("/loop", "more than 5 times"), ("/ftp", "not https")):
            with pytest.raises(fedavg.FedAvgError, match=message):
                connection.request("GET", path)


def test_a_client_that_has_joined_waits_out_a_long_absence_and_one_that_has_not_gives_up(
    tmp_path, monkeypatch
):
    clock, waits = [0.0], []

    def sleep(seconds):
        clock[0] += seconds
        waits.append(seconds)

    def answer(call):
        if call.path != "/v1/checkin":
            return 404, {}, b""
        if not waits:
            return 200, {}, b'{"status": "wait", "retry_after": [1, 1]}'
        return (502, {}, b"") if clock[0] < 3600 else (200, {}, b'{"status": "done", "final": {}}')

    fake = types.SimpleNamespace(sleep=sleep, monotonic=lambda: clock[0])
    for module in ("connection", "client"):
        monkeypatch.setattr(f"tflite_client.{module}.time", fake)
    with site(answer) as port:

        def run(**patience):
            connection = Connection(f"http://127.0.0.1:{port}", **patience)
            return DeviceClient(connection, "a", ([[0.0]], [0]), tmp_path).run()

        seeded = random.getstate()
        assert run() == 0
        assert random.getstate() == seeded  # A model that is built meanwhile draws from it.
        assert waits[1] <= 0.25
        assert 30 < max(waits) <= 60
        clock[0] = 0
        with pytest.raises(fedavg.FedAvgError, match=r"No answer from .* in 60 s"):
            run()
        waits.clear()
        with pytest.raises(fedavg.FedAvgError, match=r"No answer from .* in 90 s"):
            run(patience=90)
