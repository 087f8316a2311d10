"""The status page in each state that a run can be in, as its operator meets it in a browser."""

import json
import re
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from browsing import PHONE, cells, press, shows
from serving import Device, assert_all_finish, request, sites, wiretap
from support import command, csv_rows, wait_for

pytestmark = pytest.mark.slow
X = np.random.default_rng(0).normal(size=(60, 2)).astype("f4")
Y = (X[:, 0] > 0).astype(int)
RIGHT, NOTHING = np.array([-1, 1, 0, 0, 0, 0]), np.zeros(6)
"""Changes to a linear model's weights."""


def serve(processes, *flags, port=0):
    np.savez(processes.folder / "test.npz", x=X, y=Y)
    test = f"--dataset={processes.folder}/test.npz"
    return linked(processes.serve("--model=linear", test, *flags, port=port))


def linked(server):
    server.link = wait_for(lambda: re.search(r"\S+#key=\S+", server.output()))[0]
    return server


def status(server):
    return json.loads(request(server, "GET", "/status.json")[1])


def commit(server, **changes):
    for name, change in changes.items():
        device = Device(server, name).assigned()
        assert device.report(change) == (200, "accepted")
    wait_for(lambda: status(server)["done"] or status(server)["round"] > device.task["round"])


def restarted(server, start):
    server.crash()
    return start(server.port)


def test_sites_are_named_as_they_join_stop_misfit_and_are_revoked(page, processes, tmp_path):
    def start(port=0):
        flags = "--label_column=ill --clients_per_round=4 --rounds=100000 --model=linear"
        return linked(processes.serve(*flags.split(), port=port))

    def join(name, columns=("age", "dose", "ill")):
        table = pd.DataFrame({"age": X[:, 0], "dose": X[:, 1], "ill": Y})
        table[list(columns)].to_csv(path := tmp_path / f"{name}.csv", index=False)
        flags = f"--server={server.url}", f"--dataset={path}", f"--cache_dir={tmp_path}/cache"
        return processes.start(sys.executable, "-m", "tflite_client", *flags, f"--client_id={name}")

    page.goto((server := start()).link)
    shows(page, "0 of 4 have joined")
    others = list(map(join, ("north", "south", "west")))
    shows(page, "3 of 4 have joined.*north, south and west")
    va = join("va")
    shows(page, r"The run is healthy.*Round \d\d+ of 100,000")
    assert join("east", ("age", "ill")).wait(60) == 2
    va.kill()
    both = r"Waiting for va, last seen \d+ seconds ago.*east: it lacks the column 'dose'"
    shows(page, both)

    def after_the_silence(port):
        shows(page, "The coordinator does not answer")
        return start(port)

    server = restarted(server, after_the_silence)
    shows(page, both)
    assert [row[:2] for row in cells(page, "#devices")[1:3]] == [
        ["east", "kept out"],
        ["va", "silent"],
    ]
    before = status(server)["committed"]
    command("devices", f"--run_dir={tmp_path}/run", "--revoke=va")
    shows(page, "va: it is revoked")
    wait_for(lambda: status(server)["committed"] > before + 2)
    assert [client.poll() for client in others] == [None] * 3


@pytest.mark.long
def test_huge_updates_and_missing_reports_are_named_also_after_a_restart(page, processes, tmp_path):
    def start(port=0):
        return serve(processes, "--clients_per_round=3", "--round_seconds=4", port=port)

    page.goto((server := start()).link)
    commit(server, a=RIGHT / 100, b=RIGHT / 100, loud=RIGHT * 1e4)
    words = "loud: its update was far larger than the others', and was left out"
    shows(page, words)
    for name in "ab":
        Device(server, name).assigned().report(RIGHT / 100)
    shows(page, "2 reports came in time, and 3 are needed. Nothing came from loud")
    assert "update_too_large" in (tmp_path / "run/roster.json").read_text()
    server = restarted(server, start)
    page.reload()
    shows(page, words)
    commit(server, a=RIGHT / 100, b=RIGHT / 100, loud=RIGHT / 100)
    page.expect(page.locator("#problems li")).to_have_count(0)
    page.expect(page.locator("#incidents")).to_contain_text("left out (1 time, last in round 1)")


