"""Tables as people save them."""

import dataclasses
import datetime
import hashlib
import json
import logging
import zlib

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tff_fedavg as fedavg
from tflite_client import Bundle, fields
from tflite_client.connection import read_token
from tflite_client.datasets import read_examples
from tflite_client.tables.text_files import open_text

CLEAN = """user,height,Größe,kind
007,1.5,20,cat
7,2.25,-3,dog
007,0.5,1e3,éléphant
7,4,8,cat
"""


def load(tmp_path, content, name="data.csv", **settings):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    settings = {"client_column": "user", "label_column": "kind", "test_fraction": 0, **settings}
    return fedavg.load_data(fedavg.DataConfig(dataset=tmp_path / name, **settings))


def raw_values(data, client):
    return data.train.examples(client)[0] * data.spec.feature_scale + data.spec.feature_mean


def test_a_clean_table(tmp_path):
    data = load(tmp_path, CLEAN)
    assert data.train.client_ids == ["007", "7"]
    assert data.spec.class_names == ("cat", "dog", "éléphant")
    assert data.spec.feature_names == ("height", "Größe")
    assert data.train.labels(0).tolist() == [0, 2]
    assert_allclose(raw_values(data, 0), [[1.5, 20], [0.5, 1000]], atol=1e-4)
    assert_allclose(data.train.pooled().examples(0)[0].std(0), 1, atol=1e-6)


SAVED_AS = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"')
    .replace("2.25", '"2,25"')
    .replace("0.5", '"0,5"'),
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "a title": 'The "kind" study; May, 2024\n\n' + CLEAN,
    "header case and spaces": CLEAN.replace("user", " USER ").replace("kind", "Kind\xa0"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "a DOS end mark": (CLEAN + "\x1a").encode("cp1252"),
    "an accountant's minus": CLEAN.replace("-3", "(3)"),
    "thousands and a fraction": CLEAN.replace("1e3", '"1,000.0"'),
    "full-width digits": CLEAN.replace("20", "\uff12\uff10"),
    "no last newline": CLEAN.strip(),
}


@pytest.mark.parametrize("variant", SAVED_AS)
def test_it_reads_the_same_however_it_was_saved(tmp_path, variant):
    clean, saved = load(tmp_path, CLEAN), load(tmp_path, SAVED_AS[variant])
    assert (saved.fingerprint, saved.spec) == (clean.fingerprint, clean.spec)


def test_any_text_is_decoded_as_it_was_saved(tmp_path):
    random = np.random.default_rng(0)
    words = ["Größe", "é", "€", "°C", "µg/m³", "½", "“q”", "[[*]]", "<5", "—", "猫", "собака", "😀"]
    for index in range(100):
        encoding = random.choice(["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be", "utf-32"])
        word = random.choice(words[:10] if encoding == "cp1252" else words)
        rows = [f"{number:.2f},a" for number in random.normal(size=random.choice([2, 50, 40_000]))]
        text = "\n".join(["x,kind", *rows, f"1,{word}"])
        (tmp_path / f"{index}.csv").write_text(text, encoding)
        with open_text(tmp_path / f"{index}.csv") as file:
            assert file.read() == text, (encoding, word)


