"""A site's own rules for what may leave it. They hold whatever the server asks."""

import dataclasses
import math
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from tflite_client.errors import UnfitError, reading
from tflite_client.tables.options import LEAST_ROWS
from tflite_client.tables.text_files import open_text
from tflite_client.tables.value_checks import named_among

if sys.version_info >= (3, 11):  # noqa: UP036  The client also runs on 3.10.
    import tomllib
else:
    import tomli as tomllib

SMALL_TABLE = 2 * LEAST_ROWS
"""A plain update from fewer rows comes close to being those rows."""
_LARGEST_DELTA = 1e-3


@dataclasses.dataclass(frozen=True)
class Protection:
    """What the server says that a run has."""

    hidden: str | None = None
    """masked or homomorphic."""
    epsilon: float | None = None
    """At the run's end."""
    delta: float | None = None

    def describe(self) -> str:
        hidden = {"masked": "secure aggregation", "homomorphic": "homomorphic encryption"}
        seen = "the server reads each update"
        if self.hidden:
            seen = f"{hidden.get(self.hidden, 'hidden sums')}, so the server reads only the sum"
        if self.epsilon is None:
            return f"{seen}; no differential privacy"
        return f"{seen}; differential privacy, epsilon {self.epsilon:.3g} at delta {self.delta:g}"


def _checked(key: str, value: Any) -> Any:
    if key in ("columns", "label_columns", "share_values"):
        is_sound = type(value) is list and all(type(one) in (str, int) for one in value)
        wanted, value = 'a list, such as ["age", "sex"]', is_sound and tuple(map(str, value))
    elif key == "min_rows":
        is_sound, wanted = type(value) is int and value > 0, "a whole number from 1"
    elif key == "max_epsilon":
        is_sound, wanted = type(value) in (int, float) and 0 < value < math.inf, "a number above 0"
    elif key == "require_hidden_updates":
        is_sound, wanted = type(value) is bool, "true or false"
    else:
        keys = ", ".join(field.name for field in dataclasses.fields(Policy)[:-1])
        raise ValueError(f"it has the key '{key}', which is none of {keys}")
    if not is_sound:
        raise ValueError(f"`{key}` must be {wanted}")
    return value


@dataclasses.dataclass(frozen=True)
class Policy:
    """docs/sites.md explains the keys."""

    columns: Sequence[str] | None = None
    label_columns: Sequence[str] | None = None
    share_values: Sequence[str] = ()
    min_rows: int | None = None
    max_epsilon: float | None = None
    require_hidden_updates: bool = False
    name: str = "This site's policy"

    @classmethod
    def from_file(cls, path: Path) -> "Policy":
        with reading(path, "a policy in TOML"), open_text(path) as file:
            given = {key: _checked(key, value) for key, value in tomllib.loads(file.read()).items()}
        return cls(**given, name=f"The policy {path}")

    def refusal(self, problem: str) -> UnfitError:
        return UnfitError(f"{self.name} {problem}, so nothing was sent.", "policy")

    def forbidden_among(self, names: Collection[str]) -> list[str]:
        allowed = names if self.columns is None else named_among(names, self.columns)
        return [name for name in names if name not in allowed]

    def lists_label(self, name: str) -> bool:
        listed = self.columns if self.label_columns is None else self.label_columns
        return bool(named_among([name], listed or ()))

    def check_labels(self, names: Collection[str]) -> None:
        if self.columns is None and self.label_columns is None:
            return
        for name in names:
            if not self.lists_label(name):
                raise self.refusal(f"does not have '{name}' among its `label_columns`")

    def check_protection(self, protection: Protection) -> None:
        if self.require_hidden_updates and not protection.hidden:
            raise self.refusal(
                "requires hidden updates, and the server does not use secure aggregation"
            )
        if (most := self.max_epsilon) is None:
            return
        if protection.epsilon is None:
            raise self.refusal(f"has `max_epsilon` {most:g}, and this has no differential privacy")
        if not (protection.epsilon <= most and (protection.delta or 0) <= _LARGEST_DELTA):
            raise self.refusal(
                f"has `max_epsilon` {most:g}, at a delta of {_LARGEST_DELTA:g} or less, and the "
                f"run would spend {protection.epsilon:.4g} at {protection.delta or 0:g}"
            )

    def needs_hiding(self, rows: int, is_table: bool) -> bool:
        is_small = is_table and self.min_rows is None and rows < SMALL_TABLE
        return self.require_hidden_updates or is_small

    def check_rows(self, rows: int, is_table: bool, protection: Protection) -> None:
        if rows < (self.min_rows or 0):
            raise self.refusal(f"has `min_rows` {self.min_rows}, and there are {rows}")
        if self.needs_hiding(rows, is_table) and not protection.hidden:
            raise UnfitError(
                f"This table has {rows} row{'s' * (rows != 1)}. An update from fewer than "
                f"{SMALL_TABLE} can give them away, so nothing was sent. Join a run with "
                "--secure_aggregation, or accept that with `min_rows` in a --policy.",
                "few_rows",
            )
