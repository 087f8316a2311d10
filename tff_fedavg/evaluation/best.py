"""What the best of many rounds, or of many trials, scores on examples that did not choose it."""

from collections.abc import Iterable
from typing import NamedTuple

from tff_fedavg.config.goals import Goal
from tff_fedavg.run_folder.metrics import HALVES, VALIDATION, Cells

CROSS_FITTED, ON_THE_TEST = "halves", "test"
METHODS = {
    VALIDATION: "chosen on the validation examples, and scored on the test's",
    CROSS_FITTED: "chosen on each half of the test examples, and scored on the other",
    ON_THE_TEST: "chosen and scored on the same test examples, as in the paper, which flatters it",
}


class Best(NamedTuple):
    value: float | None = None
    round: int | None = None
    method: str | None = None


def among(rounds: Iterable[Cells], goal: Goal) -> Best:
    """`rounds` are rows of metrics.csv."""
    test, validation, *halves = (f"{part}_{goal.metric}" for part in ("test", VALIDATION, *HALVES))
    rows = [{name: one for name, one in row.items() if one is not None} for row in rounds]
    if not (rows := [row for row in rows if test in row]):
        return Best()

    def chosen_by(column: str) -> dict[str, float]:
        return max(rows, key=lambda row: goal.sign * row[column])

    if validated := [row for row in rows if validation in row]:
        rows = validated
        return Best((row := chosen_by(validation))[test], int(row["round"]), VALIDATION)
    number = int((row := chosen_by(test))["round"])
    if not (rows := [row for row in rows if row.keys() >= set(halves)]):
        return Best(row[test], number, ON_THE_TEST)
    # How much of the winner's score is luck: what it is above a choice made by the other half.
    row = chosen_by(test)
    luck = sum(row[own] - chosen_by(other)[own] for own, other in (halves, halves[::-1])) / 2
    return Best(row[test] - luck, number, CROSS_FITTED)
