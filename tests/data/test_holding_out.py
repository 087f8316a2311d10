"""Which rows are held out: by person, by time, by client or one by one; and alike on devices."""

import numpy as np
import pandas as pd
import pytest
from serving import serve_tables
from support import (
    assert_same_weights,
    blobs,
    by_site,
    command,
    csv_rows,
    patients,
    stored,
    surveyed,
    train,
)

import tff_fedavg as fedavg
from tff_fedavg.data.holding_out import held_out_by_each
from tflite_client import holding_out
from tflite_client.tables import groups

SITES = ["a", "b", "c"]


def visits(people=90, each=6):
    """A person's traits hardly change, and say nothing of that person's label."""
    random, person = np.random.default_rng(0), np.repeat(np.arange(people), each)
    traits = random.normal(size=(people, 3))[person] + 0.02 * random.normal(size=(len(person), 3))
    table = pd.DataFrame(traits.round(3), columns=["u", "v", "w"])
    label = random.integers(0, 2, people)[person]
    return table.assign(site=np.take(SITES, person % 3), patient=person + 1000, label=label)


def meters(hours=100):
    random, hour = np.random.default_rng(0), np.tile(np.arange(hours), 3)
    when = pd.Timestamp("2024-03-01") + pd.to_timedelta(hour, "h")
    table = pd.DataFrame({"site": np.repeat(SITES, hours), "time": when.astype(str)})
    return table.assign(u=random.normal(size=3 * hours).round(2), label=hour % 2)


def read(table, client="site", **flags):
    data = fedavg.from_dataframe(table, "label", client, config=fedavg.DataConfig(**flags))
    return data, np.isin(np.arange(len(table)), [one.position for one in data.held_out])


@pytest.mark.parametrize(
    ("name", "spelling", "shuffled", "flags"),
    [
        ("patient", "P{}", False, {}),
        ("patient", "P{}", True, {"ignore_columns": "patient"}),
        ("subject#", "{}", True, {}),
        ("machine_id", "{}", True, {}),
        ("tag", "{}", False, {}),
        ("tag", "cow {}", True, {}),
        ("tag", "{}", True, {"ignore_columns": "tag"}),
        ("Sample Ref", "{}", True, {"group_column": "sample_ref"}),
    ],
)
def test_one_persons_rows_stay_on_one_side(name, spelling, shuffled, flags):
    table = visits().sample(frac=1, random_state=0) if shuffled else visits()
    table[name] = table.pop("patient").map(spelling.format)
    data, is_test = read(table, **flags)
    assert (data.split.by, data.spec.feature_names) == ("group", ("u", "v", "w"))
    assert set(table[name][is_test]).isdisjoint(table[name][~is_test])
    assert 0.1 < is_test.mean() < 0.3
    assert data.spec.preprocessing["design_effect"] == 6


@pytest.mark.slow
def test_labels_that_are_random_for_each_person_cannot_be_predicted(capsys):
    visits(300).to_csv("visits.csv", index=False)
    flags = ["--dataset=visits.csv", "--label_column=label", "--client_column=site"]
    command("train", *flags, "--output_dir=run")
    command("train", *flags, "--split_by=rows", "--output_dir=leaky")
    honest, leaky = (stored(f"{name}/summary.json") for name in ("run", "leaky"))
    low, high = honest["intervals"]["accuracy"]
    assert low < 0.5 < high < 0.7
    assert high - low > 0.2  # That of 60 people, and not of their 360 rows.
    assert (honest["split"], leaky["split"]) == ("group", "rows")
    assert leaky["final_accuracy"] > 0.75
    assert "on new people or things, by 'patient'" in capsys.readouterr().out


