"""What a survey's sites have in common: from their forms, then their votes, then their sums."""

import collections
import dataclasses
import logging
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from tff_fedavg.coordinator.attempt import Message
from tff_fedavg.data import fitting
from tflite_client.survey import SUMS, VOTES
from tflite_client.tables import columns, dates, kinds
from tflite_client.tables.columns import KINDS, Category, Column, Number
from tflite_client.tables.columns.category import are_texts
from tflite_client.tables.labels import class_key
from tflite_client.tables.numbers import NO_MARK, USUAL_MARKS
from tflite_client.tables.options import (
    DECIMAL,
    Options,
    header_key,
    in_order,
    respelled,
    value_key,
)
from tflite_client.tables.preprocessing import Preprocessing

_LEFT_OUT = (kinds.EMPTY, kinds.COUNTER, kinds.IDENTIFIER, kinds.IGNORED, kinds.GROUP)
_PAIRS = ("no yes", "false true", "n y", "f t", "negative positive", "neg pos")
_MOST_VOTES = 0.6
_SOURCE = "The devices' tables"
_LOGGER = logging.getLogger(__name__)


def is_sound(form: Any, options: Options) -> bool:
    """What `Agreement` relies on. It raises on some faults, as well."""
    entries, needs_classes = form["columns"], options.targets in (None, "classes")
    return (
        are_texts(names := [entry["name"] for entry in entries])
        and len(set(map(header_key, names))) == len(names)
        and all(entry["kind"] in (*KINDS, *_LEFT_OUT) for entry in entries)
        and all(entry.get("date_order") in (None, *dates.ORDERS) for entry in entries)
        and all(are_texts(entry.get("categories", [])) for entry in entries)
        and (options.header or (type(form["width"]) is int and 0 < form["width"] <= 2**20))
        and form.get("decimal_mark") in (None, "point", "comma", NO_MARK)
        and form.get("separator") in (None, *USUAL_MARKS)
        and are_texts(form["classes"] if needs_classes else form.get("classes", []))
        and (needs_classes or options.targets == "any" or "classes" not in form)
    )


def _style(classes: Collection[str]) -> str:
    if all(DECIMAL.fullmatch(name) for name in classes):
        return "numbers"
    return next((pair for pair in _PAIRS if set(classes) <= set(pair.split())), "words")


def _unlike_labels(forms: Mapping[str, Message]) -> set[str]:
    """Sites may hold different classes. They plainly differ if they spell theirs another way, or
    if they have several, and none of the several that most sites have."""
    groups: list[tuple[set[str], set[str]]] = []
    for site, form in forms.items():
        if classes := set(map(class_key, form.get("classes", ()))):
            joined = [({site}, classes), *(group for group in groups if group[1] & classes)]
            groups = [group for group in groups if not group[1] & classes]
            groups.append((set.union(*(g[0] for g in joined)), set.union(*(g[1] for g in joined))))
    groups.sort(key=lambda group: (-len(group[0]), -len(group[1]), min(group[0])))
    unlike = set[str]()
    for sites, classes in groups[1:]:
        most, usual = groups[0]
        is_outvoted = 2 * len(most) > len(forms) and min(len(usual), len(classes)) > 1
        styles = {_style(usual), _style(classes)}
        if is_outvoted or (len(styles) > 1 and ("numbers" in styles or "words" not in styles)):
            unlike |= sites
    return unlike


def _agreed_kind(entries: Mapping[str, Message]) -> str:
    """A small table can mislead, so a site's view yields to one that explains it."""
    votes = collections.Counter(e["kind"] for e in entries.values() if e["kind"] != kinds.EMPTY)
    if kinds.GROUP in votes and 3 * votes[kinds.GROUP] >= sum(votes[kind] for kind in KINDS):
        return kinds.GROUP
    for kind, others in (
        (kinds.COUNTER, {"number", kinds.IDENTIFIER}),
        ("text", {"category", kinds.IDENTIFIER}),
        ("category", {kinds.IDENTIFIER}),
    ):
        if kind in votes and votes.keys() <= {kind, *others}:
            return kind
    agreed = max(sorted(votes), key=votes.__getitem__, default=kinds.EMPTY)
    for site, entry in entries.items():
        if entry["kind"] not in (agreed, kinds.EMPTY):
            words = "Site %r reads the column %r as a %s, and the run as a %s."
            _LOGGER.warning(words, site, entry["name"], entry["kind"], agreed)
    return agreed


def _spelling(forms: Collection[Message]) -> Message:
    """The decimal mark, unless sites have different ones."""
    marks = {form.get("decimal_mark") for form in forms}
    if len(shown := marks - {None, NO_MARK} or marks) > 1:
        return {}
    separators = (form.get("separator") for form in forms)
    return {"decimal_mark": shown.pop(), "separator": next(filter(None, separators), None)}