def test_the_key_a_pause_and_a_rollback_by_keyboard(page, processes, tmp_path):
    server = serve(processes, "--clients_per_round=1", "--over_selection=2", "--noscreen_updates")
    for size in (-20, 40, -40, 0):
        commit(server, a=size * RIGHT)
    healthy = Device(server, "healthy").assigned()
    page.goto(server.url)
    shows(page, "Round 5 of")
    press(page, "Pause")
    shows(page, "This needs the operator's key", "#outcome")
    for key in ("not-the-key", "it\N{RIGHT SINGLE QUOTATION MARK}s"):
        page.evaluate("tell('')")
        page.keyboard.type(key + "\n")
        shows(page, "That key is wrong", "#outcome")
    assert not status(server)["paused"]
    page.keyboard.type((tmp_path / "run/operator.key").read_text())
    shows(page, "Round 5 of .*, and then the run is paused")
    healthy.report(NOTHING)
    shows(page, "Paused after round 5")
    wait_for(lambda: cells(page, "#changes")[1][:2] == ["paused", "5"])

    press(page, "Resume")
    shows(page, "Round 6 of 100: 0 of 1 have reported")
    healthy.assigned()
    press(page, "Roll back")
    shows(page, "Rolled back to round 2", "#outcome")
    assert page.dialogs == [
        "Roll back to round 2? This undoes the 3 rounds after it, and any that finish meanwhile."
    ]
    assert healthy.report(NOTHING) == (410, "late")
    assert (len(csv_rows("run/metrics.csv")), status(server)["incidents"]) == (2, [])

    page.expect(page.locator("#chart svg")).to_have_count(1)
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("End")
    press(page, "Roll back")
    page.expect(page.locator("#score")).to_have_text("Test accuracy: not measured yet")
    assert page.inner_text("#chart") == ""


@pytest.mark.in_ci("signal")
@pytest.mark.parametrize("cause", ["signal", "proxy"])
def test_a_stalled_coordinator_is_reported_until_it_is_back(page, processes, cause):
    server, flowing = serve(processes, "--clients_per_round=1"), threading.Event()
    commit(server, a=RIGHT)
    flowing.set()
    with wiretap(server.url, flowing) as (url, _):
        page.goto(server.link.replace(server.url, url if cause == "proxy" else server.url))
        shows(page, "Round 2 of")
        server.send_signal(signal.SIGSTOP) if cause == "signal" else flowing.clear()
        press(page, "Pause")
        shows(page, "Asking the coordinator", "#outcome")
        shows(page, "The coordinator does not answer")
        shows(page, "did not answer. It may still do this", "#outcome")
        assert cells(page, "#devices")[1] == ["a", "unknown", "1", "unknown"]
        press(page, "Roll back")
        shows(page, "does not answer, so nothing was sent", "#outcome")
        server.send_signal(signal.SIGCONT)
        flowing.set()
        shows(page, "Paused after round 1")
        page.expect(page.locator("#outcome")).to_be_empty()
        assert "answer" not in page.inner_text("body")
        page.context.close()  # The proxy waits for its connections.


