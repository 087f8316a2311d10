"""The paper's experiments, cut short."""

import dataclasses

import numpy as np
import pytest
from support import ROOT, assert_refused, cli, csv_rows
from tff_fedavg_experiments import paper_cells, paper_results, paper_runs, paper_tables

import tff_fedavg as fedavg
from tff_fedavg.analysis import averaging


@pytest.mark.parametrize(
    ("name", "count", "words", "rounds"),
    [
        ("table1", 40, "cnn shards C=1 B=10", 97),
        ("table2", 30, "char_lstm natural E=5 B=10", 41),
        ("table3", 9, "fedsgd target=0.85", None),
        ("table4", 18, "shards E=1 B=inf", 1817),
        ("large_e", 4, "E=25", None),
        ("cifar_rates", 6, "fedavg rate=0.15", None),
    ],
)
def test_the_settings_hold_the_papers_cells(name, count, words, rounds):
    cells = paper_cells.read_cells(name)
    assert len({cell.name for cell in cells}) == count
    assert [cell.paper_rounds for cell in paper_cells.select(cells, [words])] == [rounds]


def test_the_cost_is_timed_on_the_workers_that_will_run(monkeypatch):
    cell, train, timed = paper_cells.read_cells("table4")[0], fedavg.train, []
    monkeypatch.setattr(paper_runs, "load", lambda _: fedavg.load_data())
    monkeypatch.setattr(fedavg, "train", lambda *a: timed.append(a[2].workers) or train(*a))
    for workers in (1, 3):
        config = dataclasses.replace(cell.config, workers=workers)
        assert paper_runs.estimate_seconds(dataclasses.replace(cell, config=config)) > 0
    assert timed == [1, 3]


@pytest.mark.slow
def test_a_table_says_what_was_cut_off_and_what_was_not_run(real_data, tmp_path):
    flags = [f"--data_dir={real_data}", f"--output_dir={tmp_path}", "--rounds=2"]
    assert_refused(cli("reproduce", "table4", "--cells=E=7", *flags), "No cell matches")
    result = cli("reproduce", "table4", "--cells=iid E=1 B=50", *flags)
    assert result.returncode == 0, result.stderr
    assert result.stdout.index("min  in all") < result.stdout.index("rate 0.464")
    (ran,) = [row for row in csv_rows("table4.csv") if row["ours"] != "not run"]
    assert ran["paper"] == "144"
    assert ran["ours"].endswith("cut off at round 2")
    assert (tmp_path / "table4_2nn.png").exists()


