"""roster.json: the devices that a run has met, when each is due back, and what went wrong."""

import collections
import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from tflite_client.errors import FedAvgError
from tflite_client.files import reading_json, write_json
from tflite_client.wire.protocol import POLL_SECONDS

FILE_NAME = "roster.json"
FORMAT_VERSION = 1
UNNAMED = ""
"""Stands for a device that was refused before it could give its id."""
_MOST_MEMBERS, _MOST_INCIDENTS = 2000, 1000
_GRACE_SECONDS = POLL_SECONDS + 4


@dataclasses.dataclass(slots=True)
class Member:
    """Times are the wall clock's, since they outlast the process."""

    last_seen: float = 0.0
    due: float = 0.0
    work_seconds: float = 0.0
    reports: int = 0
    examples: int | None = None
    wants_model: bool = False
    has_heard_the_end: bool = False

    def is_silent(self, now: float) -> bool:
        return now > self.due + _GRACE_SECONDS


@dataclasses.dataclass(slots=True)
class Incident:
    client_id: str
    reason: str
    column: str | None = None
    count: int = 0
    round: int = 0
    time: float = 0.0
    is_open: bool = True
    """Until a sound report of the device's has counted."""


class Roster:
    """One serves a survey and the rounds after it. Any thread may use it."""

    def __init__(self, revoked: Callable[[], Collection[str]] = tuple) -> None:
        self.revoked = revoked
        self.last_unlisted_wish = 0.0
        """When a device that wants the model, and for which there is no room here, was seen."""
        self._members = collections.OrderedDict[str, Member]()
        self._incidents = collections.OrderedDict[tuple[str, str], Incident]()
        self._troubled = collections.defaultdict[str, set[str]](set)
        self._path: Path | None = None
        self._lock, self._has_changed = threading.Lock(), False

    def keep_in(self, folder: Path) -> None:
        """Takes up what an earlier server left there."""
        if self._path:
            return
        if (path := folder / FILE_NAME).exists():
            with reading_json(
                path, "a run's roster, which may be deleted", FORMAT_VERSION
            ) as record:
                self._members.update((id_, Member(**one)) for id_, one in record["members"].items())
                self.last_unlisted_wish = record["last_unlisted_wish"]
                for one in (Incident(**one) for one in record["incidents"]):
                    self._incidents[one.client_id, one.reason] = one
                    self._troubled[one.client_id].add(one.reason)
        self._path = path

    def _save(self) -> None:
        if not (self._path and self._has_changed):
            return
        self._has_changed = False
        record = {
            "format_version": FORMAT_VERSION,
            "members": {name: dataclasses.asdict(one) for name, one in self.members().items()},
            "incidents": list(map(dataclasses.asdict, self.incidents()[::-1])),
            "last_unlisted_wish": self.last_unlisted_wish,
        }
        with contextlib.suppress(FedAvgError):  # The rounds report a full disk.
            write_json(self._path, record)

    @contextlib.contextmanager
    def saving(self) -> Iterator["Roster"]:
        """Every second, or less often where that would take over a hundredth of the time."""
        stop = threading.Event()

        def save_often() -> None:
            seconds = 0.0
            while not stop.wait(max(1, 100 * seconds)):
                started = time.thread_time()
                self._save()
                seconds = time.thread_time() - started

        (thread := threading.Thread(target=save_often, daemon=True)).start()
        try:
            yield self
        finally:
            stop.set()
            thread.join()
            self._save()

    @property
    def is_full(self) -> bool:
        return len(self._members) >= _MOST_MEMBERS

    def members(self) -> dict[str, Member]:
        """The one seen last comes last."""
        with self._lock:
            return dict(self._members)

    def incidents(self) -> list[Incident]:
        """The newest first."""
        with self._lock:
            return list(reversed(self._incidents.values()))

    def seen(self, client_id: str, usual_work_seconds: float) -> None:
        with self._lock:
            member = self._members.setdefault(client_id, Member())
            self._members.move_to_end(client_id)
            member.last_seen, self._has_changed = time.time(), True
            member.due = member.last_seen + 2 * (member.work_seconds or usual_work_seconds)
            if len(self._members) > _MOST_MEMBERS:
                _, oldest = self._members.popitem(last=False)
                self.last_unlisted_wish = max(
                    self.last_unlisted_wish, oldest.last_seen * oldest.wants_model
                )

    def update(self, client_id: str, **values: float | None) -> None:
        """Sets a `Member`'s fields, if the device is one."""
        if member := self._members.get(client_id):
            for name, value in values.items():
                setattr(member, name, value)
            self._has_changed = True

    def note(self, client_id: str, reason: str, number: int, column: str | None = None) -> bool:
        """Returns whether it is the device's first of this kind, lately."""
        with self._lock:
            count = self._incidents.pop(key := (client_id, reason), Incident(*key)).count
            self._incidents[key] = Incident(*key, column, count + 1, number, time.time())
            self._troubled[client_id].add(reason)
            self._has_changed = True
            if len(self._incidents) > _MOST_INCIDENTS:
                (name, oldest), _ = self._incidents.popitem(last=False)
                self._troubled[name].discard(oldest)
                if not self._troubled[name]:
                    del self._troubled[name]
        return not count

    def mend(self, client_id: str) -> None:
        with self._lock:
            for reason in self._troubled.pop(client_id, ()):
                self._incidents[client_id, reason].is_open, self._has_changed = False, True

    def counted(self, client_id: str, examples: int | None) -> None:
        if member := self._members.get(client_id):
            self.update(client_id, reports=member.reports + 1, examples=examples)
