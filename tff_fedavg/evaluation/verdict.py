"""A run's result in two sentences: its score, and what to make of it."""

from collections.abc import Mapping
from typing import Any

from tff_fedavg.config.goals import Goal, format_value
from tflite_client.errors import FedAvgError

Summary = Mapping[str, Any]
BETTER, UNCLEAR, WORSE = 1, 0, -1
CONSTANT, LAST_VALUE = "constant", "last value"
RIVALS = {CONSTANT: "a constant prediction", LAST_VALUE: "repeating the last value"}


def judged_metric(summary: Summary) -> str | None:
    """The run's own, if a constant prediction has one too. Else the first that it has."""
    baseline, metrics = summary["baseline"], summary["metrics"]
    names = (name for name in (summary["metric"], *baseline) if baseline.get(name) is not None)
    return next((name for name in names if metrics.get(name) is not None), None)


def sign_of(metric: str | None) -> int:
    """1 where higher is better. 0 for a task's own metric whose name does not say."""
    try:
        return Goal.of(metric or "").sign
    except FedAvgError:
        return 0


def score(summary: Summary, record: Mapping[str, Any]) -> str:
    metric, train = summary["metric"], record["train"]
    if summary["metrics"].get(metric) is None:
        metric = judged_metric(summary) or "loss"
    if (value := {**summary["metrics"], "loss": summary["loss"]}[metric]) is None:
        return "The saved model has no score."
    subject = "The saved model's"
    if train.get("local_layers"):
        subject = "With each client's local layers, the saved model's"
    elif train.get("finetune_epochs") and (
        not record["serve"] or record["serve"]["device_test_fraction"]
    ):
        subject = "Once each client has fine-tuned it, the saved model's"
    text = f"{subject} {metric} is {format_value(metric, value)}"
    if interval := summary["intervals"].get(metric):
        text += " (95% interval {} to {})".format(*(format_value(metric, one) for one in interval))
    return text + (f", on {summary['question']}." if summary["question"] else ".")


def against_a_constant(summary: Summary) -> int | None:
    """Without an interval, the score itself decides."""
    if not (sign := sign_of(metric := judged_metric(summary))):
        return None
    ends = summary["intervals"].get(metric) or [summary["metrics"][metric]]
    gains = [sign * (end - summary["baseline"][metric]) for end in ends]
    return BETTER if min(gains) > 0 else WORSE if max(gains) < 0 else UNCLEAR


def of(summary: Summary, failing: int = 0, clients: int = 0) -> str:
    """Of so many `clients`, at `failing` a constant of their own does as well."""
    if (outcome := against_a_constant(summary)) is None:
        return ""
    metric = judged_metric(summary) or ""
    kind = summary["baseline_kind"]
    constant = f"{RIVALS[kind]} ({metric} {format_value(metric, summary['baseline'][metric])})"
    if outcome != BETTER:
        return f"It is {'worse' if outcome == WORSE else 'not clearly better'} than {constant}."
    text = f"It is {'clearly ' * (metric in summary['intervals'])}better than {constant}"
    fails = f", but {failing:,} of {clients:,} clients would do as well with a {kind} of their own"
    return text + fails * bool(failing) + "."
