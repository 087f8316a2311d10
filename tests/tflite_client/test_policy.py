"""Each key of a site's policy, against a real server that asks for more; and the site's records."""

import json
import os

import numpy as np
import pytest
from serving import JAVA, Processes, rewriting_proxy, serve_beside, sites, wiretap
from support import assert_refused, held_by, patients, run, stored, wait_for

import tff_fedavg as fedavg
from tflite_client.__main__ import main
from tflite_client.policy import Policy

TABLE = patients(90)[["weight", "ward", "dose", "outcome"]].fillna(0.02)
SCHEMA = {
    "label_column": "outcome",
    "classes": ["fair", "good", "poor"],
    "columns": [
        {"name": "weight", "range": [40_000, 100_000]},
        {"name": "ward", "categories": ["east", "north"]},
    ],
}
REFUSING = {
    "columns": ["weight", "outcome"],
    "label_columns": ["dose"],
    "min_rows": 91,
    "max_epsilon": 3,
    "require_hidden_updates": True,
}


@pytest.fixture(autouse=True)
def _a_sites_files(tmp_path):
    TABLE.to_csv("a.csv", index=False)
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))


def client(url, name, *flags, **policy):
    with open(f"{name}.toml", "w") as file:
        file.writelines(f"{key} = {json.dumps(value)}\n" for key, value in policy.items())
    own = [f"--server={url}", f"--client_id={name}", f"--cache_dir={name}", f"--policy={name}.toml"]
    return main([*own, "--dataset=a.csv", *flags])


def audit(folder):
    with open(f"{folder}/audit.jsonl") as file:
        return list(map(json.loads, file))


def serving(work, tmp_path, is_typed=True, server=(), **settings):
    data = fedavg.DataConfig(
        **{"schema": "schema.json"} if is_typed else {"label_column": "outcome"}
    )
    config, server = (
        fedavg.TrainConfig(**{"rounds": 2, **settings}),
        {"clients_per_round": 1, **dict(server)},
    )
    return serve_beside(work, tmp_path / "run", "linear", data, config, **server)


@pytest.mark.parametrize("is_typed", [True, False])
def test_each_key_holds_against_a_server_that_asks_for_more(is_typed, tmp_path, capsys):
    """With a schema the run has DP, at a larger epsilon. A survey can do without a column."""
    keys = {key: value for key, value in REFUSING.items() if is_typed or key != "columns"}

    def work(url):
        with wiretap(url) as (tapped, heard), Processes(tmp_path) as processes:
            for key, value in keys.items():
                assert client(tapped, key, **{key: value}) == 2
                assert f"error: The policy {key}.toml" in capsys.readouterr().err
                assert audit(key)[-1]["content"] == {
                    "client_id": key,
                    "reason": "policy",
                    "column": None,
                }
            for key in keys if JAVA else ():
                rows = TABLE.to_dict("records")
                java = JAVA().client(processes, tapped, f"j{key}", rows, policy={key: keys[key]})
                assert java.wait(60) == 1
                assert "This device's policy" in java.output()
            sent = {bytes(stream).split(b" HTTP")[0] for stream in heard if stream[:3] == b"PUT"}
            assert sent == {b"PUT /v1/decline"}
        allowed = {"label_columns": ["Outcome"], "min_rows": 90, "columns": ["weight", "ward"]}
        assert client(url, "fit", **allowed, **{"max_epsilon": 4} if is_typed else {}) == 0

    serving(work, tmp_path, is_typed, **{"dp_target_epsilon": 4} if is_typed else {})
    assert (tmp_path / "run/summary.json").exists()


def test_a_site_goes_by_how_a_report_is_sent_and_not_by_what_the_server_claims(tmp_path):
    def work(url):
        with rewriting_proxy(
            url, lambda task: task | {"protection": {"hidden": "masked"}}, {"/v1/terms"}
        ) as proxy:
            assert client(proxy.url, "a", require_hidden_updates=True) == 2
        assert {line["kind"] for line in audit("a")} == {"checkin", "withdrawal", "decline"}

    serving(work, tmp_path)