@pytest.mark.long
def test_a_cell_gives_what_train_gives_with_its_seed_and_rate(real_data, tmp_path):
    flags = ["--cells=shards E=1 B=50", "--seed=4", "--learning_rates=0.1", "--rounds=3"]
    result = cli(
        "reproduce", "table4", *flags, f"--data_dir={real_data}", "--output_dir=.", cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    data = fedavg.DataConfig(
        dataset="mnist", data_dir=real_data / "mnist", partition="shards", num_clients=100, seed=4
    )
    config = fedavg.TrainConfig(batch_size=50, rounds=3, seed=4)
    best = fedavg.train(fedavg.load_data(data), "2nn", config, tmp_path / "alone").best_accuracy
    assert f"| 1183 (1.5×) | {best:.2%} at best, cut off at round 3 | 0.1 (only) |" in result.stdout


def saved(folder, name, outcomes):
    """`outcomes` has the rounds of each seed, for cells picked by their words."""
    cells = paper_cells.read_cells(name)
    for words, by_seed in outcomes.items():
        (cell,) = paper_cells.select(cells, [words])
        for seed, rounds in enumerate(by_seed):
            trials = [
                {"learning_rate": rate, "rounds": 7, "best_accuracy": 0.5, "diverged": not rounds}
                for rate in (0.1, 0.2, 0.4)
            ]
            result = paper_results.Result(seed, 0.2, rounds, False, trials, [(7, 0.5)])
            paper_results.save(cell, result, folder)
    return paper_tables.markdown({cell: paper_results.load(cell, folder) for cell in cells})


def test_speed_ups_are_of_medians_and_against_the_papers_baseline(tmp_path):
    outcomes = {"iid E=1 B=inf": [400, 900, 300], "iid E=1 B=10": [50, None, 40]}
    table = saved(tmp_path, "table4", outcomes)["2nn"]
    assert "| 1 | inf | 1468 | 400, 900, 300 | 0.2 | 1817 | not run | - |" in table
    assert "| 1 | 10 | 92 (16.0×) | 50, diverged in round 8, 40 (8.0×) | 0.2 |" in table
    # Table 1 shares those cells, and compares each with C=0.
    table = saved(tmp_path, "table1", {"2nn iid C=0 B=10": [150]})["2nn"]
    assert "| 0.1 | 10 | 87 (3.6×) | 50, diverged in round 8, 40 (3.0×) |" in table
    table = saved(tmp_path, "large_e", {"E=100": [None]})["char_lstm"]
    assert "| E | Non-IID |" in table
    assert "| 25 | not run |\n| 100 | diverged in round 8 |" in table


def test_folding_keeps_every_result_and_a_later_run_replaces_its_row(tmp_path):
    experiments = {name: paper_cells.read_cells(name) for name in paper_cells.NAMES}
    before = saved(tmp_path, "table4", {"iid E=1 B=10": [50, None], "iid E=20 B=10": [9]})
    for _ in range(2):
        paper_results.fold(experiments, tmp_path)
        assert sorted(p.name for p in (tmp_path / "cells").iterdir()) == [
            "table1.csv",
            "table4.csv",
        ]
        assert saved(tmp_path, "table4", {}) == before
    assert "| 70, diverged" in saved(tmp_path, "table4", {"iid E=1 B=10": [70]})["2nn"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:40], "Cannot read"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "newer"),
        (lambda text: text.replace("[[7, 0.5]]", "[7]"), "Cannot read"),
        (lambda text: text.replace('"learning_rate": 0.2,', '"learning_rate": 3,', 1), "Cannot"),
    ],
)
def test_a_damaged_result_is_named(tmp_path, change, message):
    saved(tmp_path, "table4", {"iid E=1 B=50": [9]})
    (path,) = (tmp_path / "cells").iterdir()
    path.write_text(change(path.read_text()))
    with pytest.raises(fedavg.FedAvgError, match=message) as refusal:
        saved(tmp_path, "table4", {})
    assert path.name in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("table1", "2nn"),
        ("table2", "cnn"),
        ("table2", "char_lstm"),
        ("table3", "cifar_cnn"),
        ("table4", "2nn"),
    ],
)
def test_the_docs_show_the_committed_results(name, model, tmp_path):
    folder = ROOT / "docs/results"
    results = {cell: paper_results.load(cell, folder) for cell in paper_cells.read_cells(name)}
    _, table = paper_tables.markdown(results)[model].split("\n\n")
    assert table in (ROOT / "docs/paper.md").read_text()
    paper_tables.save(results, tmp_path / name)
    assert csv_rows(f"{name}.csv") == csv_rows(folder / f"{name}.csv")
    for cell, own in results.items():
        for result in own:
            rates = [trial["learning_rate"] for trial in result.trials]
            if cell.model == "2nn" or len(rates) > 1:
                assert min(rates) < result.learning_rate < max(rates)
            elif cell.model == model:
                assert f"| {result.learning_rate} (only) |" in table


@pytest.mark.long
def test_averaging_helps_only_from_shared_initial_weights(tmp_path):
    losses = averaging.figure_1(fedavg.load_data(), tmp_path)
    at = {name: np.interp([0, 0.5, 1], averaging.THETAS, own) for name, own in losses.items()}
    assert at["separate"][1] > max(at["separate"][[0, 2]])
    assert at["shared"][1] < min(at["shared"][[0, 2]])
