"""Sites' tables, through the survey: what leaves them, and what is said of those that differ."""

import hashlib
import json
import re
import zlib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from serving import JAVA, Processes, serve_beside, sites, wiretap
from support import command, csv_rows, saved_weights, stored, surveyed

import tff_fedavg as fedavg
from tff_fedavg.coordinator import agreement
from tflite_client.datasets import Source, read_examples
from tflite_client.errors import UnfitError
from tflite_client.policy import Policy
from tflite_client.survey import Respondent
from tflite_client.tables import codes
from tflite_client.tables.options import Options

LABEL = {"label_columns": ("ill",)}


def hospital(seed, count=120, **changes):
    random = np.random.default_rng(seed)
    chol, is_male = random.normal(220, 40, count).round(1), random.random(count) < 0.5
    ill = ((chol - 220) / 40 + 3 * is_male > 1.5) * 1
    table = pd.DataFrame({"chol": chol, "sex": np.where(is_male, "male", "female"), "ill": ill})
    return table.assign(**changes)


ODD = {
    "words": hospital(3, ill=lambda t: t["ill"].map({0: "no", 1: "yes"})),
    "letters": hospital(4, sex=lambda t: t["sex"].str[0].str.upper()),
    "units": hospital(5, chol=lambda t: (t["chol"] / 38.67).round(1)),
}
USUAL = {name: hospital(seed) for seed, name in enumerate(("first", "second", "third"))}


def served(folder, work, count, server=(), data=(), **settings):
    tables = fedavg.DataConfig(**{"label_column": "ill", **dict(data)})
    config = fedavg.TrainConfig(**{"rounds": 3, **settings})
    server = {"clients_per_round": count, **dict(server)}
    return serve_beside(work, folder / "run", "linear", tables, config, **server)


def traces(names):
    """Each name in any letter case, and the starts of its usual hashes."""
    for name in names:
        yield name.lower().encode()
        for text in (name.encode(), name.lower().encode()):
            yield str(zlib.crc32(text)).encode()
            for kind in ("md5", "sha1", "sha256"):
                yield hashlib.new(kind, text).hexdigest()[:10].encode()


def assert_absent(names, contents):
    contents = [bytes(content).lower() for content in contents]
    assert [trace for trace in traces(names) if any(trace in one for one in contents)] == []


def files_in(*folders):
    return [path.read_bytes() for one in folders for path in one.rglob("*") if path.is_file()]


@pytest.mark.parametrize("is_hidden", [False, True])
def test_no_name_is_on_the_wire_in_the_run_or_in_a_cache(is_hidden, tmp_path):
    """`who` and `seen_by` are known for names by nothing but their values."""
    tables, names = {}, ["female", "Dr Everywhere"]
    for site in range(3):
        people = np.repeat([f"Person{site}x{k} Example" for k in range(12)], 10)
        doctors = np.resize([f"Dr Only{site}", "Dr Everywhere"], 120)
        tables[f"c{site}"] = hospital(
            site, patient=people, who=people, doctor=doctors, seen_by=f"Dr Only{site}"
        )
        names += [*set(people), f"Dr Only{site}"]

    def work(url):
        with wiretap(url) as (tapped, heard):
            assert set(sites(tapped, tables, tmp_path, java="c2").values()) == {5}
        return heard

    data, server = {"category_columns": "patient"}, {"device_test_fraction": 0.3}
    heard = served(tmp_path, work, 3, server, data, rounds=5, secure_aggregation=is_hidden)
    assert sum(b'"name": "who"' in stream for stream in heard) > 3
    kept = files_in(tmp_path / "run", tmp_path / "c0", tmp_path / "c1")
    kept += map(type(tmp_path).read_bytes, tmp_path.glob("java-c2/audit.jsonl"))
    assert_absent(names, [*heard, *kept])
    schema = stored("run/schema.json")
    assert {"patient", "doctor", "seen_by"} <= dict(schema["left_out"]).keys()
    assert sum(len(one["codes"]) for one in schema["columns"] if one["name"] == "who") < 3
    new = hospital(9, who="Someone New")
    assert (
        np.mean(fedavg.predict(tmp_path / "run", new)["prediction"] == new["ill"].astype(str)) > 0.9
    )
    own_sum = np.float64(tables["c0"]["chol"].sum() / schema_unit(heard)).tobytes()[2:]
    assert any(own_sum in stream for stream in heard) != is_hidden


def schema_unit(heard):
    task = next(one for one in heard if b'"stage": "sums"' in one)
    return float(re.search(rb'"chol", "kind": "number", "scale": ([\d.]+)', task)[1])


