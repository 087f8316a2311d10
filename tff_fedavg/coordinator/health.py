"""Whether a served run is healthy and, if it is not, who must do what."""

import collections
import time
from collections.abc import Collection
from typing import NamedTuple

from tff_fedavg.coordinator import reasons
from tff_fedavg.coordinator.reports import Reports
from tff_fedavg.coordinator.roster import UNNAMED, Incident, Member
from tff_fedavg.evaluation.client_table import Participation

HEALTHY, STARTING, WAITING, TROUBLED = "Healthy", "Starting", "Waiting", "Needs attention"
PAUSED, FINISHED = "Paused", "Finished"
SOMEONE = "A device that gave no id"
_LONGEST_NAME, _MOST_PROBLEMS = 50, 10
_STRANGERS = (*reasons.WITHOUT_A_NAME, "id_in_use", "bad_key")
_RECENT_SECONDS = 600


class Problem(NamedTuple):
    who: str
    cause: str
    remedy: str


class Health(NamedTuple):
    state: str
    headline: str
    details: list[str]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    for unit, size in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return counted(round(seconds / size), unit)
    return counted(max(round(seconds), 0), "second")


def listed(names: Collection[str], most: int = 8) -> str:
    shown = [
        name[:_LONGEST_NAME] + "…" * (len(name) > _LONGEST_NAME) for name in list(names)[:most]
    ]
    if len(names) > len(shown):
        shown.append(f"{len(names) - len(shown):,} more")
    return " and ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))


def _eligible(stage: Reports) -> dict[str, Member]:
    barred = stage.barred()
    return {name: one for name, one in stage.roster.members().items() if name not in barred}


def _working(stage: Reports) -> list[str]:
    each = stage.attempt.assignments.values()
    return [one.client_id for one in each if not (one.outcome or one.is_excused)]


def unheard(stage: Reports) -> list[str]:
    """Those for want of whose reports an attempt has failed."""
    attempt, absent = stage.attempt, list[str]()
    if attempt.accepted >= attempt.quorum:
        return []
    if len(attempt.assignments) < attempt.goal:
        absent = [name for name in _eligible(stage) if name not in attempt.assignments]
    return sorted([*_working(stage), *absent])


def _is_current(incident: Incident, now: float) -> bool:
    """No report mends what a stranger did, so that ages. Barred sites are known better."""
    if incident.reason in _STRANGERS:
        return now < incident.time + _RECENT_SECONDS
    return incident.is_open and incident.reason not in (reasons.LATE, reasons.REVOKED)


def troubles(stage: Reports) -> dict[str, reasons.Words]:
    """Each device's newest that is not mended."""
    now, found = time.time(), stage.barred()
    for one in stage.roster.incidents():
        if _is_current(one, now) and one.reason not in reasons.UNFIT:
            found.setdefault(one.client_id, reasons.words(one.reason, one.column))
    return found


def problems(stage: Reports) -> list[Problem]:
    by_cause = collections.defaultdict[reasons.Words, list[str]](list)
    for name, words in troubles(stage).items():
        by_cause[words].append(SOMEONE if name == UNNAMED else name)
    each = sorted(by_cause.items(), key=lambda item: (-len(item[1]), item[0]))
    return [Problem(listed(sorted(names)), *words) for words, names in each[:_MOST_PROBLEMS]]


def _holding_up(stage: Reports, silent: dict[str, Member]) -> dict[str, Member]:
    """In a fleet some are always silent. That matters only if they hold places that are needed."""
    attempt, working = stage.attempt, _working(stage)
    holding = {name: silent[name] for name in working if name in silent}
    can_do_without = attempt.accepted + len(working) - len(holding) >= attempt.goal
    if not attempt.open or (attempt.admitting and (can_do_without or attempt.has_a_place)):
        return {}
    return holding


def _outlook(stage: Reports, present: int) -> list[str]:
    attempt, config = stage.attempt, stage.config
    if not (attempt.admitting and attempt.started and attempt.number):
        return []
    if max(present, attempt.accepted) >= attempt.quorum:
        left = duration(attempt.started + config.round_seconds - time.monotonic())
        return [f"If {attempt.quorum} have reported in {left}, the round goes on with those."]
    can_do_without = present >= max(stage.least, 2) and attempt.full_goal
    remedy = " To go on without a site, run `devices --revoke` with its id." * bool(can_do_without)
    return [f"A round needs {counted(attempt.quorum, 'report')}.{remedy}"]


def _waiting_for(silent: dict[str, Member], now: float) -> tuple[str, str]:
    ago = duration(now - max(member.last_seen for member in silent.values()))
    whose = "it is still at work, its site" if len(silent) == 1 else "they are at work, their sites"
    return (
        f"Waiting for {listed(sorted(silent), 4)}, last seen {ago} ago",
        f"Unless {whose} should start the client again, or check the network.",
    )


def assess(stage: Reports, obstacle: str | None) -> Health:
    """`obstacle` is what holds the run up, if that is known and is not a device."""
    now, members, wanted = time.time(), _eligible(stage), stage.wanted
    silent = {name: one for name, one in members.items() if one.is_silent(now)}
    present = sorted(members.keys() - silent.keys())
    is_short = len(present) < wanted and not stage.roster.is_full
    joined = f"{len(present):,} of {wanted:,} have joined"
    details = [obstacle] if obstacle else []
    if awaited := silent if is_short else _holding_up(stage, silent):
        headline, remedy = _waiting_for(awaited, now)
        here = [f"{joined}: {listed(present)}."] if is_short and present else []
        return Health(WAITING, headline, [remedy, *here, *_outlook(stage, len(present)), *details])
    if is_short:
        here = [f"Here so far: {listed(present)}."] if present else []
        remedy = "Each of the others should start its client."
        state = STARTING if stage.attempt.number <= 1 and not troubles(stage) else WAITING
        return Health(state, joined, [*here, remedy, *details])
    if obstacle:
        return Health(TROUBLED, "The run is held up", details)
    if troubled := troubles(stage).keys() - set(stage.roster.revoked()):
        who = counted(len(troubled), "device")
        return Health(TROUBLED, f"The run goes on, but there is trouble with {who}", [])
    return Health(HEALTHY, "The run is healthy", [])


def participation(stage: Reports) -> Participation:
    """For the report."""
    left_out = [(name, f"kept out: {words.cause}") for name, words in stage.barred().items()]
    for one in stage.roster.incidents():
        if one.reason not in (*_STRANGERS, *reasons.UNFIT, reasons.REVOKED, reasons.LATE):
            cause, times = reasons.words(one.reason, one.column).cause, counted(one.count, "time")
            left_out.append((one.client_id, f"{cause} ({times}, last in round {one.round})"))
    members = stage.roster.members().items()
    return Participation({name: one.examples for name, one in members if one.reports}, left_out)
