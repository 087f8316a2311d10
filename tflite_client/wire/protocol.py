"""How the protocol and the bundle grow: capabilities, and keys that a reader must know."""

import dataclasses
import importlib.util
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from tflite_client.errors import FedAvgError

COMPRESSION, SECURE_AGGREGATION = "compression", "secure_aggregation"
SURVEY, EVALUATION = "summed_survey", "split_evaluation"
GRID, WIDE_GRID, HOMOMORPHIC = "grid", "wide_grid", "homomorphic"
LOCAL_STEPS, WINDOWS = "local_steps", "windows"
KEY_HEADER, PROCESS_HEADER = "X-Device-Key", "X-Process"
POLL_SECONDS = 2
"""How long the server holds a request for a stage that has not opened."""
BASIC = frozenset({"bundle_1", COMPRESSION, SECURE_AGGREGATION})
"""What a device that states nothing can do."""
OPTIONAL = frozenset(
    {"bundle_2", "bundle_3", "bundle_4", SURVEY, EVALUATION, GRID, WIDE_GRID, LOCAL_STEPS, WINDOWS}
)
LEAST_HIDDEN = 3
"""In a sum of two, each can work out the other's part."""
SERVER = "The server"
Fields = TypeVar("Fields")


class UnknownKeyError(FedAvgError):
    """Going on without the key would give a wrong result."""


def capabilities() -> list[str]:
    """This client's own."""
    lacking = set() if importlib.util.find_spec("cryptography") else {SECURE_AGGREGATION}
    return sorted((BASIC | OPTIONAL) - lacking)


def check_required(message: Mapping[str, Any], known: Collection[str], source: str) -> None:
    """An object's `required` lists the keys that must not be ignored. Any other may be."""
    required = message.get("required") or []
    if not isinstance(required, list):
        required = [required]
    if unknown := [key for key in required if key not in known]:
        raise UnknownKeyError(
            f"{source} requires {', '.join(map(repr, unknown))}, which this client does not know. "
            "Upgrade the client."
        )


def from_known_keys(kind: type[Fields], message: Mapping[str, Any], source: str) -> Fields:
    """A dataclass from the keys that it has fields for."""
    known = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    check_required(message, known, source)
    return kind(**{key: value for key, value in message.items() if key in known})
