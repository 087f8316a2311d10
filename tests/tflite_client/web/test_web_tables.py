"""The web client reads a file to the Python client's values, or stops with its message."""

import dataclasses
import json
import os
from pathlib import Path

import encoders
import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from numpy.testing import assert_allclose
from support import patients, surveyed

from tff_fedavg.coordinator.agreement import Agreement
from tflite_client import holding_out, predictions, survival
from tflite_client.datasets import Source, read_examples
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec
from tflite_client.policy import Policy
from tflite_client.site_data import Site
from tflite_client.survey import Respondent
from tflite_client.tables.columns.tokens import Tokens, packed_tokenizer
from tflite_client.tables.options import Options
from tflite_client.tables.preprocessing import Preprocessing

SPLIT = {"split_by": "auto", "group_column": None, "time_column": None}


def manifest_of(spec):
    return {"data": spec.to_json(), "preprocessing": spec.preprocessing}


def in_python(job, spec):
    path = job.get("path")
    site = Site(Source(path), "site", Policy(**job.get("policy", {})))
    try:
        if "options" in job:
            own = site.respondent(job["options"])
            return {
                "form": own.form(),
                "answers": [own.answer(q, False)[0] for q in job["questions"]],
            }
        if "split" not in job:
            return {"x": read_examples(path, spec, labelled=False).x}
        x, y = site.examples(spec, False, job["split"])
        return {"x": x, "y": y.ravel(), "lots": holding_out.lots(site.rule, 0, "site", len(y))}
    except FedAvgError as error:
        return str(error).replace(f"{path.parent}{os.sep}", "")


def assert_alike(web, paths, sites, more=({},), **flags):
    """In a survey, as a site's rows and as rows to predict for. Returns how many were refused."""
    options = Options(**flags)
    spec, request = surveyed(sites, **flags).spec(), dataclasses.asdict(options)
    own = [Respondent(request, Source(path), "", Policy()) for path in sites]
    agreed = Agreement({str(k): site.form() for k, site in enumerate(own)}, options, set())
    questions = [json.loads(json.dumps(agreed.question))]
    agreed.take_votes(sum(site.answer(questions[0], False)[0] for site in own))
    questions.append(agreed.question)
    split = {name: request[name] for name in SPLIT}
    kinds = {"options": request, "questions": questions}, {"split": split}, {}
    jobs = [
        json.loads(json.dumps(kind | extra)) | {"path": path, "manifest": manifest_of(spec)}
        for path in paths
        for kind in kinds
        for extra in more
    ]
    results = web.read_tables(jobs)
    for job, found in zip(jobs, results, strict=True):
        expected, case = in_python(job, spec), f"{job['path'].name} {list(job)}"
        if isinstance(expected, str) or isinstance(found, str):
            assert found == expected, case
            continue
        assert found.get("form") == json.loads(json.dumps(expected.pop("form", None))), case
        for name, values in expected.items():
            join = np.concatenate if name == "answers" else np.asarray
            assert_allclose(join(found[name]), join(values), 1e-6, 1e-6, err_msg=f"{case} {name}")
    return sum(isinstance(found, str) for found in results)


def written(folder, **contents):
    for name, content in contents.items():
        (folder / f"{name}.csv").write_bytes(content.encode() if type(content) is str else content)
    return [folder / f"{name}.csv" for name in contents]


@pytest.fixture
def table():
    return patients(120).drop(columns=["site", "code"]).replace({"ward": {"east": "Süd"}})


def csv(table, **options):
    return table.to_csv(index=False, **options)