def test_a_workbook_is_refused_as_one(tmp_path):
    np.savez(tmp_path / "book.npz", x=np.arange(99))
    with pytest.raises(fedavg.FedAvgError, match=r"workbook.*Save it as CSV"):
        load(tmp_path, (tmp_path / "book.npz").read_bytes())


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_token_file_reads_the_same_in_any_encoding(tmp_path, encoding):
    (tmp_path / "token").write_text("correct-horse-battery\r\n", encoding)
    assert read_token(tmp_path / "token") == "correct-horse-battery"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2.25", "2.2.5", "row 3, column 'height': '2.2.5' is not a number"),
        ("2.25", "2.2o", "row 3, column 'height': '2.2o' is not a number"),
        ("2.25", "1_000", "row 3, column 'height'"),
        ("2.25", "1e99", "row 3, column 'height'.*too large"),
        ("2.25", "2024-01-05", "row 3, column 'height'"),
        ("-3", '"1,234"', "row 3, column 'Größe': '1,234' is ambiguous"),
        ("dog", "dog,5", "row 3, column 5: .*more cells"),
        ("dog", "Cat", "row 3, column 'kind': 'Cat' may be the same label as 'cat' in row 2"),
        ("dog", "\uff43at.", "row 3.*same label"),
        ("7,2.25", ",2.25", "row 3, column 'user': the value is missing"),
        ("dog", '"dog', "row 3: broken quotes"),
        ("Größe", "HEIGHT", "row 1.*two columns"),
        ("Größe", "", "row 2, column 'column 3'.*no name"),
        ("kind", "sort", "no column 'kind'.*user, height, Größe, sort"),
    ],
)
def test_a_doubtful_value_is_named_by_file_row_and_column(tmp_path, old, new, message):
    with pytest.raises(fedavg.FedAvgError, match=rf"data\.csv.*{message}"):
        load(tmp_path, CLEAN.replace(old, new))


def everything(data):
    """Of the only client, or of all."""
    return data.train.pooled().examples(0)


@pytest.mark.parametrize("mark", ["", "?", "NA", "n/a", "NaN", "#DIV/0!", "-", "None", "-999.0"])
def test_a_missing_number_is_the_mean_and_is_marked(tmp_path, mark):
    data = load(tmp_path, CLEAN.replace("2.25", mark), missing_values="-999")
    assert data.spec.feature_names == ("height", "height: missing", "Größe")
    assert_allclose(raw_values(data, 1)[:, :2], [[2, 1], [4, 0]], atol=1e-6)


@pytest.mark.parametrize("end", ["", ",", ",N/A", ",?"])
def test_a_row_without_a_label_is_left_out_and_counted(tmp_path, end, caplog):
    data = load(tmp_path, CLEAN.replace(",dog", end).replace("éléphant", "None"))
    assert (data.train.num_examples, data.spec.class_names) == (3, ("None", "cat"))
    assert "Left out 1 row without a label. The first is" in caplog.text
    assert "data.csv, row 3" in caplog.text


def test_a_row_that_is_short_of_a_feature_is_refused(tmp_path):
    with pytest.raises(fedavg.FedAvgError, match="row 3, column 'b': the row ends before it"):
        load(tmp_path, "kind,user,a,b\nx,u,1,2\ny,u,3\n")


MIXED = pd.DataFrame(
    {
        "user": ["a", "b", "a", "b"],
        "colour": ["Red", "None", " red", None],
        "shop": [30, 4, 30, 4],
        "day": pd.to_datetime(["2024-02-01", "2024-03-15", None, "2023-12-31"]),
        "price": [1234.5, np.nan, 9.742, 3],
        "note": ['It was "good", very', "not so good at all", "was it bad", "it isn't for me"],
        "kind": ["x", "y", "y", "x"],
    }
)