@pytest.mark.long
def test_the_end_shows_the_result_and_waits_for_a_phone_across_a_restart(page, processes, tmp_path):
    def start(port=0):
        return serve(
            processes, "--clients_per_round=1", "--over_selection=2", "--rounds=1", port=port
        )

    def phone(**wish):
        message = {"client_id": "phone", **wish}
        return Device(server, "").connection.request("POST", "/v1/checkin", message).json()

    page.goto((server := start()).link)
    phone(wants_model=True)
    commit(server, a=100 * RIGHT)
    assert Device(server, "a").check_in()["status"] == "done"
    shows(page, r"Finished after 1 round.*accuracy is 100.00% \(95% interval .*clearly better")
    waiting = "Waiting up to (2 days|48 hours) for phone to fetch the model"
    shows(page, waiting)
    assert re.search(waiting, server.output())
    server = restarted(server, start)
    wait_for(lambda: re.search(waiting, server.output()))
    assert phone(wants_model=True)["status"] == phone()["status"] == "done"
    assert_all_finish(server)
    shows(page, f"Finished after 1 round.*has shut down.*saved as {tmp_path}/run/report.html")
    assert [row[:2] for row in cells(page, "#devices")[1:]] == [["a", "done"], ["phone", "done"]]
    with page.context.expect_page() as tab:
        press(page, "Open the report")
    shows(tab.value, "The saved model's accuracy is 100.00%")


@pytest.mark.in_ci("private")
@pytest.mark.parametrize(
    ("flags", "on_the_page", "in_the_report"),
    [
        ("--async_buffer=2", "Rounds are buffered", "The worst come first"),
        ("--secure_aggregation", "Updates are hidden", "scores were hidden from the server"),
        (
            "--secure_aggregation --dp_noise_multiplier=1 --dp_clip=0.1",
            "The scores carry DP's noise",
            "nothing is shown client by client",
        ),
    ],
    ids=["buffered", "hidden", "private"],
)
def test_both_pages_say_what_a_kind_of_run_hides(
    page, processes, tmp_path, flags, on_the_page, in_the_report
):
    usual = "--model=linear --input_shape=2 --num_classes=2 --clients_per_round=3 --rounds=3"
    server = linked(processes.serve(*usual.split(), *flags.split()))
    page.goto(server.link)
    shows(page, r"0 of [23] have joined")
    sites(server.url, dict.fromkeys(("site-a", "site-b", "site-c"), (X, Y)), tmp_path)
    summary = json.loads(
        wait_for(lambda: (p := tmp_path / "run/summary.json").exists() and p.read_text())
    )
    score = f"accuracy is {summary['final_accuracy']:.2%}"
    shows(page, f"Finished after 3 rounds.*{score}")
    page.expect(page.locator("#notes")).to_contain_text(on_the_page)
    is_private, is_hidden = "dp_" in flags, "secure" in flags
    assert ("Training loss" in cells(page, "#history")[0]) != is_private
    assert ("epsilon" in page.inner_text("header")) == is_private
    assert page.locator("#problems li").count() == 0
    assert_all_finish(server)
    page.goto((tmp_path / "run/report.html").as_uri())
    shows(page, score)
    assert in_the_report in (text := page.inner_text("body"))
    assert ("site-" in text, "Its own constant" in text) == (not is_private, not is_hidden)


@pytest.mark.long
def test_a_fleet_of_a_thousand_is_healthy_and_one_of_them_can_be_found(page, processes):
    server = serve(processes, "--clients_per_round=2", "--over_selection=1")
    commit(server, a=RIGHT, b=RIGHT)
    Device(server, "<b>broken</b>" + "x" * 100).assigned().report(np.full(6, np.nan))
    working = [Device(server, name).assigned() for name in "cd"]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: Device(server, f"phone-{n}").check_in(), range(995)))
    for device in working:
        device.report(RIGHT)
    page.goto(server.link)
    shows(
        page,
        "The run goes on, but there is trouble with 1 device.*<b>broken</b>x+…: its update held",
    )
    page.expect(page.locator("#device-count")).to_have_text("Devices: 1,000, of which 50 are shown")
    assert cells(page, "#devices")[1][1] == "in trouble"
    page.set_viewport_size(PHONE)
    assert page.locator("#history td").first.bounding_box()["height"] < 40
    page.get_by_label("Find a device").fill("PHONE-994")
    page.expect(page.locator("#devices tbody td:first-child")).to_have_text(["phone-994"])