def test_a_simulation_exports_no_name_and_still_learns_them(tmp_path):
    people = [f"Given{k} Family{k}" for k in range(300)]
    table = hospital(0, 2400, author=np.resize(people, 2400), ill=np.arange(2400) % 300 % 2)
    table.loc[:2, "author"] = "Thrice Only"
    data = fedavg.from_dataframe(table, "ill", config=fedavg.DataConfig(test_fraction=0))
    config = fedavg.TrainConfig(rounds=30, client_fraction=1, learning_rate=2)
    fedavg.train(data, "linear", config, tmp_path / "run")
    fedavg.export_run(tmp_path / "run", tmp_path / "bundle")
    assert_absent([*people[:20], "Thrice Only", "female"], files_in(tmp_path))
    assert len(stored("run/schema.json")["columns"][2]["codes"]) == 300
    assert (
        np.mean(fedavg.predict(tmp_path / "run", table)["prediction"] == table["ill"].astype(str))
        > 0.95
    )


@pytest.mark.in_ci("True")
@pytest.mark.parametrize("is_hidden", [False, True])
def test_sites_that_disagree_are_named_at_both_ends_and_kept_out(is_hidden, tmp_path, caplog):
    said = served(
        tmp_path, lambda url: sites(url, USUAL | ODD, tmp_path), 6, secure_aggregation=is_hidden
    )
    before = caplog.text
    for site, column, kind in (
        ("words", "ill", "labels"),
        ("letters", "sex", "categories"),
        ("units", "chol", "numbers"),
    ):
        assert f"Site '{site}' is kept out: its {kind} in the column '{column}'" in before
        assert f"column '{column}'" in said[site]
    assert [said[site] for site in USUAL] == [3, 3, 3]
    schema, pooled = stored("run/schema.json"), pd.concat(USUAL.values())
    assert schema["classes"] == ["0", "1"]
    chol = schema["columns"][0]
    assert (chol["mean"], chol["scale"]) == pytest.approx(
        (pooled["chol"].mean(), pooled["chol"].std(ddof=0)), 1e-9
    )
    assert {row["examples"] for row in csv_rows("run/metrics.csv")} == {"360"}


def test_a_late_site_is_held_to_the_same_until_it_is_mended_or_admitted(tmp_path):
    served(tmp_path, lambda url: sites(url, USUAL, tmp_path), 3, rounds=1)
    (tmp_path / "run/summary.json").unlink()  # So that the server is stopped when the work ends.

    def work(url):
        with Processes(tmp_path) as processes:
            rows = {f"java-{name}": table.to_dict("records") for name, table in ODD.items() if JAVA}
            for one in [JAVA().client(processes, url, name, own) for name, own in rows.items()]:
                assert one.wait(60) == 1
        return sites(url, ODD, tmp_path)

    said = served(tmp_path, work, 3, rounds=2)
    assert all(isinstance(words, str) for words in said.values())
    kept_out = stored("run/kept_out.json")["sites"]
    expected = {
        "words": ["labels", "ill"],
        "letters": ["categories", "sex"],
        "units": ["units", "chol"],
    }
    assert kept_out == expected | {f"java-{name}": why for name, why in expected.items() if JAVA}
    back = {"words": hospital(3), "letters": ODD["letters"], "units": ODD["units"]}
    said = served(
        tmp_path, lambda url: sites(url, back, tmp_path), 3, {"admit": "letters,units"}, rounds=2
    )
    assert set(said.values()) == {1}
    assert "words" not in stored("run/kept_out.json")["sites"]


def test_one_founders_numbers_do_not_set_everyones_scale():
    large = hospital(7, chol=lambda t: 1000 * t["chol"])
    for others in (1, 3):
        with pytest.raises(UnfitError, match="other units"):
            surveyed([*map(hospital, range(others)), large], **LABEL)
    assert surveyed([*USUAL.values(), large], ["3"], **LABEL).columns[0].mean > 50_000
    with pytest.raises(UnfitError, match="column 'chol'"):
        surveyed([*USUAL.values(), large], label_columns=("chol",), targets="numbers")


@pytest.mark.parametrize(
    ("classes", "unlike"),
    [
        ("0,1 0,1 no,yes", "2"),
        ("0,1 no", "1"),
        ("no,yes no,yes false,true", "2"),
        ("cat,dog cat,dog hund,katze", "2"),
        ("no yes no,yes", ""),
        ("no yes", ""),
        ("0,1 2,3 4,5 6,7", ""),
        ("cat,dog cat,dog bird", ""),
    ],
)
def test_other_classes_are_no_fault_and_other_spellings_are(classes, unlike):
    forms = {
        str(k): {"columns": [], "classes": own.split(",")} for k, own in enumerate(classes.split())
    }
    assert "".join(agreement.Agreement(forms, Options(**LABEL), set()).unlike) == unlike


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("parkinsons_updrs.data", {"label_columns": ("total_UPDRS",), "targets": "numbers"}),
        ("heart_disease_uci.csv", {"label_columns": ("num",)}),
    ],
)
def test_real_sites_differ_and_pass(real_data, name, flags):
    table = pd.read_csv(real_data / "tables" / name)
    owner = "dataset" if "dataset" in table else "subject#"
    tables = [own.drop(columns=owner) for _, own in table.groupby(owner)]
    spec = surveyed(tables[:10], **flags).spec()
    assert sum(len(read_examples(Source(own, standing="site"), spec).x) for own in tables) == len(
        table
    )


