"""report.html: one page about a run, which needs no other file and runs no script."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from tff_fedavg.config.goals import format_value
from tff_fedavg.evaluation import best, client_table, importance, verdict
from tff_fedavg.evaluation.client_scores import Scores
from tff_fedavg.evaluation.pages import charts
from tff_fedavg.evaluation.pages.templates import render
from tff_fedavg.evaluation.verdict import Summary
from tff_fedavg.run_folder import changes, run_config
from tff_fedavg.run_folder.curves import loss_lines, score_lines
from tff_fedavg.run_folder.folder import RunFolder
from tff_fedavg.run_folder.metrics import RoundMetrics
from tff_fedavg.tasks.task import Task
from tflite_client.tables.preprocessing import Preprocessing

_MOST_CLASSES, _MOST_COLUMNS, _MOST_LEFT_OUT = 30, 20, 100
_ALWAYS_SHOWN = (
    "task",
    "algorithm",
    "local_epochs",
    "batch_size",
    "learning_rate",
    "rounds",
    "dataset",
)
_IMPORTANCE = {
    importance.ON_TEST_ROWS: "Each column was shuffled among the test rows. This is its share of "
    "how much the loss rose.",
    importance.ON_MADE_UP_ROWS: "No client's rows were read for this. Each column was shuffled "
    "among rows made up from the columns' means, deviations and categories, and this is its share "
    "of how far the outputs moved. It overrates a column that is often missing, or has "
    "rare categories.",
    None: "That is not measured for a run that diverged, has local layers, has more than "
    f"{importance.MOST_COLUMNS} columns, or has neither test rows to read nor its numbers' sizes.",
}


def _why_no_score(record: Mapping[str, Any], history: Sequence[RoundMetrics]) -> str:
    if scored := [metrics.round for metrics in history if metrics.test_values()]:
        return f"Its round was not scored. The curves go up to round {scored[-1]}."
    if not record["serve"]:
        return "No round was scored, since the data has no test examples. See --test_dataset."
    if record["serve"].get("device_test_fraction"):
        return "No evaluation on the devices succeeded. The server's log says why."
    return "The server had no test data, and the devices held none out: see --device_test_fraction."


def _opening(
    folder: RunFolder, summary: Summary, clients: client_table.Table, failure: str | None
) -> dict[str, Any]:
    record, score = folder.record, verdict.score(summary, folder.record)
    facts = (
        f"{summary['rounds']:,} rounds of a model with {record['model']['parameters']:,} weights."
    )
    if (epsilon := summary.get("epsilon")) is not None:
        facts += f" The privacy spent is epsilon {epsilon:.3g}."
    if failure:
        headline = "The run diverged, and did not finish."
        return {"headline": headline, "opening": [failure], "facts": facts, "tone": "bad"}
    opening = [verdict.of(summary, clients.failing, clients.scored), summary["diagnosis"]]
    if summary["loss"] is None:
        opening.append(_why_no_score(record, folder.latest.history))
    elif epsilon is not None and not summary["baseline"]:
        opening.append("The score carries DP's noise, so it has no interval and no baseline.")
    outcome = verdict.against_a_constant(summary)
    tone = {verdict.BETTER: "good", None: ""}.get(outcome, "bad")
    tone = "warn" if tone != "bad" and (clients.failing or summary["diagnosis"]) else tone
    return {"headline": score, "opening": filter(None, opening), "facts": facts, "tone": tone}


def _metrics(summary: Summary) -> list[tuple[str, Any, Any, Any]]:
    if summary["loss"] is None:
        return []
    constant = {"auc": 0.5, "loss": (summary["calibration"] or {}).get("constant_loss")}
    constant |= summary["baseline"]
    return [
        (name, value, summary["intervals"].get(name), constant.get(name))
        for name, value in {**summary["metrics"], "loss": summary["loss"]}.items()
    ]


def _losses(history: Sequence[RoundMetrics], is_served: bool) -> list[str]:
    counted, rejected, dropped, abandoned = (
        sum(getattr(metrics, name) for metrics in history)
        for name in ("clients", "rejected", "dropped", "abandoned")
    )
    why = "refused, withdrawn or set aside" if is_served else "not finite"
    lines = [
        (rejected, f"Updates that were left out, as {why}: {rejected:,}. {counted:,} counted."),
        (
            dropped,
            f"Times that a chosen client did not report before its round closed: {dropped:,}.",
        ),
        (abandoned, f"Tries at a round that were abandoned and repeated: {abandoned:,}."),
    ]
    return [line for count, line in lines if count]


def _curves(history: Sequence[RoundMetrics], summary: Summary, task: Task) -> dict[str, Any]:
    metric, curves, note = summary["metric"], [], None
    if metric != "loss":
        rival = verdict.RIVALS[summary["baseline_kind"]].removesuffix(" prediction")
        levels = {rival: summary["baseline"].get(metric)}
        chart = charts.by_round(history, metric, score_lines(metric), levels)
        curves.append((f"Test {metric}", chart))
    curves.append(("Loss", charts.by_round(history, "loss", loss_lines(task))))
    if summary["best_method"] and summary["best_round"] != summary["rounds"]:
        note = (
            f"The last round is saved. Round {summary['best_round']} looked best. Going "
            f"by the best round gives {format_value(metric, summary['best'])}: "
            f"{best.METHODS[summary['best_method']]}."
        )
    return {"curves": [curve for curve in curves if curve[1]], "best": note}


def _calibration(found: Mapping[str, Any] | None) -> dict[str, Any]:
    points = [(one["claimed"], one["observed"]) for one in (found["bins"] if found else ())]
    lines, guides = {"this model": points}, {"perfect": [(0.0, 0.0), (1.0, 1.0)]}
    chart = charts.chart("Calibration", "Claimed probability", lines, guides, True)
    return {"calibration": found, "calibration_chart": chart}


def _columns(record: Mapping[str, Any], found: Mapping[str, Any] | None) -> dict[str, Any]:
    table = record.get("preprocessing")
    shares = list(found["shares"].items())[:_MOST_COLUMNS] if found else []
    method = _IMPORTANCE[found["method"] if found else None]
    if found and not shares[0][1]:
        shares, method = [], "None: shuffling a column does not make the model worse."
    columns = Preprocessing.from_json(table).describe() if table else ()
    return {"columns": columns, "importance": shares, "importance_method": method}


def _settings(record: Mapping[str, Any]) -> list[tuple[str, Any]]:
    found = {"--model": record["model"]["source"] or "a Python object"}
    for section in ("data", "train", "serve"):
        for field in dataclasses.fields(run_config.SECTIONS[section]) if record[section] else ():
            value = record[section].get(field.name)
            if value != field.default or field.name in _ALWAYS_SHOWN:
                found[f"--{field.name}"] = value
    if not record["serve"]:
        found["--client_fraction"] = record["train"]["client_fraction"]
    return list(found.items())


def write_report(
    folder: RunFolder,
    task: Task,
    summary: Summary,
    scores: Scores | None,
    participation: client_table.Participation,
    failure: str | None = None,
) -> None:
    """`failure` says why the run stopped early."""
    record, history = folder.record, folder.latest.history
    clients, confusion = client_table.of(scores, participation.trained, summary, record), []
    if scores and scores.confusion and len(classes := scores.classes or []) <= _MOST_CLASSES:
        confusion = list(zip(classes, scores.confusion, strict=True))
    made = changes.read(folder.path)
    page = render(
        "report.html",
        name=folder.path.resolve().name,
        metrics=[] if failure else _metrics(summary),
        clients=clients,
        baseline=summary["baseline_kind"],
        losses=_losses(history, bool(record["serve"])),
        left_out=participation.left_out[:_MOST_LEFT_OUT],
        confusion=confusion,
        settings=_settings(record),
        changes=[(changes.describe(one), one["after_round"], one["time"]) for one in made],
        **_opening(folder, summary, clients, failure),
        **_curves(history, summary, task),
        **_calibration(summary["calibration"]),
        **_columns(record, summary["importance"]),
    )
    folder.write_report(page)
