"""Devices that misbehave, by hand, against a real coordinator."""

import html
import json
import shutil
import socket

import numpy as np
import pytest
from numpy.testing import assert_allclose
from prometheus_client.parser import text_string_to_metric_families
from serving import Device, Processes, request
from support import blobs, csv_rows, run, wait_for

SIZE = 5 * 200 + 200 + 200 * 200 + 200 + 200 * 3 + 3
ACCEPTED = (200, "accepted")


def flags(folder):
    np.savez(folder / "test.npz", x_test=blobs()["x_test"], y_test=blobs()["y_test"])
    settings = "--clients_per_round=2 --over_selection=1.5 --round_seconds=8 --upload_seconds=2"
    return [
        f"--dataset={folder}/test.npz",
        *settings.split(),
        "--max_examples=1000",
        "--clip_norm=5",
    ]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with Processes(folder) as processes:
        started = processes.serve(*flags(folder))
        started.rows = lambda: csv_rows(folder / "run/metrics.csv")
        yield started
        assert "Traceback" not in started.output()


def newest_weights(server):
    return np.frombuffer(request(server, "GET", "/v1/model/weights")[1], "<f4")


def refusals(server):
    families = text_string_to_metric_families(request(server, "GET", "/metrics")[1].decode())
    (family,) = (one for one in families if one.name == "fedavg_refused")
    return {sample.labels["reason"]: sample.value for sample in family.samples}


def begin_upload(server, device, extra=""):
    stream = socket.create_connection(("127.0.0.1", int(server.port)), timeout=10)
    stream.sendall(
        f"PUT /v1/report HTTP/1.1\r\nHost: localhost\r\nX-Assignment: {device.task['token']}\r\n"
        f"X-Examples: 1\r\nX-Loss: 1\r\nContent-Length: {4 * SIZE}\r\n{extra}\r\n".encode()
    )
    return stream


def commit(server, first, second, deltas=(0.001, 0.005)):
    """Reports from two devices with 1 and 3 examples. Returns the change in the model."""
    start, count = first.weights(), len(server.rows())
    assert first.report(np.full(SIZE, deltas[0]), 1) == ACCEPTED
    assert second.report(np.full(SIZE, deltas[1]), 3) == ACCEPTED
    wait_for(lambda: len(server.rows()) == count + 1)
    return newest_weights(server) - start


def devices(server, *names):
    return [Device(server, name).assigned() for name in names]


def test_a_report_counts_once_and_a_late_one_is_refused_before_its_upload(server):
    first, second, late = devices(server, "a", "b", "c")
    assert {first.check_in()["token"] for _ in range(20)} == {first.task["token"]}
    assert Device(server, "d").check_in()["status"] == "wait"
    assert first.report(np.full(SIZE, 0.001)) == ACCEPTED
    assert first.check_in()["status"] == "wait"
    assert_allclose(commit(server, first, second), 0.004, atol=1e-7)
    assert first.report(np.full(SIZE, 9.0), 900) == ACCEPTED
    with begin_upload(server, late, "Expect: 100-continue\r\n") as stream:
        assert stream.recv(12) == b"HTTP/1.1 410"
    assert late.report(np.zeros(SIZE)) == (410, "late")
    late.headers["X-Assignment"] = "made-up"
    assert late.report(np.zeros(SIZE)) == (410, "stale")
    row = server.rows()[-1]
    assert (row["clients"], row["examples"], row["selected"], row["dropped"]) == (
        "2",
        "4",
        "3",
        "1",
    )


def test_garbage_is_refused_and_counted_and_frees_its_place(server):
    good = np.zeros(SIZE)
    cases = [
        (good[1:], 1, "wrong_size"),
        (b"x" * 2_000_000, 1, "wrong_size"),
        (good + np.nan, 1, "not_finite"),
        (good + 1e38, 1, "not_finite"),
        (good, -1, "bad_example_count"),
        (good, 1001, "bad_example_count"),
        (good, "many", "malformed"),
    ]
    for index, (body, examples, reason) in enumerate(cases):
        (device,) = devices(server, f"bad{index}")
        assert device.report(body, examples)[1] == device.report(good)[1] == reason
        assert refusals(server)[reason] >= 1
    for body in (
        b"\xff",
        b"[" * 4000,
        b"[]",
        b'{"client_id": 7}',
        b'{"client_id": "\\ud800"}',
        b" " * 9999,
    ):
        status, _ = request(server, "POST", "/v1/checkin", body, Content_Type="application/json")
        assert status in (400, 413)
    assert_allclose(commit(server, *devices(server, "e", "f")), 0.004, atol=1e-7)
    assert server.rows()[-1]["rejected"] == "7"