class Agreement:
    """`question` is what the sites are to answer next, with a vector of `size` numbers."""

    def __init__(self, forms: Mapping[str, Message], options: Options, admitted: set[str]) -> None:
        self._options, self._stage, self._compared = options, VOTES, list[str]()
        has_classes = 2 * sum("classes" in form for form in forms.values()) >= len(forms)
        unlike = _unlike_labels(forms) - admitted
        unlike |= {site for site, form in forms.items() if ("classes" in form) != has_classes}
        self._forms = {site: form for site, form in sorted(forms.items()) if site not in unlike}
        spelled = [name for form in self._forms.values() for name in form.get("classes", ())]
        self.classes = in_order(set(spelled)) if has_classes else None
        self.unlike = {site: forms[site].get("classes") for site in sorted(unlike)}
        """Each site whose labels plainly differ, and its classes."""
        has_numbers = not has_classes and options.targets in ("numbers", "any", "survival")
        names = options.label_columns if has_numbers else ()
        self._targets: list[Column] = [Number(name, "number") for name in names]
        self._entries, self._optional = dict[str, Message](), list[str]()
        for entries in self._by_column():
            self._add_column(entries)
        known = (entry for entry in self._entries.values() if entry["kind"] in KINDS)
        self._columns = [columns.from_json(entry, _SOURCE) for entry in known]

    def _by_column(self) -> Iterator[dict[str, Message]]:
        found: dict[str, dict[str, Message]] = collections.defaultdict(dict)
        for site, form in self._forms.items():
            known = [next(iter(entries.values()))["name"] for entries in found.values()]
            names = respelled([entry["name"] for entry in form["columns"]], known)
            for name, entry in zip(names, form["columns"], strict=True):
                found[header_key(name)][site] = entry
        return iter(found.values())

    def _add_column(self, entries: Mapping[str, Message]) -> None:
        name, kind = next(iter(entries.values()))["name"], _agreed_kind(entries)
        lacking = [site for site in self._forms if site not in entries]
        if kind in KINDS and len(lacking) > len(entries):
            kind = "most sites lack it"
        self._entries[name] = entry = {"name": name, "kind": kind}
        for site in lacking if kind in KINDS else ():
            _LOGGER.warning(
                "Site %r lacks the column %r, so it counts as missing there.", site, name
            )
        self._optional += [name] * bool(lacking)
        if len(orders := {one.get("date_order") for one in entries.values()} - {None}) == 1:
            entry["date_order"] = orders.pop()
        shared = {value_key(text) for one in entries.values() for text in one.get("categories", ())}
        entry["categories"] = in_order(shared)

    @property
    def question(self) -> Message:
        return {
            "stage": self._stage,
            "columns": [column.to_json() for column in self._columns],
            "targets": [target.to_json() for target in self._targets],
            "classes": self.classes,
            "compared": self._compared,
        }

    def _sizes(self) -> list[int]:
        every = [*self._columns, *self._targets]
        if self._stage == VOTES:
            return [column.votes_size for column in every]
        return [*(1 + len(column.sums(column.blank(0))) for column in every), 1]

    def _parts(self, total: np.ndarray) -> Iterator[tuple[Column, np.ndarray]]:
        """Each column and target, with its part of the sites' answers."""
        parts = np.split(total[1:], np.cumsum(self._sizes())[:-1])
        return zip([*self._columns, *self._targets], parts, strict=False)

    @property
    def size(self) -> int:
        return 1 + sum(self._sizes())

    def check(self) -> None:
        """Refuses now what the sums could not mend."""
        if self.classes is not None:
            fitting.classes_of(self.classes, self._options, _SOURCE)

    def take_votes(self, total: np.ndarray) -> None:
        sites, agreed = round(total[0]), []
        for column, votes in self._parts(total):
            agreed.append(column.agreed(votes, sites))
            is_split = isinstance(column, Category) and (
                votes[2 * votes > sites].sum() < _MOST_VOTES * votes.sum()
            )
            self._compared += [column.name] * (not is_split)
        count = len(self._columns)
        self._stage, self._columns, self._targets = SUMS, agreed[:count], agreed[count:]

    def preprocessing(self, total: np.ndarray, sites: int, standardise: bool) -> Preprocessing:
        parts = [
            column.summary_of(sums[1:]) | {"is_filled": round(sums[0]) == sites}
            for column, sums in self._parts(total)
        ]
        own = dict(zip((column.name for column in self._columns), parts, strict=False))
        forms, targets = list(self._forms.values()), parts[len(own) :]
        summary = {"width": forms[0].get("width"), "targets": targets, **_spelling(forms)}
        summary |= {"rows": total[0], "effective_rows": total[-1]}
        summary["columns"] = [entry | own.get(name, {}) for name, entry in self._entries.items()]
        summary |= {} if self.classes is None else {"classes": self.classes}
        if count := sum(form.get("has_rare") is True for form in forms):
            _LOGGER.warning(
                "%d of %d sites have a class that is too rare there to be named. Unless it is one "
                "of %s, its rows are left out. To train on it, list it in a --schema.",
                *(count, len(forms), ", ".join(self.classes or ())[:200]),
            )
        fitted = fitting.fit(summary, self._options, standardise, _SOURCE, hides_rare=True)
        optional = tuple(one.name for one in fitted.columns if one.name in self._optional)
        usual = tuple(target["usual"] for target in targets)
        return dataclasses.replace(fitted, optional_columns=optional, target_usual=usual)
