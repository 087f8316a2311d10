"""One coordinator with a token, as its operator meets it: keys, nginx and the status page."""

import contextlib
import http.client
import http.server
import json
import os
import re
import shutil
import socket
import time

import numpy as np
import portpicker
import pytest
from serving import TOKEN, Device, Processes, request, serve_beside, site
from support import ROOT, blobs, command, csv_rows, small_mlp, train, wait_for

import tff_fedavg as fedavg
from tflite_client import identity
from tflite_client.client import DeviceClient
from tflite_client.connection import Connection

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
FEATURES = 1200
SIZE = (FEATURES + 1) * 200 + 201 * 200 + 201 * 3
"""Its update is over nginx's 1 MB."""
X, Y = np.random.default_rng(0).normal(size=(20, FEATURES)).astype("f4"), np.arange(20) % 3


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    (folder / "token").write_text(TOKEN)
    data = fedavg.from_arrays(X, Y, Y)
    train(data, "2nn", folder / "first", learning_rate=0.02, local_epochs=3, batch_size=7)
    np.savez(folder / "test.npz", x=X, y=Y)
    flags = "--clients_per_round=1 --over_selection=20 --max_per_address=3 --upload_seconds=1"
    with Processes(folder) as processes:
        files = (
            f"--initial_run={folder}/first --dataset={folder}/test.npz --token_file={folder}/token"
        )
        started = processes.serve(*flags.split(), *files.split(), "--local_epochs=2")
        started.folder, started.processes = folder / "run", processes
        started.rounds = lambda: len(csv_rows(folder / "run/metrics.csv"))
        yield started
        assert "Traceback" not in started.output()


def open_round(server):
    return json.loads(request(server, "GET", "/status.json")[1])["round"]


def commit(server, name, change=1e-4):
    device = Device(server, name, TOKEN).assigned()
    assert device.report(np.full(SIZE, change)) == (200, "accepted")
    wait_for(lambda: open_round(server) == device.task["round"] + 1)


def test_the_initial_runs_settings_are_served_unless_a_flag_says_otherwise(server):
    task = Device(server, "first", TOKEN).assigned().task
    assert (task["learning_rate"], task["epochs"], task["batch_size"]) == (
        pytest.approx(0.02),
        2,
        7,
    )
    assert "a device receives 1.12MB and sends 1.12MB" in server.output()
    commit(server, "first")


def test_a_device_enrols_once_and_can_be_revoked(server, tmp_path, capsys):
    def check_in(cache, name, token=TOKEN, claimed=None):
        with identity.identified(
            Connection(server.url, token), name, tmp_path / cache
        ) as connection:
            message = {"client_id": claimed or name, "capabilities": []}  # So it takes no place.
            return connection.request("POST", "/v1/checkin", message).json()["reason"]

    with pytest.raises(fedavg.FedAvgError, match="enrolment token"):
        check_in("one", "=phone", None)
    assert check_in("one", "=phone") == check_in("one", "=phone", None) == "upgrade_needed"
    assert check_in("one", "=phone", None, claimed="another") == "bad_key"
    assert Device(server, "=phone", TOKEN).check_in()["reason"] == "id_in_use"
    with pytest.raises(fedavg.FedAvgError, match="another device already uses this --client_id"):
        DeviceClient(Connection(server.url, TOKEN), "=phone", (X, Y), tmp_path / "two").run()
    with (
        identity.identified(Connection(server.url), "=phone", tmp_path / "one"),
        pytest.raises(fedavg.FedAvgError, match="already in use"),
    ):
        check_in("one", "=phone")
    run = f"--run_dir={server.folder}"
    command("devices", run, "--revoke==phone")
    assert check_in("one", "=phone", None) == check_in("two", "=phone") == "revoked"
    capsys.readouterr()
    command("devices", run)
    header, row = capsys.readouterr().out.splitlines()
    assert (header, row.split(",")[0], all(row.split(","))) == (
        "id,enrolled,revoked",
        "'=phone",
        True,
    )
    command("devices", run, "--forget==phone")
    assert check_in("two", "=phone") == "upgrade_needed"