def test_files_as_people_save_them(web, tmp_path, table):
    text, units = csv(table), "kg,mg,,,,\n"
    header, body = text.split("\n", 1)
    paths = written(
        tmp_path,
        plain=text,
        german=csv(table, sep=";", decimal=",", date_format="%d.%m.%Y").encode("cp1252"),
        excel=csv(table, sep="\t", lineterminator="\r\n").encode("utf-16"),
        marked=text.encode("utf-8-sig"),
        titled=f"Ward list\n\n{header.upper()}\n\n{body}\n,,,,,\n",
        margins=f"{header}\n{units}{body}Total,,,,,\nThese are not final,,,,,\n",
        spaced=csv(table, quoting=1).replace('","', '", "'),
        sorted=csv(table.sort_values("seen"), date_format="%b %d, %Y"),
        grouped=csv(table.assign(patient_id=np.arange(120) // 4, name="Ann Lee")),
        indexed=table.to_csv(),
        thousands=csv(table.assign(weight=table["weight"].map("{:,.1f}".format))),
    )
    assert assert_alike(web, paths, paths[:2], label_columns=("outcome",)) == 0
    quantities = {"label_columns": ("weight",), "targets": "numbers"}
    assert_alike(web, paths, paths[:2], **quantities, weight_column=None, time_column="seen")


def test_files_that_do_not_fit(web, tmp_path, table):
    def changed(column, value, rows=(7,)):
        own = table.astype({column: object})
        own.loc[list(rows), column] = value
        return csv(own)

    good, *paths = written(
        tmp_path,
        good=csv(table),
        lacking=csv(table.drop(columns="weight")),
        unlabelled=csv(table.drop(columns="outcome")),
        typo=changed("weight", "7o000"),
        date=changed("seen", "30 February 2024"),
        code=changed("weight", -9999, range(3)),
        units=csv(table.assign(weight=table["weight"] / 1000)),
        other_words=csv(table.assign(ward=np.resize(["A", "B"], 120))),
        other_class=changed("outcome", "dire", range(9)),
        two_spellings=changed("outcome", "GOOD"),
        blank=csv(table.assign(weight=None)),
        long_row=csv(table) + "1,2,3,4,5,6,7\n",
        repeated=csv(table).replace("dose", "Weight", 1),
        empty="",
        header_alone=csv(table[:0]),
    )
    assert assert_alike(web, paths, [good, good], label_columns=("outcome",)) >= 2 * len(paths)
    policies = [
        {"columns": ["ward", "outcome"], "share_values": ["ward"]},
        {"label_columns": ["x"]},
    ]
    more = [{"policy": policy} for policy in policies]
    assert assert_alike(web, [good], [good, good], more, label_columns=("outcome",)) == 3


def test_weights_survival_and_no_header(web, tmp_path, table):
    table = table.assign(weight=table["weight"] / 7e4, event=np.resize([0, 1, 1], 120))
    paths = written(tmp_path, named=csv(table), bare=csv(table, header=False))
    for path, flags in [
        (paths[0], {"label_columns": ("outcome",), "weight_column": "weight"}),
        (paths[0], {"label_columns": ("weight", "event"), "targets": "survival"}),
        (paths[1], {"label_columns": ("6",), "header": False}),
    ]:
        assert assert_alike(web, [path], [path, path], **flags) == 0


def test_what_would_be_misread_is_read_or_refused_as_in_python(web, tmp_path, table):
    reviews = "".join(
        f"film number {i} was {'good' if i % 2 else 'bad'}\t{i % 2}\n" for i in range(60)
    )
    good, bare, texts, lone = written(
        tmp_path,
        good=csv(table),
        bare=csv(table.drop(columns="outcome"), header=False),
        texts=reviews,
        lone="good film, I liked it\nbad plot, and too long\nnot for me\n",
    )
    spec = surveyed([good, good], label_columns=("outcome",)).spec()
    by_place = dataclasses.replace(spec, preprocessing=spec.preprocessing | {"header": False})
    refused = [({"path": bare}, by_place)]
    for role in ({"category_columns": ["outcome"]}, {"client_column": "outcome"}):
        options = {"label_columns": ["outcome"], **role}
        refused.append(({"path": good, "options": options, "questions": []}, spec))
    jobs = [job | {"manifest": manifest_of(own)} for job, own in refused]
    of_text = surveyed([texts, texts], label_columns=("2",), header=False).spec()
    jobs.append({"path": lone, "manifest": manifest_of(of_text)})
    scaled = DataSpec((1,), 2, feature_names=("kg",), feature_mean=(70,), feature_scale=(9,))
    jobs += [{"arrays": {"x": [[x]]}, "manifest": manifest_of(scaled)} for x in (71, 0.5)]
    *messages, sentences, raw, prepared = web.read_tables(jobs)
    assert messages == [in_python(*one) for one in refused]
    assert_allclose(sentences["x"], read_examples(lone, of_text, False).x, 1e-6)
    assert ("own units: 'kg' is near 71" in raw, prepared["x"]) == (True, [[0.5]])


@pytest.mark.long
def test_real_tables(web, real_data):
    tables = real_data / "tables"
    for paths, label, targets in [
        (sorted((tables / "heart_hospitals").glob("*.data")), "disease", None),
        ([tables / "parkinsons_updrs.data"], "total_UPDRS", "numbers"),
        ([tables / "rating_final.csv"], "rating", None),
    ]:
        assert assert_alike(web, paths, paths, label_columns=(label,), targets=targets) == 0


@pytest.mark.in_ci("sentence-transformers/all-MiniLM-L6-v2")
@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "FacebookAI/roberta-base",
    ],
)
def test_token_ids_are_the_reference_tokenizers(web, name):
    content = Path(hf_hub_download(name, "tokenizer.json")).read_bytes()
    column = Tokens.of("text", 128, packed_tokenizer(content))
    spec = Preprocessing(Options(("y",)), (column,), ("a", "b")).spec()
    rows = [{"text": text, "y": "a"} for text in encoders.TEXTS]
    (found,) = web.read_tables([{"rows": rows, "manifest": manifest_of(spec)}])
    assert found["x"] == read_examples({"text": encoders.TEXTS}, spec, False).x.tolist()


def test_predictions_and_the_c_index(web):
    random = np.random.default_rng(0)
    outputs, x = random.integers(-9, 9, (2, 1, 3)) / 4 + 0.125
    for kind, spec in [
        ("logits", DataSpec((3,), 3, class_names=("a", "b", "c"))),
        ("label_logits", DataSpec((3,), 3, (3,), targets="multilabel", target_names=tuple("pqr"))),
        ("hazard_logits", DataSpec((3,), 3, (2,), targets="survival", survival_times=(0.5, 2, 9))),
        ("numbers", DataSpec((3,), 3, targets="inputs", feature_scale=(1, 2, 3))),
    ]:
        manifest = manifest_of(spec) | {"output_kind": kind}
        job = {"outputs": outputs[0].tolist(), "x": x[0].tolist(), "manifest": manifest}
        chances = predictions.as_probabilities(outputs, kind)
        expected = {n: v[0] for n, v in predictions.in_users_terms(chances, kind, spec, x).items()}
        assert web.read_tables([job]) == [
            {n: pytest.approx(v, 1e-5) if type(v) is not str else v for n, v in expected.items()}
        ]
    counts = random.poisson(0.3, 32 * 2 * 16).astype(float)
    (scores,) = web.read_tables([{"sums": {"count": [1], "concordance": counts.tolist()}}])
    assert scores["value"] == pytest.approx(survival.c_index(counts)[0])
