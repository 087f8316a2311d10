"""Markdown tables. This imports nothing of the project, so it runs on any machine."""

from collections.abc import Sequence


def print_table(rows: Sequence[Sequence[object]]) -> None:
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)
