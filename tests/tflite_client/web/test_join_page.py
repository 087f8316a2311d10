"""`serve --web` and `demo --web`, in real tabs."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from browsing import opened, shows
from numpy.testing import assert_allclose
from PIL import Image
from serving import TOKEN, Processes, assert_all_finish, request, serve_beside, sites, wiretap
from support import as_rows, assert_same_weights, by_site, patients, stored, wait_for

import tff_fedavg as fedavg


def pick(tab, url, name, path):
    tab.goto(f"{url}/join")
    tab.get_by_label("Name").fill(name)
    tab.locator("#terms").wait_for()
    tab.locator("input[type=file]").set_input_files(path)
    return tab


def join(page, url, files):
    tabs = [pick(page.context.new_page(), url, name, path) for name, path in files.items()]
    for tab in tabs:
        tab.get_by_role("button", name="Join").click()
    return tabs


def wait_for_the_end(tabs):
    for tab in tabs:
        tab.locator("#end:visible, #error:not(:empty)").wait_for(timeout=240_000)
        assert "The run has ended" in tab.inner_text("header")


def predicted(tab, path):
    with tab.expect_download() as saving:
        tab.get_by_label("New data").set_input_files(path)
    return pd.read_csv(saving.value.path())


@pytest.mark.in_ci("True")
@pytest.mark.parametrize("is_masked", [False, True])
def test_tabs_python_and_java_give_the_simulators_weights(tmp_path, java, is_masked):
    table = patients(160).drop(columns="code").assign(site=np.resize(list("abcd"), 160))
    table = table.assign(seen=table["seen"].astype(str), ward=table["ward"] + " wing €")
    flags = fedavg.DataConfig(label_column="outcome", test_fraction=0.0)
    data = fedavg.from_dataframe(table, client_column="site", config=flags)
    config = fedavg.TrainConfig(rounds=3, secure_aggregation=is_masked, learning_rate=0.1)
    fedavg.train(data, "2nn", config, tmp_path / "simulated")
    own = by_site(table)
    files = {name: tmp_path / f"{name}.csv" for name in "ab"}
    for name, path in files.items():
        own[name].to_csv(path, index=False, encoding="cp1252" if name == "a" else "utf-8")

    def work(url):
        with opened() as page, wiretap(url) as (tapped, heard), Processes(tmp_path) as processes:
            asked = []
            page.context.on("request", lambda one: asked.append(one.url))
            tabs = join(page, tapped, files)
            phone = java.client(processes, url, "c", as_rows(own["c"]))
            assert sites(url, {"d": own["d"]}, tmp_path) == {"d": 3}
            wait_for_the_end(tabs)
            assert_all_finish(phone)
            with tabs[0].expect_download() as saving:
                tabs[0].get_by_role("button", name="what left").click()
            audit = pd.read_json(saving.value.path(), lines=True)
            assert (audit["kind"] == "masked " * is_masked + "update").sum() == 3
            assert f"{tapped}/v1/report" in asked
            assert all(one.startswith((f"{tapped}/", "blob:")) for one in asked)
            sent = b"".join(one for one in heard if not one.startswith(b"HTTP/"))
            return sent, predicted(tabs[0], files["b"])

    run = tmp_path / "served"
    sent, saved = serve_beside(work, run, "2nn", data.spec, config, clients_per_round=4, web=True)
    assert_same_weights(run, "simulated", 1e-5)
    assert sent.count(b"PUT /v1/report") == 6
    texts = [
        *own["a"][["ward", "note", "seen"]].values.flat,
        *own["a"]["dose"].dropna().astype(str),
    ]
    rows = [row[:2].tobytes() for row in data.train.examples(0)[0]]
    assert not [one for one in [*map(str.encode, texts), *rows] if len(one) > 6 and one in sent]
    expected = fedavg.predict(run, files["b"])
    assert saved["prediction"].tolist() == list(expected["prediction"])
    assert_allclose(saved["probability_good"], expected["probability_good"], atol=1e-5)


@pytest.mark.long
def test_four_hospitals_in_tabs_reach_the_python_clients_score(tmp_path, real_data):
    files = {path.stem: path for path in (real_data / "tables/heart_hospitals").glob("*.data")}

    def in_tabs(url):
        with opened() as page:
            wait_for_the_end(tabs := join(page, url, files))
            assert re.search(r"accuracy [\d.]+% on \d+ held-out", tabs[0].inner_text("header"))

    flags, config = fedavg.DataConfig(label_column="disease"), fedavg.TrainConfig(rounds=20)
    server = {"clients_per_round": 4, "device_test_fraction": 0.2, "web": True}
    for name, work in ("tabs", in_tabs), ("python", lambda url: sites(url, files, tmp_path)):
        serve_beside(work, tmp_path / name, None, flags, config, **server)
    tabs, python = (stored(tmp_path / n / "summary.json") for n in ("tabs", "python"))
    assert tabs["final_accuracy"] == python["final_accuracy"] > 0.75
    assert_allclose(tabs["intervals"]["accuracy"], python["intervals"]["accuracy"], 1e-5)


def test_the_page_says_what_leaves_and_what_is_wrong(tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    table = patients(60).drop(columns=["site", "code"]).rename(columns={"ward": "<b>ward</b>"})
    table.to_csv(good := tmp_path / "good.csv", index=False)
    table.drop(columns="outcome").to_csv(bad := tmp_path / "bad.csv", index=False)

    def work(url):
        assert request(url, "GET", "/join", Host="example.org")[0] == 200
        assert request(url, "GET", "/status.json", Host="example.org")[0] == 403
        with opened() as page:
            page.goto(f"{url}/join")
            shows(page, "Type the token")
            page.get_by_label("Token").fill("not-the-right-token")
            page.get_by_label("Name").fill("north")
            shows(page, "refused the enrolment token")
            page.goto("about:blank")
            page.goto(f"{url}/join#token={TOKEN}")
            page.expect(page.locator("#terms")).to_contain_text("no schema yet")
            assert TOKEN not in page.url
            assert page.evaluate("fetch('status.json').then(() => 'open', () => 'shut')") == "shut"
            pick(page, url, "north", bad)
            message = sites(url, {"south": bad}, tmp_path, TOKEN)["south"]
            shows(page, re.escape(message.removeprefix(f"{tmp_path}/")))
            pick(page, url, "north", good)
            page.expect(page.locator("#used")).to_contain_text("weight, dose, <b>ward</b>, seen")
            page.expect(page.locator("#protection")).to_contain_text("the server reads each update")
            assert b"north" not in request(url, "GET", "/status.json")[1]
            page.get_by_role("button", name="Join").click()
            shows(page, "Waiting for the other devices")
            second = page.context.new_page()
            second.goto(f"{url}/join#token={TOKEN}")
            pick(second, url, "north", good).get_by_role("button", name="Join").click()
            shows(second, "already in use, in another tab")
            page.get_by_role("button", name="Stop").click()
            shows(page, "Stopped")

    server = {"clients_per_round": 3, "web": True, "token_file": tmp_path / "token"}
    flags = fedavg.DataConfig(label_column="outcome")
    serve_beside(work, tmp_path / "run", None, flags, fedavg.TrainConfig(), **server)


@pytest.mark.long
def test_a_folder_of_images_trains_as_in_the_python_client(tmp_path):
    random, folder = np.random.default_rng(0), tmp_path / "images"
    for index in range(12):
        (path := folder / f"{'ab'[index % 2]}/{index}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(random.integers(0, 255, (5 + index, 17, 3), np.uint8)).save(path)
    (folder / "a/notes.txt").write_text("no image")
    for part in ("train", "test"):
        shutil.copytree(folder, tmp_path / "split" / part)
    spec = fedavg.DataSpec((8, 6, 3), 2, class_names=("a", "b"))

    def in_tab(url):
        with opened() as page:
            pick(page, url, "site", tmp_path / "split")
            shows(page, "classes in 'test' and in 'train'")
            wait_for_the_end(tabs := join(page, url, {"site": folder}))
            assert predicted(tabs[0], folder)["file"][0] == "a/0.png"

    config = fedavg.TrainConfig(rounds=2, learning_rate=0.1, batch_size=4)
    for name, work in (
        ("tab", in_tab),
        ("python", lambda url: sites(url, {"site": folder}, tmp_path)),
    ):
        serve_beside(work, tmp_path / name, "2nn", spec, config, clients_per_round=1, web=True)
    assert_same_weights("tab", "python", 1e-5)


@pytest.mark.long
def test_a_drawn_digit_is_learned_beside_the_demonstrations_clients(tmp_path, page, processes):
    flags = "--num_clients=2", "--clients_per_round=2", f"--output_dir={tmp_path}/run"
    demo = processes.start("demo", "--web", *flags, fork=True)
    page.goto(wait_for(lambda: re.search(r"\S+/draw", demo.output()))[0])
    box = page.locator("#pad").bounding_box()
    page.mouse.move(box["x"] + 140, box["y"] + 40)
    page.mouse.down()
    page.mouse.move(box["x"] + 135, box["y"] + 240, steps=5)
    page.mouse.up()
    page.get_by_role("button", name="1").click()
    shows(page, "its update counted")
    page.expect(page.locator("#score")).to_contain_text("reads 1 of your 1 right")
    demo.send_signal(2)
    demo.wait(30)
