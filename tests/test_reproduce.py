"""The paper's experiments, cut short."""

import numpy as np
import pytest
from support import assert_refused, cli, csv_rows
from tff_fedavg_experiments import paper_cells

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


def test_a_table_says_what_was_cut_off_and_what_was_not_run(real_data, tmp_path):
    flags = [f"--data_dir={real_data}", f"--output_dir={tmp_path}", "--rounds=2"]
    assert_refused(cli("reproduce", "table4", "--cells=E=7", *flags), "No cell matches")
    result = cli("reproduce", "table4", "--cells=iid E=1 B=50", *flags)
    assert result.returncode == 0, result.stderr
    assert result.stdout.index("min  in all") < result.stdout.index("rate 0.215")
    (ran,) = [row for row in csv_rows(tmp_path / "table4.csv") if row["ours"] != "not run"]
    assert ran["paper"] == "144"
    assert ran["ours"].endswith("cut off at round 2")
    assert (tmp_path / "table4_2nn_iid.png").exists()


def test_averaging_helps_only_from_shared_initial_weights(tmp_path):
    losses = averaging.figure_1(fedavg.load_data(), tmp_path)
    at = {name: np.interp([0, 0.5, 1], averaging.THETAS, own) for name, own in losses.items()}
    assert at["separate"][1] > max(at["separate"][[0, 2]])
    assert at["shared"][1] < min(at["shared"][[0, 2]])