def test_of_two_copies_of_one_device_only_one_hears_accepted(server):
    first, second = (Device(server, "cloned", TOKEN).assigned() for _ in range(2))
    first.headers["X-Process"], second.headers["X-Process"] = "a", "b"
    answers = [device.report(np.zeros(SIZE)) for device in (first, second, first)]
    assert answers == [(200, "accepted"), (409, "id_in_use"), (200, "accepted")]


def test_an_upload_may_take_longer_than_any_time_out_while_it_moves(server, monkeypatch):
    device, send = Device(server, "slow", TOKEN).assigned(), socket.socket.sendall

    def throttled(stream, content):
        if (seconds := len(content) / 500_000) > stream.gettimeout():
            raise TimeoutError
        time.sleep(seconds)
        send(stream, content)

    monkeypatch.setattr(socket.socket, "sendall", throttled)
    assert device.report(np.zeros(SIZE)) == (200, "accepted")


@contextlib.contextmanager
def nginx(upstream, folder, settings=""):
    if not NGINX:
        pytest.skip("nginx is not installed")
    port, kinds = portpicker.pick_unused_port(), "client_body proxy fastcgi uwsgi scgi"
    paths = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds.split())
    site = f"listen 127.0.0.1:{port}; location / {{ proxy_pass {upstream}; {settings} }}"
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}} "
        f"http {{ access_log off; {paths} server {{ {site} }} }}"
    )
    with Processes(folder) as processes:
        process = processes.start(NGINX, "-e", "stderr", "-c", folder / "nginx.conf")
        process.url, process.port = f"http://127.0.0.1:{port}", port
        wait_for((folder / "pid").exists, 10)
        yield process


def test_behind_a_bare_nginx_the_limit_is_named_and_nobody_is_the_operator(server, tmp_path):
    with nginx(server.url, tmp_path) as proxy:
        assert request(proxy, "GET", "/status.json")[0] == 403
        with pytest.raises(fedavg.FedAvgError, match=r"1,124,012 bytes .* client_max_body_size"):
            DeviceClient(Connection(proxy.url, TOKEN), "proxied", (X, Y), tmp_path).run()
    assert "sets no X-Forwarded-For" in server.output()
    commit(server, "direct")


def test_the_java_client_enrols_its_key_and_names_a_proxys_limit(server, java, tmp_path):
    def last_words(url, **token):
        with Processes(tmp_path) as processes:
            client = java.client(processes, url, "android", X, Y, **token)
            assert client.wait(60) == 1
            return client.output()

    with nginx(server.url, tmp_path) as proxy:
        assert "refused the enrolment token" in last_words(proxy.url)
        for token in ({"token": TOKEN}, {}):
            assert "upload of 1124012 bytes (HTTP 413)" in last_words(proxy.url, **token)
    (tmp_path / "java-android/identity/secret").unlink()
    assert "another device has this id" in last_words(server.url, token=TOKEN)
    commit(server, "direct")


def documented_settings():
    return (
        (ROOT / "docs/coordinator.md")
        .read_text()
        .partition("proxy_pass http://127.0.0.1:8080;")[2]
        .partition("}")[0]
    )


def test_behind_the_documented_nginx_addresses_are_the_devices_own(server, tmp_path):
    def status(proxy, source, name):
        connection = http.client.HTTPConnection("127.0.0.1", proxy.port, 10, (source, 0))
        headers = {
            "Authorization": f"Bearer {TOKEN}",
            "Content-Type": "application/json",
            "X-Forwarded-For": name,
        }
        connection.request("POST", "/v1/checkin", json.dumps({"client_id": name}), headers)
        return json.load(connection.getresponse())["status"]

    with nginx(server.url, tmp_path, documented_settings()) as proxy:
        assert [status(proxy, "127.0.0.2", f"n{i}") for i in range(4)] == ["train"] * 3 + ["wait"]
        assert status(proxy, "127.0.0.3", "other") == "train"
        assert Device(proxy, "large", TOKEN).assigned().report(np.zeros(SIZE)) == (200, "accepted")
        assert request(proxy, "GET", "/status.json")[0] == 403


