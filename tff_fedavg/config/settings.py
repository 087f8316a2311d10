"""Dataclass fields that carry their own help text and their own check."""

import dataclasses
import math
import numbers
import os
from collections.abc import Callable
from typing import Any

from tflite_client.errors import FedAvgError

Requirement = tuple[str, Callable[[Any], bool]]


def number(text: str, holds: Callable[[Any], bool]) -> Requirement:
    return text, lambda v: isinstance(v, numbers.Real) and not isinstance(v, bool) and holds(v)


def whole(low: int, high: int = 2**31 - 1) -> Requirement:
    return number(
        f"a whole number from {low} to {high:,}",
        lambda v: isinstance(v, numbers.Integral) and low <= int(v) <= high,
    )


def one_of(*choices: Any) -> Requirement:
    return "one of " + ", ".join(map(str, choices)), lambda v: v in choices


def between(low: float, high: float) -> Requirement:
    return number(f"a number from {low} to {high}", lambda v: low <= v <= high)


SWITCH: Requirement = ("true or false", lambda v: isinstance(v, bool))
TEXT: Requirement = ("a name or a path", lambda v: isinstance(v, str) and v != "")
POSITIVE = number("a number above 0", lambda v: 0 < v < 1e38)
NOT_NEGATIVE = number("a number, 0 or more", lambda v: 0 <= v < 1e38)
FRACTION = number("a fraction from 0 to 1", lambda v: 0 <= v <= 1)
ABOVE_0_TO_1 = number("a fraction above 0 and at most 1", lambda v: 0 < v <= 1)
BELOW_1 = number("a fraction from 0 and below 1", lambda v: 0 <= v < 1)
BATCH = number("a whole number from 1, or inf", lambda v: v == math.inf or whole(1)[1](v))
SEED = whole(0, 2**32 - 1)


class Unchosen:
    """Marks a default, so that it can be told from the same value given by choice."""


class _Text(str, Unchosen): ...


class _Whole(int, Unchosen): ...


class _Real(float, Unchosen): ...


def unchosen(value: Any) -> Any:
    return {str: _Text, int: _Whole, float: _Real}[type(value)](value)


def is_open(value: Any) -> bool:
    """Whether a run may put a value that suits its data in this one's place."""
    return value is None or isinstance(value, Unchosen)


def setting(default: Any, requirement: Requirement, doc: str, may_change: bool = False) -> Any:
    """`may_change` marks a setting that a resumed run is free to change."""
    metadata = {"requirement": requirement, "doc": doc, "may_change": may_change}
    return dataclasses.field(default=default, metadata=metadata)


def check(config: Any) -> None:
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif isinstance(value, numbers.Number) and hasattr(value, "item"):
            value = value.item()  # A NumPy scalar, which JSON cannot hold.
        text, holds = field.metadata["requirement"]
        if not (value is None and field.default is None) and not holds(value):
            raise FedAvgError(f"--{field.name} must be {text}, not {value!r}.")
        object.__setattr__(config, field.name, value)
