"""The report's clients: each beside a constant of its own, and the worst first."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tff_fedavg.evaluation import verdict
from tff_fedavg.evaluation.client_scores import MOST_SCORED, Row, Scores, row_name

_MOST_SHOWN, _MOST_METRICS, _FEWEST_TO_JUDGE = 100, 8, 5
_TOLERANCE = 1e-6


class Participation(NamedTuple):
    trained: Mapping[str, int | None]
    """Each client that trained, and on how many examples, if that is known."""
    left_out: Sequence[tuple[str, str]] = ()
    """Clients, and why they or their updates did not count."""


class Line(NamedTuple):
    name: str
    trained: int | None = None
    tested: int | None = None
    scores: Row = {}  # noqa: RUF012
    constant: float | None = None
    remark: str = ""
    fails: bool = False
    rank: tuple[int, float] = (3, 0.0)


class Table(NamedTuple):
    notes: list[str]
    lines: list[Line]
    metric: str | None = None
    """None where no client has scores of its own."""
    metrics: Sequence[str] = ()
    total: Line | None = None
    failing: int = 0
    scored: int = 0


def _line(row: Row, constant: float | None, metric: str, trained: int | None, rival: str) -> Line:
    line = Line(row["client"], trained, row["examples"], row, constant)
    sign = verdict.sign_of(metric)
    if (value := row.get(metric)) is None:
        return line._replace(remark="undefined here" if row["examples"] else "no test examples")
    gain = sign * (value - (constant or 0))
    if row["examples"] < _FEWEST_TO_JUDGE:
        return line._replace(remark="too few examples to judge", rank=(2, gain))
    is_perfect = abs(value - (sign > 0)) < _TOLERANCE
    if constant is None or is_perfect or gain > _TOLERANCE * abs(constant):
        return line._replace(rank=(1, gain))
    remark = f"worse than {rival}" if gain < -_TOLERANCE else f"no better than {rival}"
    return line._replace(remark=remark, fails=True, rank=(0, gain))


def _why_no_scores(record: Mapping[str, Any], has_a_score: bool, clients: int) -> str:
    train, server = record["train"], record["serve"]
    if train["dp_noise_multiplier"] is not None:
        return "Under differential privacy, nothing is shown client by client."
    if not has_a_score:
        return "The run has no score, so its clients have none."
    if not server:
        if clients > MOST_SCORED:
            return f"With over {MOST_SCORED:,} clients, only the evaluate command scores each."
        return "The test examples belong to no client, so clients have no scores of their own."
    if not server.get("device_test_fraction"):
        return (
            "The server scored the model on its own test data, so the sites have no scores. With "
            "--device_test_fraction=0.2 they would."
        )
    if train.get("secure_aggregation") or train.get("homomorphic"):
        return (
            "The sites' scores were hidden from the server, which has only their total. Each "
            "client prints its own."
        )
    return "The sites' scores of the last round were not kept. Each client prints its own."


def of(
    scores: Scores | None,
    trained: Mapping[str, int | None],
    summary: verdict.Summary,
    record: Mapping[str, Any],
) -> Table:
    trained = {row_name(name): count for name, count in trained.items()}
    *rows, whole = scores.rows if scores else [{}]
    if not (scores and rows):
        notes = [_why_no_scores(record, summary["loss"] is not None, len(trained))]
        notes += [f"These are {_MOST_SHOWN} of {len(trained):,}."] * (len(trained) > _MOST_SHOWN)
        return Table(notes, [Line(*pair) for pair in list(trained.items())[:_MOST_SHOWN]])
    metric = verdict.judged_metric(summary) or summary["metric"]
    metric = metric if verdict.sign_of(metric) else "loss"
    is_constant = summary["baseline_kind"] == verdict.CONSTANT
    rival = "a constant" if is_constant else "the last value"
    constants = [one.get(metric) for one in scores.baselines or [{}] * len(scores.rows)]
    lines = [
        _line(row, constant, metric, trained.pop(row["client"], None), rival)
        for row, constant in zip(rows, constants, strict=False)
    ]
    scored, failing = sum(line.rank[0] < 3 for line in lines), sum(line.fails for line in lines)
    why = "not in the last evaluation" if record["serve"] else "no test examples"
    lines += [Line(name, count, remark=why) for name, count in trained.items()]
    lines.sort(key=lambda line: (line.rank, line.name))
    notes = [
        "The worst come first: those where the model gains least over the client's own "
        + summary["baseline_kind"]
        + ". That is the best one on its test examples, with hindsight" * is_constant
        + "."
    ]
    if len(lines) > _MOST_SHOWN:
        notes.append(
            f"These are {_MOST_SHOWN} of {len(lines):,}. The evaluate command lists every score."
        )
    total = Line("All clients together", None, whole["examples"], whole, constants[-1])
    metrics = [name for name in whole if name not in ("client", "examples")][:_MOST_METRICS]
    return Table(notes, lines[:_MOST_SHOWN], metric, metrics, total, failing, scored)