def test_a_proxy_without_a_token_is_refused_and_the_server_can_stay(tmp_path, caplog):
    data = fedavg.from_arrays(**blobs())

    def work(url):
        with nginx(url, tmp_path) as proxy:
            assert Device(proxy, "a").check_in()["reason"] == "needs_token"
            assert request(proxy, "GET", "/v1/model/weights")[0] == 403
            Device(url, "a").assigned().report(np.zeros(57))
            wait_for(lambda: Device(url, "a").check_in()["status"] == "done")
            wait_for((tmp_path / "run/summary.json").exists)
            time.sleep(1.5)  # It would have gone by now.
            DeviceClient(
                Connection(url, patience=0),
                "late",
                data.train.examples(0),
                tmp_path,
                save_model=tmp_path / "own",
            ).run()

    config = fedavg.TrainConfig(rounds=1)
    serve_beside(
        work, tmp_path / "run", small_mlp, data.spec, config, clients_per_round=1, stay_seconds=5
    )
    assert "there is no enrolment token" in caplog.text
    assert (np.load("own/weights.npy") == np.load("run/bundle/weights.npy")).all()


def test_the_operator_pauses_rolls_back_and_resumes_in_a_browser(server, page):
    def weights():
        return request(server, "GET", "/v1/model/weights", Authorization=f"Bearer {TOKEN}")[1]

    commit(server, "good")
    good, number = weights(), server.rounds()
    commit(server, "worse", 2e-4)
    Device(server, "<b>broken</b>", TOKEN).assigned().report(np.full(SIZE, np.nan))
    page.goto(server.url)
    page.expect(page.locator("#incidents")).to_contain_text("<b>broken</b>its update held NaN")
    page.expect(page.locator("#history tbody tr").first).to_contain_text(str(number + 1))
    page.get_by_role("button", name="auc").click()
    page.expect(page.locator("#score")).to_contain_text("Test auc")
    page.click("#pause")
    page.expect(page.locator("#outcome")).to_contain_text("operator.key")
    page.fill("#key", (server.folder / "operator.key").read_text())
    page.click("#pause")
    page.expect(page.locator("#round")).to_contain_text("paused")
    page.select_option("#kept", str(number))
    page.click("#rollback")
    page.expect(page.locator("#changes")).to_contain_text(f"rolled back to round {number}")
    wait_for(lambda: server.rounds() == number)
    assert weights() == good
    assert Device(server, "eager", TOKEN).check_in()["status"] == "wait"
    page.get_by_role("button", name="Resume").click()
    commit(server, "eager")
    assert server.rounds() == number + 1


def test_no_other_site_can_steer_or_frame_the_page(page, tmp_path):
    with (
        Processes(tmp_path) as processes,
        site(lambda _: (200, {"Content-Type": "text/html"}, b"<p>")) as port,
    ):
        server = processes.serve("--model=linear", "--input_shape=5", "--num_classes=3")
        page.goto(f"http://127.0.0.1:{port}/")
        page.evaluate(
            """async (url) => {
              const json = { "Content-Type": "application/json" };
              for (const more of [{ mode: "no-cors" }, { headers: json }]) {
                const sent = fetch(`${url}/pause`, { method: "POST", body: "{}", ...more });
                await sent.catch(() => {});
              }
              const frame = Object.assign(document.createElement("iframe"), { src: url });
              await new Promise((done) => { frame.onload = done; document.body.append(frame); });
            }""",
            server.url,
        )
        assert not page.frames[1].query_selector("#pause")
        status = json.loads(request(server, "GET", "/status.json")[1])
        assert (status["paused"], status["refused"]) == (False, {"other_site": 2})
        for path in ("/pause", "/rollback"):
            assert request(server, "POST", path, "{}", Content_Type="application/json")[0] == 401
        page.goto(re.search(r"\S+#key=\S+", server.output())[0])
        page.click("#pause")
        page.expect(page.locator("#round")).to_contain_text("paused")
        assert "key" not in page.url