def test_ordinary_columns_are_not_taken_for_groups_or_times():
    random = np.random.default_rng(0)
    age, zone = np.sort(random.integers(20, 70, 600)), random.integers(0, 30, 600)
    table = pd.DataFrame({"site": random.choice(SITES, 600), "age": age, "decade": age // 10})
    table = table.assign(zip=90000 + zone, latitude=random.normal(size=30).round(3)[zone])
    table = table.assign(longitude=random.normal(size=30).round(3)[zone], kind_id=zone % 12)
    table["born"] = (pd.Timestamp("2024") - pd.to_timedelta(age * 365, "D")).astype(str)
    table["seen"] = (pd.Timestamp("2024") + pd.to_timedelta(zone * 9, "D")).astype(str)
    data, is_test = read(table.assign(label=age > 45))
    assert (data.split.by, data.split.column) == ("rows", None)
    assert (is_test == read(table.assign(label=age > 45), split_by="rows")[1]).all()
    assert read(visits(), category_columns="patient")[0].split.by == "rows"


@pytest.mark.parametrize(
    ("change", "flags"),
    [
        (lambda table: table, {}),
        (lambda table: table[::-1], {}),
        (lambda table: table.sort_values("time"), {"ignore_columns": "time"}),
        (lambda table: table.assign(time=table.index % 100), {}),
        (lambda table: table.sample(frac=1, random_state=0), {"time_column": "time"}),
        (lambda table: table.sample(frac=1, random_state=0), {"split_by": "time"}),
    ],
)
def test_a_log_is_tested_on_each_clients_latest_rows(change, flags):
    table = change(meters())
    data, is_test = read(table, validation_fraction=0.25, **flags)
    assert (data.split.by, data.split.question) == ("time", "later times, by 'time'")
    assert (is_test == (table.index % 100 >= 80)).all()
    assert sorted(table.index[data.validation.rows] % 100) == np.repeat(range(60, 80), 3).tolist()


def test_whole_clients_are_held_out_when_asked_or_when_each_is_one_person():
    for table, client, flags in (
        (meters(), "site", {"split_by": "client"}),
        (visits().drop(columns="site"), "patient", {}),
        (visits().drop(columns="site").rename(columns={"patient": "phone"}), "phone", {}),
    ):
        data, is_test = read(table, client, **flags)
        assert data.split.by == "client"
        assert set(table[client][is_test]).isdisjoint(table[client][~is_test])
        assert len(data.test) == max(round(0.2 * table[client].nunique()), 1)
    arrays = fedavg.from_arrays(**blobs(), config=fedavg.DataConfig(split_by="client"))
    assert (len(arrays.train), len(arrays.test)) == (4, 1)
    table.to_csv("a.csv", index=False)
    flags = "--dataset=a.csv --label_column=label --client_column=phone --finetune_epochs=1"
    for rounds in (1, 2):
        command("train", *flags.split(), f"--rounds={rounds}", "--output_dir=personal")
    assert len({row["client"] for row in csv_rows("personal/held_out.csv")}) == 90


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"group_column": "absent"}, "no column 'absent'"),
        ({"group_column": "label"}, "no column 'label'"),
        ({"split_by": "group"}, "Give --group_column"),
        ({"time_column": "ward"}, "needs dates or numbers"),
    ],
)
def test_a_split_that_the_table_cannot_have_is_refused(flags, words):
    with pytest.raises(fedavg.FedAvgError, match=words):
        read(patients().rename(columns={"outcome": "label"}), **flags)


def test_under_dp_no_client_changes_what_another_holds_out():
    def held(table):
        flags = {"standardise": False, "ignore_columns": "patient"}
        test = held_out_by_each(read(table, **flags)[0]).test
        return set(table.index[test.rows])

    table = visits()
    table.loc[table["site"] == "c", "patient"] = 2000 + table.index[table["site"] == "c"]
    alone = [held(table[table["site"].isin(pair)]) for pair in (["a", "c"], ["b", "c"])]
    assert held(table) == alone[0] | alone[1]
    grouped = table.loc[sorted(alone[0])].query("site == 'a'")
    assert set(grouped["patient"].value_counts()) == {6}


def test_likeness_is_the_intraclass_correlation():
    random, keys = np.random.default_rng(0), np.repeat(np.arange(2000), 5)
    values = 2 * random.normal(size=2000)[keys] + random.normal(size=len(keys))
    assert groups.likeness(keys, values[:, None]) == pytest.approx(0.8, abs=0.02)
    assert groups.likeness(keys, random.choice(["a", "b"], len(keys)).astype(object)) < 0.02


def test_no_part_that_a_device_sends_sums_of_has_under_five_rows():
    random = np.random.default_rng(0)
    for count, validation in zip(random.integers(10, 80, 300), [0, 0.2] * 150, strict=True):
        parts = holding_out.parts("rows", random.random(count), 0.2, validation, 0.3, True)
        assert not (parts.train & (parts.test | parts.choosing)).any()
        assert all(not 0 < part.sum() < 5 for part in (*parts, parts.test & ~parts.choosing))


@pytest.mark.in_ci("table0-flags0-True-group", "table2-flags2-False-time")
@pytest.mark.parametrize(
    ("table", "flags", "is_hidden", "by"),
    [
        (visits(), {}, True, "group"),
        (visits().rename(columns={"patient": "tag"}), {}, False, "group"),
        (meters(), {"validation_fraction": 0.25}, False, "time"),
        (visits().drop(columns="patient"), {"split_by": "client"}, False, "client"),
    ],
)
def test_devices_hold_out_the_rows_that_the_simulation_does(table, flags, is_hidden, by, tmp_path):
    config = fedavg.TrainConfig(rounds=2, secure_aggregation=is_hidden)
    survey = fedavg.DataConfig(label_column="label", **flags)
    serve_tables(tmp_path, table, survey, config, "linear", "b", device_test_fraction=0.2)
    summary = stored("served/summary.json")
    data = read(table, schema="served/schema.json", **flags)[0]
    result = train(data, "linear", "simulated", rounds=2)
    assert summary["split"] == result.split == by
    assert_same_weights("served", "simulated", 1e-4)
    assert summary["metrics"] == pytest.approx(result.metrics, abs=2e-3)
    assert summary["best_method"] == {"time": "validation", "group": "halves"}.get(by, "test")
    if by == "group":
        assert summary["intervals"]["accuracy"] == pytest.approx(
            result.intervals["accuracy"], abs=0.06
        )
    if by == "time":
        rows = (csv_rows(f"{name}/metrics.csv")[-1] for name in ("served", "simulated"))
        ours, theirs = (float(row["validation_loss"]) for row in rows)
        assert ours == pytest.approx(theirs, 1e-4)


def test_a_survey_leaves_the_group_out_and_counts_its_rows_as_one():
    table = visits().rename(columns={"patient": "tag"})
    found = surveyed(by_site(table).values(), label_columns=("label",))
    assert (found.group, found.design_effect) == ("tag", 6)