def test_each_kind_of_column_equals_its_definition():
    config = fedavg.DataConfig(category_columns=["shop"], test_fraction=0)
    data = fedavg.from_dataframe(
        MIXED, "kind", config=dataclasses.replace(config, num_clients=1, ignore_columns="user")
    )
    arrays = fields.unpack(data.train.x, data.spec.inputs)
    found = pd.DataFrame(arrays["features"], columns=data.spec.feature_names)

    def code(text):
        digest = hashlib.sha256(b"tff-fedavg category\0" + text).digest()
        return np.base_repr(int.from_bytes(digest[:2]) >> 6, 32).lower().zfill(2)

    assert found.filter(regex="=").to_dict("list") == {
        f"colour=#{code(b'none')}": [0, 1, 0, 0],
        f"colour=#{code(b'red')}": [1, 0, 1, 0],
        f"shop=#{code(b'4')}": [0, 1, 0, 1],
        f"shop=#{code(b'30')}": [1, 0, 1, 0],
    }
    days = (MIXED["day"] - pd.Timestamp("2000")).dt.days
    for name, raw in (("price", MIXED["price"]), ("day", days)):
        assert_allclose(found[name], ((raw - raw.mean()) / raw.std(ddof=0)).fillna(0), atol=1e-6)
        assert found[f"{name}: missing"].tolist() == raw.isna().tolist()
    assert_allclose(
        found["day: sin of the week"], np.sin(2 * np.pi * days / 7).fillna(0), atol=1e-6
    )
    words = [1 + zlib.crc32(word) % 16383 for word in (b"it", b"isnt", b"for", b"me")]
    assert arrays["ids_4"][3].tolist() == [*words, 0, 0, 0, 0]
    assert arrays["weights_4"][3].tolist() == [0.5] * 4 + [0] * 4


def as_workbook(path):
    book = openpyxl.Workbook()
    book.active.append(["About this file"])
    sheet = book.create_sheet("Data")
    for row in [
        ["Sales"],
        [],
        list(MIXED),
        *MIXED.astype(object).where(MIXED.notna(), None).values,
    ]:
        sheet.append(list(row))
    book.save(path)


def as_folder(path):
    path.mkdir()
    (path / "README.txt").write_text("About, these, files")
    MIXED[MIXED["user"] == "a"].drop(columns="user").to_csv(path / "a.data", index=False)
    other = MIXED[MIXED["user"] == "b"].drop(columns="user").rename(columns=str.upper)
    other.iloc[:, ::-1].to_csv(path / "b.csv", sep=";", decimal=",", index=False)


