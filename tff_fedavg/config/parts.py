"""The settings that choose a task, an algorithm, an optimiser or an aggregator."""

from pathlib import Path
from typing import Any

from tff_fedavg.config.settings import Requirement, unchosen

PARTS = {
    "task": "tasks",
    "algorithm": "algorithm",
    "client_optimizer": "optimizers",
    "server_optimizer": "optimizers",
    "aggregator": "aggregation",
}
"""Each setting, and the folder whose files are its built-in choices."""


USUAL_MODEL: str = unchosen("2nn")
USUAL_TASK: str = unchosen("classification")


def built_in(setting: str) -> list[str]:
    """The files that define `create(config)`. Importing them would load TensorFlow for --help."""
    paths = Path(__file__).parents[1].joinpath(PARTS[setting]).glob("*.py")
    return sorted(path.stem for path in paths if b"\ndef create(" in path.read_bytes())


def in_file(value: Any) -> tuple[Path, str] | None:
    """The two halves of FILE.py:NAME."""
    file, _, name = value.rpartition(":") if isinstance(value, str) else ("", "", "")
    return (Path(file), name) if file.endswith(".py") else None


def is_own(value: Any) -> bool:
    """Whether a part is the user's: an object, or in a file."""
    return not isinstance(value, str) or in_file(value) is not None


def name_of(value: Any) -> str:
    if place := in_file(value):
        return f"own {place[1]}"
    return f"own {getattr(value, '__name__', type(value).__name__)}" if is_own(value) else value


def choice(*names: str) -> Requirement:
    return (
        f"one of {', '.join(names)}, or FILE.py:NAME",
        lambda value: value is not None and (is_own(value) or value in names),
    )