@pytest.mark.long
def test_the_heart_hospitals_train_alike_under_masks(real_data, tmp_path):
    files = {path.stem: path for path in (real_data / "tables/heart_hospitals").iterdir()}
    for folder, is_hidden in ((tmp_path / "plain", False), (tmp_path / "masked", True)):
        work = lambda url: sites(url, files, folder, require_secure_aggregation=is_hidden)  # noqa: B023, E731
        said = served(
            folder,
            work,
            4,
            data={"label_column": "disease"},
            rounds=5,
            secure_aggregation=is_hidden,
        )
        assert set(said.values()) == {5}
    assert_allclose(
        *(saved_weights(tmp_path / name / "run") for name in ("plain", "masked")), atol=1e-5
    )


def test_a_founders_missing_column_stays_and_a_rare_class_is_named_as_lost(tmp_path, caplog):
    tables = {name: table.copy() for name, table in USUAL.items()}
    for table in tables.values():
        table.loc[:2, "ill"] = 2
    del tables["third"]["sex"]
    served(tmp_path, lambda url: sites(url, tables, tmp_path, java="third"), 3)
    assert [one["name"] for one in stored("run/schema.json")["columns"]] == ["chol", "sex"]
    assert "Site 'third' lacks the column 'sex'" in caplog.text
    assert "3 of 3 sites have a class that is too rare" in caplog.text
    assert csv_rows("run/metrics.csv")[0]["examples"] == str(3 * 117)
    lacking = USUAL["first"].drop(columns="sex")
    for rows in (lacking, lacking.assign(sex=None)):
        assert len(fedavg.predict(tmp_path / "run", rows)["prediction"]) == 120


def test_nothing_rests_on_fewer_than_five_rows_or_on_one_value():
    few = np.where(np.arange(120) < 4, np.arange(120) + 61.5, np.nan)
    table = hospital(
        0, born=1961, few=few, lone=np.nan_to_num(few), town="Ely", case_id=np.arange(120) // 4
    )
    table.loc[:3, "sex"] = "other"
    request = {**LABEL, "numeric_columns": ["case_id"]}
    told = Respondent(request, Source(table), "", Policy()).rehearsal()
    assert told["votes"].keys() == {"chol", "sex"}
    assert [name for name, one in told["sums"]["columns"].items() if "mean" in one] == ["chol"]
    assert sorted(told["votes"]["sex"]["codes"]) == codes.telling_apart(["male", "female"])


@pytest.mark.slow
def test_a_small_table_sends_only_hidden_updates(tmp_path, caplog):
    tables = USUAL | {"tiny": hospital(8, 1)}
    said = served(tmp_path / "plain", lambda url: sites(url, tables, tmp_path), 4)
    assert "has 1 row." in said["tiny"]
    audit = (tmp_path / "tiny/audit.jsonl").read_text().splitlines()
    assert [json.loads(line)["kind"] for line in audit] == ["decline"]
    assert "Site 'tiny' is kept out: it has too few rows" in caplog.text
    said = served(tmp_path, lambda url: sites(url, tables, tmp_path), 4, secure_aggregation=True)
    assert set(said.values()) == {3}


def test_categories_that_share_a_short_code_stay_apart():
    by_code = pd.Series([f"v{k}" for k in range(200)]).groupby(lambda k: codes.of(f"v{k}")[:2])
    twins = next(list(group) for _, group in by_code if len(group) == 2)
    tables = [hospital(seed, sex=np.resize([*twins, "third"], 120)) for seed in range(2)]
    x = read_examples(tables[0], surveyed(tables, **LABEL).spec()).x
    assert np.unique(x[:, 1:], axis=0).tolist() == np.eye(3)[::-1].tolist()


@pytest.mark.parametrize(
    "flags",
    [
        {"label_columns": ["male"]},
        {"label_columns": ["Person 3"]},
        {"label_columns": ["patient"]},
        {"label_columns": ["1"], "header": False, "ignore_columns": ["2", "4"]},
    ],
)
def test_no_flag_of_the_servers_turns_a_row_or_a_name_into_the_form(flags, tmp_path):
    table = hospital(0)
    table.insert(0, "patient", np.resize([f"Person {k}" for k in range(12)], 120))
    table.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(fedavg.FedAvgError, match=r"not sent|nothing was sent"):
        Respondent(flags, Source(tmp_path / "a.csv"), "", Policy())


def test_a_fitted_schema_trains_again_and_a_malformed_form_is_known(tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps(surveyed(USUAL.values(), **LABEL).to_json()))
    hospital(0).to_csv(tmp_path / "a.csv", index=False)
    command(
        "train",
        f"--dataset={tmp_path}/a.csv",
        f"--schema={tmp_path}/schema.json",
        "--rounds=1",
        f"--output_dir={tmp_path}/run",
    )
    form = Respondent(LABEL, Source(hospital(0)), "", Policy()).form()
    assert agreement.is_sound(form, Options(**LABEL))
    assert not agreement.is_sound(form | {"columns": 2 * form["columns"]}, Options(**LABEL))
