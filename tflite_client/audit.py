"""audit.jsonl: a line for each message that leaves, written before it does."""

import datetime
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tflite_client.files import writing

FILE_NAME, FORMAT_VERSION = "audit.jsonl", 1


class Entry(NamedTuple):
    kind: str
    content: Any = None
    """What the server can read of it."""


class AuditLog:
    def __init__(self, cache: Path, server: str, client_id: str) -> None:
        self.path, self._parties = cache / FILE_NAME, {"server": server, "client_id": client_id}

    def add(self, entry: Entry, body: bytes | Mapping[str, Any] | None) -> None:
        line = {
            "format_version": FORMAT_VERSION,
            "time": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),  # noqa: UP017
            **self._parties,
            "kind": entry.kind,
            "size": len(json.dumps(body) if isinstance(body, Mapping) else body or b""),
            "content": entry.content,
        }
        # One write to the end, so that clients that share a cache do not mix their lines.
        with writing(self.path), self.path.open("ab", buffering=0) as file:
            file.write(json.dumps(line).encode() + b"\n")