WRITERS = {
    "workbook.xlsx": as_workbook,
    "table.parquet": MIXED.to_parquet,
    "with its index.dat": MIXED.to_csv,
    "day first.csv": lambda path: MIXED.to_csv(path, index=False, date_format="%d/%m/%Y"),
    "month first.csv": lambda path: MIXED.to_csv(path, index=False, date_format="%m/%d/%y"),
    "months.csv": lambda path: MIXED.to_csv(path, index=False, date_format="%d %b %Y"),
    "times.csv": lambda path: MIXED.to_csv(path, index=False, date_format="%Y-%m-%dT02:00+02:00"),
    "dollars.csv": lambda path: MIXED.assign(price=["$1 234.5", "", "$9.742", "$3"]).to_csv(path),
    "folder": as_folder,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_what_the_dataframe_gives(tmp_path, name):
    config = fedavg.DataConfig(label_column="kind", category_columns="shop", test_fraction=0)
    expected = fedavg.from_dataframe(MIXED, client_column="user", config=config)
    WRITERS[name](tmp_path / name)
    client = None if name == "folder" else "user"
    data = fedavg.load_data(
        dataclasses.replace(config, dataset=tmp_path / name, client_column=client)
    )
    assert (data.train.client_ids, data.spec) == (["a", "b"], expected.spec)
    for ours, theirs in zip(everything(data), everything(expected), strict=True):
        assert_allclose(ours, theirs, atol=1e-6)


def test_a_date_in_doubt_needs_its_order(tmp_path):
    table = "user,day,kind\na,01/02/2024,x\na,03/02/2024,y\n"
    with pytest.raises(fedavg.FedAvgError, match=r"row 2, column 'day'.*--date_order"):
        load(tmp_path, table)
    days = raw_values(load(tmp_path, table, date_order="day_first"), 0)[:, 0]
    assert days[0] == (datetime.date(2024, 2, 1) - datetime.date(2000, 1, 1)).days == days[1] - 2
    with pytest.raises(fedavg.FedAvgError, match=r"row 3.*another order than '13/02/2024'"):
        load(tmp_path, table.replace("01/02", "13/02").replace("03/02", "02/14"))
    with pytest.raises(fedavg.FedAvgError, match=r"row 3.*'02/14/2024' is not a date"):
        load(tmp_path, table.replace("03/02", "02/14"), date_order="day_first")


def test_text_without_a_header_or_paired_quotes_and_a_test_file(tmp_path):
    lines = [
        '"So good, really so\t1',
        "one line of no label",
        'a bad one, they say"\t0',
        "it is not bad\t1",
    ]
    (tmp_path / "test.txt").write_text("A title\nit is not bad\t1.\n")
    settings = {"header": False, "label_column": 2, "client_column": None, "num_clients": 1}
    data = load(tmp_path, "\n".join(lines), "a.txt", test_dataset=tmp_path / "test.txt", **settings)
    assert data.train.y.tolist() == [1, 0, 1]
    assert (data.test.x.tolist(), data.test.y.tolist()) == (data.train.x[2:].tolist(), [1])
    (tmp_path / "new.txt").write_text("So good, really so")
    assert (
        read_examples(tmp_path / "new.txt", data.spec, False).x.tolist()
        == data.train.x[:1].tolist()
    )
    with pytest.raises(fedavg.FedAvgError, match="give --noheader"):
        load(tmp_path, "\n".join(lines), "a.txt", **settings | {"header": True})


@pytest.mark.parametrize("name", ["Unnamed: 0", "index", "ID", "", "PassengerId"])
def test_a_row_counter_is_left_out_with_a_notice(tmp_path, name, caplog):
    table = "\n".join([f"{name},user,a,kind", *(f"{i},u,{i % 7},{i // 10}" for i in range(30))])
    assert load(tmp_path, table).spec.feature_names == ("a",)
    assert "is left out: row counter" in caplog.text
    assert load(tmp_path, table, numeric_columns=name or "column 1").spec.input_shape == (2,)


def test_a_comma_among_whole_numbers_is_ambiguous(tmp_path):
    table = "user;steps;kind\na;742;x\na;9,742;y\n"
    for text in (table, table.replace(",", ".").replace(";", ",")):
        with pytest.raises(
            fedavg.FedAvgError, match=r"row 3, column 'steps': '9.742' is ambiguous"
        ):
            load(tmp_path, text)
    assert_allclose(raw_values(load(tmp_path, table, decimal="point"), 0), [[742], [9742]])


def test_a_typo_far_down_is_an_error_and_a_frequent_word_is_a_category(tmp_path, caplog):
    rows = [
        f"u,{'1.2.3' if i == 4500 else i % 50 / 8},{['2', '4', 'more'][i % 3]},{i % 2}"
        for i in range(5000)
    ]
    with pytest.raises(fedavg.FedAvgError, match="row 4502, column 'a'"):
        load(tmp_path, "\n".join(["user,a,doors,kind", *rows]))
    caplog.set_level(logging.INFO, "tff_fedavg")
    load(tmp_path, "\n".join(["user,a,doors,kind", *rows[:99]]))
    assert "doors  3 categories, as codes" in caplog.text


def test_a_lone_label_among_numbers_is_doubted(tmp_path):
    table = "user,a,kind\nu,1,0\nu,2,1\nu,4,1\n"
    with pytest.raises(fedavg.FedAvgError, match=r"row 5.*the last row is a total"):
        load(tmp_path, table + "Total,7,2\n")
    with pytest.raises(fedavg.FedAvgError, match="row 5, column 'kind': 'l' occurs once"):
        load(tmp_path, table + "u,7,l\n")
    assert load(tmp_path, table + "u,7,l\n", targets="classes").spec.class_names == ("0", "1", "l")


def test_doubtful_client_ids_get_warnings(tmp_path, caplog):
    ids = ["7", "7.0", "Ab", "ab", "NULL", "007"]
    data = load(
        tmp_path, "\n".join(["user,a,kind", *(f"{n},{i},{i % 2}" for i, n in enumerate(ids))])
    )
    assert len(data.train) == 6
    warnings = [record.getMessage().split(" taken")[0] for record in caplog.records]
    assert sorted(warnings) == ["'7' and '7.0' are", "'Ab' and 'ab' are", "'NULL' is"]


def test_a_typed_schema_replaces_fitting_and_its_slips_are_named(tmp_path):
    columns = [{"name": "größe", "mean": 4, "scale": 2}, {"name": "height", "range": [0, 12**0.5]}]
    schema = {"label_column": "kind", "classes": ["dog", "Cat", "éléphant"], "columns": columns}
    (path := tmp_path / "schema.json").write_text(json.dumps(schema))
    x, y = load(tmp_path, CLEAN, schema=path).train.examples(1)
    assert y.tolist() == [0, 1]
    assert_allclose(x, [[-3.5, 2.25 - 3**0.5], [2, 4 - 3**0.5]], atol=1e-6)
    for old, new, message in (
        ('"scale"', '"scal"', "the key 'scal'"),
        ('"scale": 2', '"scale": 0', "a scale above 0"),
        ('"dog", ', "", "row 3, column 'kind': 'dog' is not one of the model's classes"),
    ):
        path.write_text(json.dumps(schema).replace(old, new))
        with pytest.raises(fedavg.FedAvgError, match=message):
            load(tmp_path, CLEAN, schema=path)


def test_the_decimal_mark_can_be_stated(tmp_path):
    table = 'user,n,kind\na,"1,234",x\na,"5,000",y\n'
    with pytest.raises(fedavg.FedAvgError, match="--decimal"):
        load(tmp_path, table)
    assert_allclose(raw_values(load(tmp_path, table, decimal="point"), 0), [[1234], [5000]])
    assert_allclose(raw_values(load(tmp_path, table, decimal="comma"), 0), [[1.234], [5]])


def test_numeric_labels_sort_by_value_and_columns_can_be_ignored(tmp_path):
    data = load(tmp_path, "user,note,n,kind\na,hi,1,10\na,ho,2,-1\nb,,3,9\n", ignore_columns="Note")
    assert (data.spec.class_names, data.spec.input_shape) == (("-1", "9", "10"), (1,))


def test_numeric_targets_keep_their_values_and_a_row_of_totals_is_refused(tmp_path):
    table = "user,n,kind\na,1,10.5\na,2,-1\nb,3,9\n"
    assert load(tmp_path, table, targets="numbers").train.labels(0).tolist() == [[10.5], [-1]]
    with pytest.raises(fedavg.FedAvgError, match="last row is the total"):
        load(tmp_path, table + "Total,6,18.5\n", targets="numbers")


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(fedavg.FedAvgError, match="1 GiB"):
        fedavg.load_data(fedavg.DataConfig(dataset=tmp_path / "big.csv", label_column="kind"))


def test_labels_and_scaling_reach_the_manifest(tmp_path):
    values = np.random.default_rng(0).normal(500, 40, 200)
    lines = [f"u{i % 4},{v},{'tall' if v > 500 else 'short'}" for i, v in enumerate(values)]
    data = load(tmp_path, "\n".join(["user,height,kind", *lines]), test_fraction=0.25)
    config = fedavg.TrainConfig(rounds=10, client_fraction=1)
    assert fedavg.train(data, "2nn", config, tmp_path / "run").final_accuracy > 0.9
    fedavg.export_run(tmp_path / "run", tmp_path / "bundle")
    spec = Bundle.open(tmp_path / "bundle").spec
    assert spec == data.spec
    from tflite_client import Trainer

    logits = Trainer(tmp_path / "bundle").infer(spec.standardise(np.array([[400], [600]])))
    assert [spec.class_names[index] for index in logits.argmax(1)] == ["short", "tall"]
