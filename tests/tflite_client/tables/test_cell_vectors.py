"""The vectors that CellVectorsTest.java holds the Java client to. None stands for a refusal."""

import contextlib
import datetime

import numpy as np
import pytest
from support import ROOT, stored

from tflite_client.datasets import read_examples
from tflite_client.errors import FedAvgError
from tflite_client.tables import kinds, missing_codes
from tflite_client.tables.columns import Number
from tflite_client.tables.options import Options, respelled
from tflite_client.tables.preprocessing import Preprocessing
from tflite_client.tables.summaries import read_labelled

VECTORS = stored(ROOT / "tflite_client/android/src/test/resources/cells.json")


@pytest.fixture
def file_of(tmp_path):
    def write(case):
        lines = [f"{case.get('name', 'x')}\ty", *(f"{cell}\ta" for cell in case["cells"])]
        (tmp_path / "t.tsv").write_text("\n".join(lines))
        return tmp_path / "t.tsv"

    return write


def test_numbers(file_of):
    for case in VECTORS["numbers"]:
        options, found = Options(decimal=case.get("decimal")), None
        table = Preprocessing(
            options, (Number("x", "number"),), ("a", "b"), decimal_mark=case.get("decimal_mark")
        )
        with contextlib.suppress(FedAvgError):
            found = read_examples(file_of(case), table.spec(), labelled=False).x[:, 0].tolist()
        assert found == case["values"], case


def test_dates(file_of):
    start = datetime.datetime(2000, 1, 1)
    for case in VECTORS["dates"]:
        rows = read_labelled(file_of(case), Options(("y",), date_order=case.get("date_order")))
        found = []
        with contextlib.suppress(FedAvgError):
            found = [start + datetime.timedelta(0, round(d * 86400, 3)) for d in rows.days("x")]
        assert found == list(map(datetime.datetime.fromisoformat, case["utc"] or ())), case


def test_kinds(file_of):
    for case in VECTORS["kinds"]:
        found = kinds.kinds_of(read_labelled(file_of(case), Options(("y",))))
        assert found == {case["name"]: case["kind"]}


def test_codes():
    for case in VECTORS["codes"]:
        values = np.concatenate([np.arange(*case["range"]), case["values"], [np.nan]])
        assert missing_codes.among(values, case.get("known")) == case["codes"], case


def test_names():
    for case in VECTORS["names"]:
        assert respelled(case["names"], case["known"]) == case["respelled"]
