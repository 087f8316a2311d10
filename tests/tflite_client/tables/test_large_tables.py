"""pyarrow's way through a table gives what the csv module's does: the same data, or message."""

import random

import numpy as np
import pandas as pd
import pytest
from support import load

import tff_fedavg as fedavg
from tflite_client.tables import arrow_text, file_formats, moments

SPELLINGS = {
    "point": lambda r: f"{r.gauss(0, 50):.2f}",
    "comma": lambda r: f"{r.gauss(0, 50):.2f}".replace(".", ","),
    "thousands": lambda r: f"{r.randrange(900, 9000):,}",
    "three places": lambda r: f"{r.uniform(1, 99):.3f}",
    "whole": lambda r: str(r.randrange(-3, 400)),
    "exponent": lambda r: f"{r.gauss(0, 1):.3e}",
    "word": lambda r: r.choice(["red", "Grün", "a, b", 'say "hi"', "two\nlines", "x;y"]),
    "date": lambda r: f"2024-0{r.randrange(1, 10)}-1{r.randrange(10)}",
}
ODD_CELLS = ["", "NA", "?", "nan", "-", "-1", "inf", "1e99", "+4", " 7", "7 ", "5%", "0x1F", "1_0"]
ODD_LINES = ["", " ", "{0}{0}{0}{0}", "a{0}1", '"a{0}1{0}2{0}3{0}4', 'a{0}"1"x{0}2{0}3{0}4']


def messy_table(r):
    delimiter, gap = r.choice(",,;\t|"), r.choice(["", "", "", " "])
    columns = [SPELLINGS[r.choice([*SPELLINGS, "point", "point", "whole"])] for _ in range(3)]
    rows = [[f"u{r.randrange(4)}", r.choice("ab"), *(c(r) for c in columns)] for _ in range(40)]
    for _ in range(r.choice([0, 1, 2])):
        r.choice(rows)[r.randrange(1, 5)] = r.choice(ODD_CELLS)

    def quoted(cell):
        is_needed = any(mark in cell for mark in (delimiter, '"', "\n"))
        return '"' + cell.replace('"', '""') + '"' if is_needed else cell

    end = r.choice(["", "", delimiter])
    lines = [(delimiter + gap).join(map(quoted, row)) + end for row in rows]
    if r.random() < 0.5:
        lines.insert(r.randrange(41), r.choice(ODD_LINES).format(delimiter))
    title = r.choice([[], [], ["Report", ""], ['"Two\nlines"']])
    lines = [*title, delimiter.join(["user", "label", "p", "q", "r"]), *lines]
    return r.choice(["\n", "\r\n", "\r"]).join(lines + [""] * r.randrange(3))


def outcome(caplog, source, **options):
    caplog.clear()
    options |= {"client_column": "user", "label_column": "label"}
    try:
        if isinstance(source, pd.DataFrame):
            data = fedavg.from_dataframe(source, **options)
        else:
            data = load(source, **options)
    except fedavg.FedAvgError as error:
        return str(error)
    return data.fingerprint, data.spec, data.held_out, list(caplog.messages)


def test_messy_tables_read_alike_with_and_without_pyarrow(tmp_path, monkeypatch, caplog):
    r, path, taken, body_of = random.Random(0), tmp_path / "t.csv", [], arrow_text.body_of
    monkeypatch.setattr(arrow_text, "body_of", lambda *a: taken.append(body_of(*a)) or taken[-1])
    refused = 0
    for _ in range(250):
        path.write_bytes(messy_table(r).encode(r.choice(["utf-8", "utf-8-sig", "utf-16"])))
        options = r.choice([{}, {}, {"decimal": "comma"}, {"decimal": "point"}])
        options |= r.choice([{}, {"missing_values": "-1"}])
        monkeypatch.setattr(file_formats, "_LEAST_BYTES_FOR_ARROW", 10**9)
        expected = outcome(caplog, path, **options)
        monkeypatch.setattr(file_formats, "_LEAST_BYTES_FOR_ARROW", 0)
        assert outcome(caplog, path, **options) == expected, path.read_bytes()
        refused += isinstance(expected, str)
    assert 50 < refused < 200
    assert 100 < sum(body is not None for body in taken) < len(taken)


def test_a_file_of_several_blocks_matches_pandas_and_names_a_late_fault(tmp_path, caplog):
    r, count = np.random.default_rng(0), 120_000
    frame = pd.DataFrame(r.normal(size=(count, 4)).round(9), columns=list("abcd"))
    frame = frame.assign(user=r.integers(0, 50, count), label=r.integers(0, 3, count))
    frame.loc[r.integers(0, count, 99), "b"] = np.nan
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    assert path.stat().st_size > 2**22
    options = {"client_column": "user", "label_column": "label", "standardise": False}
    x = load(path, test_fraction=0, **options).train.x
    expected = frame[list("abcd")].fillna(frame.b.mean())
    np.testing.assert_allclose(np.delete(x, 2, 1), expected, 1e-6)
    assert len({outcome(caplog, one)[0] for one in (path, tmp_path / "t.parquet", frame)}) == 1
    with path.open("a") as file:
        file.write("\n1,2,3o,4,5,0\n")
    assert f"row {count + 3}, column 'c': '3o' is not a number" in outcome(caplog, path)


@pytest.mark.parametrize("share", [0, 0.3])
def test_a_column_alone_has_the_moments_that_stored_runs_were_scaled_by(share):
    r = np.random.default_rng(0)
    matrix = np.where(r.random((5000, 3)) < share, np.nan, r.normal(7, 3, (5000, 3)))
    assert [moments.in_row_order(c, 1) for c in matrix.T] == moments.of_columns(matrix)