def test_other_columns_are_not_named_and_only_shared_values_leave(tmp_path):
    secret = TABLE.assign(
        hiv_status=np.resize(["positive", "negative"], 90), diet=np.resize(["vegan", "other"], 90)
    )
    policy = Policy(columns=["Weight", "ward", "diet", "outcome"], share_values=["ward"])

    def work(url):
        with wiretap(url) as (tapped, heard):
            said = sites(
                tapped,
                {"a": secret, "b": secret.drop(columns="hiv_status")},
                tmp_path,
                policy={"a": policy},
            )
        assert set(said.values()) == {2}
        return b"".join(heard)

    wire = serving(work, tmp_path, False, {"clients_per_round": 2})
    assert [word in wire for word in (b"hiv", b"vegan", b"east")] == [False, False, True]
    assert b"dose" not in (tmp_path / "a/audit.jsonl").read_bytes().partition(b"survey/votes")[0]
    schema = stored("run/schema.json")
    assert schema["columns"][1] == {
        "name": "ward",
        "kind": "category",
        "categories": ["east", "north"],
    }
    assert schema["optional_columns"] == ["dose"]


def test_a_dry_run_prints_what_would_leave_and_the_audit_has_what_did(tmp_path, device_python):
    def work(url):
        command = [
            device_python,
            "-I",
            "-m",
            "tflite_client",
            "--dataset=a.csv",
            "--client_id=a",
            "--cache_dir=a",
        ]
        with wiretap(url) as (tapped, heard):
            dry = run(*command, f"--server={tapped}", "--dry_run")
            assert [bytes(one).split(b" HTTP")[0] for one in heard if one[:4] != b"HTTP"] == [
                b"GET /v1/terms"
            ]
            assert not os.path.exists("a/audit.jsonl")
            real = run(*command, f"--server={tapped}")
        wait_for((tmp_path / "run/summary.json").exists)
        return dry, real, [bytes(one) for one in heard if one[:3] in (b"PUT", b"POS", b"DEL")]

    dry, real, sent = serving(work, tmp_path, False, {"device_test_fraction": 0.3})
    assert (dry.returncode, real.returncode) == (0, 0), dry.stderr + real.stderr
    assert f"{TABLE['weight'].mean():.6f}"[:-1] in dry.stdout
    assert "east" not in dry.stdout
    for result in (dry, real):
        assert result.stdout.splitlines()[:2] == [
            "Protection: the server reads each update; no differential privacy.",
            "Label: outcome. Columns: weight, ward, dose.",
        ]
    lines = audit("a")
    assert sorted(line["size"] for line in lines) == sorted(
        len(one.partition(b"\r\n\r\n")[2]) for one in sent
    )
    by_kind = {line["kind"]: line["content"] for line in lines}
    assert by_kind["survey/sums"]["columns"]["weight"]["mean"] == pytest.approx(
        TABLE["weight"].mean()
    )
    held = TABLE[held_by("a", 90, 0.3)]
    assert by_kind["update"]["examples"] == 90 - len(held)
    right = np.mean(fedavg.predict(tmp_path / "run", held)["prediction"] == held["outcome"])
    constant = held["outcome"].value_counts(normalize=True).max()
    assert f"Round 2: accuracy {right:.2%} on {len(held)} held-out labels; " in real.stdout
    assert f"a constant scores {constant:.2%}." in real.stdout


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("colums = []", "the key 'colums'"),
        ('columns = "age"', "must be a list"),
        ("min_rows = true", "a whole number"),
        ("max_epsilon = inf", "a number above 0"),
        ('require_hidden_updates = "no"', "true or false"),
        ("columns = [age]", "a policy in TOML"),
    ],
)
def test_a_policy_that_is_in_doubt_stops_the_client(text, words, tmp_path, device_python):
    (tmp_path / "p.toml").write_text(text)
    flags = ["--server=http://127.0.0.1:1", "--dataset=a.csv", "--client_id=a", "--policy=p.toml"]
    assert_refused(run(device_python, "-I", "-m", "tflite_client", *flags), "p.toml", words)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_policy_may_be_saved_as_windows_does(encoding, tmp_path):
    (tmp_path / "p.toml").write_text('# Größe\r\ncolumns = ["größe", 2]\r\n', encoding, newline="")
    assert Policy.from_file(tmp_path / "p.toml").columns == ("größe", "2")
