"""changes.json: what the operator did to a run, such as new settings or a rollback."""

import datetime
from pathlib import Path
from typing import Any

from tflite_client.files import reading_json, write_json

FILE_NAME = "changes.json"
FORMAT_VERSION = 1
SETTINGS, ROLLBACK, PAUSE, RESUME = "settings", "rollback", "pause", "resume"
DATA = "data"


def read(folder: Path) -> list[dict[str, Any]]:
    if not (path := folder / FILE_NAME).exists():
        return []
    with reading_json(path, "a run's changes", FORMAT_VERSION) as content:
        return list(content["changes"])


def _write(folder: Path, made: list[dict[str, Any]]) -> None:
    write_json(folder / FILE_NAME, {"format_version": FORMAT_VERSION, "changes": made})


def add(folder: Path, action: str, after_round: int, **details: Any) -> None:
    time = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    change = {"time": time, "after_round": after_round, "action": action, **details}
    _write(folder, [*read(folder), change])


def move_pause(folder: Path, after_round: int) -> None:
    """A pause is written at once, so that it outlasts a crash, but the open round goes on."""
    if (made := read(folder)) and made[-1]["action"] == PAUSE:
        _write(folder, [*made[:-1], made[-1] | {"after_round": after_round}])


def is_paused(folder: Path) -> bool:
    actions = [change["action"] for change in read(folder) if change["action"] in (PAUSE, RESUME)]
    return actions[-1:] == [PAUSE]


def describe(change: dict[str, Any]) -> str:
    if change["action"] == SETTINGS:
        pairs = change["settings"].items()
        return ", ".join(f"--{name} from {old} to {new}" for name, (old, new) in pairs)
    if change["action"] == ROLLBACK:
        return f"rolled back to round {change['to_round']}"
    return "the data changed" if change["action"] == DATA else f"{change['action']}d"