def test_a_cut_or_slow_upload_stalls_nobody_and_can_be_retried(server):
    cut, slow, honest = devices(server, "g", "h", "i")
    with begin_upload(server, cut) as stream:
        stream.sendall(b"\x7f" * 5000)
    with begin_upload(server, slow, "Expect: 100-continue\r\n") as stream:
        assert stream.recv(100).startswith(b"HTTP/1.1 100")
        stream.sendall(b"\x7f")
        assert_allclose(commit(server, cut, honest), 0.004, atol=1e-7)
        assert stream.recv(12) == b"HTTP/1.1 408"


def test_too_few_reports_abandon_the_round_and_large_updates_are_clipped(server):
    (lonely,) = devices(server, "j")
    start = lonely.weights()
    assert lonely.report(np.full(SIZE, 0.01)) == ACCEPTED
    wait_for(lambda: "abandoned" in server.output())
    first, second = devices(server, "k", "l")
    assert first.task["round"] == lonely.task["round"]
    assert (first.weights() == start).all()
    assert np.linalg.norm(commit(server, first, second, (100, 100))) == pytest.approx(5, 1e-3)
    assert server.rows()[-1]["abandoned"] == "1"


def test_a_device_is_only_assigned_work_that_it_can_do(server):
    def check_in(**more):
        body = json.dumps({"client_id": "limited", **more})
        status, answer = request(
            server, "POST", "/v1/checkin", body, Content_Type="application/json"
        )
        return status, json.loads(answer)

    refusal = {"status": "refused", "reason": "upgrade_needed", "missing": ["bundle_1"]}
    assert check_in(capabilities=["bundle_9", "compression"]) == (409, refusal)
    assert check_in(capabilities="bundle_1")[0] == 400
    assert "Turning away devices that lack" in server.output()


def test_web_pages_and_proxied_strangers_are_kept_out(server):
    body = json.dumps({"client_id": "x"})
    assert request(server, "POST", "/v1/checkin", body, Content_Type="text/plain")[0] == 415
    assert request(server, "GET", "/v1/model", Host="rebound.example")[0] == 403
    assert request(server, "GET", "/status.json", X_Forwarded_For="192.0.2.1")[0] == 403
    assert request(server, "GET", "/healthz") == (200, b'{"status": "ok"}')


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_the_status_page_shows_client_ids_as_text(server, tmp_path):
    name = "<img src=x onerror=document.title=1><b>bold</b>"
    commit(server, *devices(server, name, "m"))
    page = run(
        *("chromium", "--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path}"),
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        *("--virtual-time-budget=1500", "--dump-dom", server.url),
    ).stdout
    assert f"<td>{html.escape(name)}</td>" in page
    assert "<img" not in page
    assert f"Round {len(server.rows()) + 1} of 100" in page
    assert '<polyline points="' in page


@pytest.mark.slow
def test_a_restart_keeps_committed_rounds_and_forgets_the_open_one(
    tmp_path, monkeypatch, processes
):
    monkeypatch.setenv("TFF_FEDAVG_EXPORT_CACHE", "")  # The second server exports anew.
    server = processes.serve(*flags(tmp_path))
    server.rows = rows = lambda: csv_rows("run/metrics.csv")
    first, second = devices(server, "a", "b")
    start = first.weights()
    commit(server, first, second)
    (unfinished,) = devices(server, "c")
    assert unfinished.report(np.full(SIZE, 0.02)) == ACCEPTED
    server.crash()
    server = processes.serve(*flags(tmp_path), port=server.port)
    server.rows = rows
    assert second.report(np.zeros(SIZE)) == unfinished.report(np.zeros(SIZE)) == (410, "stale")
    again = devices(server, "c", "d")
    assert (again[0].task["round"], again[0].task["bundle"]) == (2, first.task["bundle"])
    commit(server, *again)
    assert_allclose(newest_weights(server) - start, 0.008, atol=1e-7)
