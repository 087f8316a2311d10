"""Chooses how a table's rows are held out: by group, by time, by client or one by one."""

import contextlib
import dataclasses
import re
from collections.abc import Mapping

import numpy as np

from tflite_client.errors import FedAvgError, UnfitError
from tflite_client.holding_out import AUTO, CLIENT, GROUP, ROWS, TIME, Rule
from tflite_client.tables import dates, groups, kinds
from tflite_client.tables.options import Options, header_key, respelled
from tflite_client.tables.sheets import Sheets
from tflite_client.tables.value_checks import named_among

_TIME_NAME = re.compile(
    r"(.*[ _.-])?(time|timestamp|datetime|date)|t|ts|day|hour|week|month|year|period|(time ?)?step"
)
_BIRTH = re.compile(r"birth|born|\bdob\b")
_LEAST_MOMENTS, _IN_ORDER = 10, 0.95


def other_columns(rows: Sheets) -> list[str]:
    """All but the labels, the client's and the weights'."""
    options = rows.options
    roles = *options.label_columns, options.client_column or "", options.weight_column or ""
    taken = set(map(header_key, roles))
    found = []
    for name in rows.names():
        with contextlib.suppress(FedAvgError):  # It is absent from a file, or cannot be read.
            if header_key(name) not in taken and all(one.column(name) for one in rows.sheets):
                found.append(name)
    return found


def stated(rows: Sheets, flag: str) -> str | None:
    if not (name := getattr(rows.options, flag)):
        return None
    for found in named_among(other_columns(rows), [name]):
        return found
    problem = f"has no column '{name}', beside its label and its client, for --{flag}"
    raise UnfitError(f"{rows.sheets[0].table.path} {problem}.", "column", name)


def seeks_groups(options: Options) -> bool:
    by = options.split_by
    return by in (GROUP, CLIENT) or (by == AUTO and not options.time_column)


def _times(rows: Sheets, name: str, is_stated: bool = False) -> np.ndarray | None:
    """Days, or plain numbers under a name such as `time`."""
    cells = [cell for cell in rows.every(len(rows) // 50 + 1, name) if cell.strip()]
    is_named = dates.names_dates(name)
    spelled = (dates.looks_like_date(c) or dates.is_date_in_digits(c, is_named) for c in cells)
    if cells and 2 * sum(spelled) >= len(cells):
        return rows.days(name)
    if is_stated or _TIME_NAME.fullmatch(header_key(name)):
        with contextlib.suppress(ValueError):
            return rows.coded_keys(name).each(lambda key: float(key or "nan"), float)
    return None


def _is_log(times: np.ndarray, owners: np.ndarray | None) -> bool:
    """Whether each client's rows run from old to new, or from new to old."""
    known = ~np.isnan(times)
    owners = np.zeros(known.sum(), int) if owners is None else owners[known]
    order = np.argsort(owners, kind="stable")
    steps = np.diff(times[known][order])[np.diff(owners[order]) == 0]
    rises, falls = (steps > 0).sum(), (steps < 0).sum()
    return bool(max(rises, falls) >= max(_IN_ORDER * (rises + falls), _LEAST_MOMENTS - 1))


@dataclasses.dataclass(frozen=True)
class Clues:
    """The columns that a split could go by."""

    options: Options
    group: str | None
    keys: Mapping[str, np.ndarray]
    times: Mapping[str, np.ndarray]
    is_known: bool
    """Whether a flag or the run's preprocessing names the `group`, and these rows did not."""

    @classmethod
    def of(
        cls,
        rows: Sheets,
        features: Mapping[str, np.ndarray],
        used: Mapping[str, str],
        labels: np.ndarray | None,
        group: str | None = None,
        is_sought: bool = True,
    ) -> "Clues":
        """`used` has the kind of each of the model's columns, and `features` any values at hand."""
        options, names = rows.options, other_columns(rows)
        spelled = dict(
            zip(map(header_key, respelled(list(used), names)), used.values(), strict=True)
        )
        own = {name: spelled[key] for name in names if (key := header_key(name)) in spelled}
        unused = [name for name in names if name not in own] * seeks_groups(options)
        known = stated(rows, "group_column") or min(named_among(names, [group or ""]), default=None)
        found = known
        if unused and is_sought and not known:
            found = groups.find(rows, unused, features, (), labels)
        named = (n for n in unused if groups.names_a_person(n) or kinds.names_ids(n))
        keys = {name: rows.coded_keys(name).each() for name in filter(None, (found, *named))}
        times = {}
        if time := stated(rows, "time_column"):
            if (values := _times(rows, time, is_stated=True)) is None:
                raise rows.error(0, time, "--time_column needs dates or numbers")
            times[time] = values
        for name in names if options.split_by in (AUTO, TIME) and not time else ():
            kind, is_named = own.get(name), _TIME_NAME.fullmatch(header_key(name))
            if (kind in (None, "date") or is_named) and not _BIRTH.search(header_key(name)):
                with contextlib.suppress(FedAvgError):
                    is_parsed = kind in ("date", "number") and name in features
                    if (values := features[name] if is_parsed else _times(rows, name)) is not None:
                        times[name] = values
        return cls(options, found, keys, times, bool(known))

    def of_rows(self, rows: np.ndarray, is_alone: bool = False) -> "Clues":
        """If they are `alone`, the other rows have no say in which column is the group."""
        keys, times = ({n: v[rows] for n, v in one.items()} for one in (self.keys, self.times))
        group = groups.by_name(keys, None) if is_alone and not self.is_known else self.group
        return dataclasses.replace(self, group=group, keys=keys, times=times)

    def rule(self, owners: np.ndarray | None = None) -> Rule:
        options = self.options
        if (by := options.split_by) in (ROWS, CLIENT):
            return Rule(by)
        if self.group and by != TIME and (options.group_column or seeks_groups(options)):
            return Rule(GROUP, self.group, self.keys[self.group])
        is_meant = options.time_column or (by == TIME and len(self.times) == 1)
        for name, times in self.times.items():
            if is_meant or _is_log(times, owners):
                return Rule(TIME, name, times)
        if by != AUTO:
            raise FedAvgError(f"No one column of the table shows the {by}. Give --{by}_column.")
        return Rule()
