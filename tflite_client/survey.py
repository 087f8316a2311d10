"""A site's answers to a survey: the form of its table, then its votes, then its sums.

Whatever the server asks, they hold no text but the label's classes and what the policy shares.
"""

import dataclasses
import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tflite_client.datasets import Source
from tflite_client.errors import FedAvgError, UnfitError
from tflite_client.examples import with_tuples
from tflite_client.policy import SMALL_TABLE, Policy
from tflite_client.tables import (
    client_files,
    columns,
    groups,
    kinds,
    labels,
    splitting,
    value_checks,
)
from tflite_client.tables.columns import KINDS, Column, Number
from tflite_client.tables.columns.category import common, common_at_a_site
from tflite_client.tables.options import LEAST_ROWS, Options, header_key, respelled
from tflite_client.tables.sheets import Sheets
from tflite_client.tables.summaries import FILLED, Parsed, read_labelled
from tflite_client.tables.value_checks import named_among
from tflite_client.wire.protocol import SERVER, check_required, from_known_keys

Message = dict[str, Any]
VOTES, SUMS = "votes", "sums"
_LOGGER = logging.getLogger(__name__)


def _check_header(rows: Sheets) -> None:
    """The header is found by the label's name, so a wrong name can make a patient's row pass."""
    for sheet in rows.sheets if rows.options.header else ():
        names = sheet.table.names
        is_numbered = names == [str(place + (names[0] == "1")) for place in range(len(names))]
        repeats = (name in sheet.column(name).coded().values for name in names)
        if sheet.table.has_rows_above() or (not is_numbered and any(repeats)):
            raise FedAvgError(
                f"{sheet.table.path}: row {sheet.table.header_row} may be data and not the header, "
                "so its cells were not sent as names. Check --label_column and --noheader, or list "
                "the `columns` in a --policy."
            )


def _names_people(rows: Sheets, name: str) -> bool:
    """A server may claim that there is no header. The first cell is then the column's name."""
    cells = rows.coded_keys(name).values
    heading = name if rows.options.header else cells[0]
    return kinds.names_people(heading, filter(None, cells))


class Respondent:
    def __init__(
        self, request: Mapping[str, Any], source: Source, client_id: str, policy: Policy
    ) -> None:
        """`request` has the server's table flags."""
        if not source.is_table:
            raise FedAvgError("The server asks about a table, and this client has arrays.")
        options = from_known_keys(Options, with_tuples(request), SERVER)
        options = options.with_changes(**source.spelling())
        policy.check_labels(options.label_columns)
        rows = self._rows = read_labelled(source.content, options, options.label_columns)
        rows.keep(client_files.TRAIN)
        if client_id in (owners := rows.owners() or []):
            rows.leave_out(np.array(owners) != client_id, "")
        if policy.columns is None:
            _check_header(rows)
        for name in options.label_columns:
            if _names_people(rows, name) and not policy.lists_label(name):
                raise policy.refusal(f"does not list '{name}' as a label, and it names people")
        names = rows.names()
        self._unnamed = {*policy.forbidden_among(names), *named_among(names, source.ignore_columns)}
        people = {n for n in names if policy.columns is None and _names_people(rows, n)}
        self._withheld, self._policy = self._unnamed | people, policy
        rows.options = self._own_options(names)
        if labels.are_quantities(rows):
            name = options.label_columns[0]
            raise UnfitError(
                f"{rows.sheets[0].table.path}, column '{name}': its labels are quantities, and the "
                "run takes them as classes. Serve with --task=regression, or --targets=classes.",
                "labels",
                name,
            )
        self._parsed = Parsed.of(rows)
        splitting.stated(rows, "time_column")
        identifiers = people & self._parsed.kinds.keys() - {self._parsed.group}
        self._kinds = {**self._parsed.kinds, **dict.fromkeys(identifiers, kinds.IDENTIFIER)}

    def _own_options(self, names: list[str]) -> Options:
        """The server's flags, for the columns that are here and may be used."""
        options, lists = self._rows.options, dict[str, Any]()
        for flag in ("numeric_columns", "category_columns", "text_columns"):
            lists[flag] = named_among(names, getattr(options, flag)) - self._withheld
        if self._policy.columns is None:
            lists["numeric_columns"] -= set(filter(kinds.names_ids, names))
        ignored = self._withheld | named_among(names, options.ignore_columns)
        lists["ignore_columns"] = ignored - named_among(names, options.label_columns)
        lists = {flag: tuple(sorted(named)) for flag, named in lists.items()}
        return dataclasses.replace(options, **lists)

    @property
    def size(self) -> int:
        return len(self._rows)

    def _classes(self) -> list[str] | None:
        found = self._parsed.labels
        return common(found, LEAST_ROWS) if found is not None and found.dtype == object else None

    def form(self) -> Message:
        """It is read by the server even where the rest is hidden."""
        rows, entries, is_small = self._rows, [], self.size < SMALL_TABLE
        shared = () if is_small else named_among(self._kinds, self._policy.share_values)
        for name, kind in self._kinds.items():
            if name not in self._unnamed:
                entries.append(entry := dict[str, Any](name=name, kind=kind))
                if kind == "date":
                    entry["date_order"] = rows.date_orders.get(name)
                if kind == "category" and name in shared:
                    entry["categories"] = common_at_a_site(self._parsed.values[name])
        form: Message = {"columns": entries, **self._parsed.spelling()}
        if not rows.options.header:
            form["width"] = len(rows.sheets[0].table.names)
        if (classes := self._classes()) is not None:
            has_rare = len(set(np.ravel(self._parsed.labels))) > len(classes)  # type: ignore[arg-type]
            form |= {"classes": [] if is_small else classes, "has_rare": has_rare or is_small}
        return form

    def _values(self, column: Column, spellings: Mapping[str, str]) -> tuple[str, np.ndarray]:
        """The site's own name for it, and its values read as the sites have agreed."""
        name = spellings.get(header_key(column.name), "")
        kind = self._kinds.get(name, kinds.IGNORED)
        is_id = isinstance(column, Number) and kind in (kinds.IDENTIFIER, kinds.COUNTER)
        if name in self._withheld or kind in (kinds.IGNORED, kinds.GROUP) or is_id:
            return name, column.blank(self.size)
        if kind == column.kind:
            return name, self._parsed.values[name]
        return name, column.parse(self._rows, name, column)

    def _check_labels(self, question: Mapping[str, Any]) -> None:
        own, classes = self._classes(), question["classes"]
        if own is None and classes is None:
            return
        if own is None or classes is None or (labels.class_numbers(own, classes) < 0).any():
            name = self._rows.options.label_columns[0]
            here, there = (", ".join(one[:20]) if one else "numbers" for one in (own, classes))
            raise UnfitError(
                f"{self._rows.sheets[0].table.path}, column '{name}': its labels are {here} here, "
                f"and {there} at the other sites. Spell them alike.",
                "labels",
                name,
            )

    def answer(self, question: Mapping[str, Any], is_admitted: bool) -> tuple[np.ndarray, Message]:
        """The vector to add, and the same for a person to read."""
        check_required(question, ("stage", "columns", "targets", "classes", "compared"), SERVER)
        self._check_labels(question)
        asked = [columns.from_json(entry, SERVER) for entry in question["columns"]]
        names = respelled(list(self._kinds), [column.name for column in asked])
        spellings = dict(zip(map(header_key, names), self._kinds, strict=True))
        found = [(column, *self._values(column, spellings)) for column in asked]
        for place, entry in enumerate(question["targets"]):
            assert self._parsed.labels is not None
            name, values = self._rows.options.label_columns[place], self._parsed.labels[:, place]
            found.append((columns.from_json(entry, SERVER), name, values))
        if question["stage"] == VOTES:
            votes = [column.votes(values) for column, _, values in found]
            told = {
                column.name: column.agreed(own, 1).to_json()
                for (column, *_), own in zip(found, votes, strict=True)
                if own.any()
            }
            return np.concatenate([[1.0], *votes]), told
        parts, told = [np.array([self.size], float)], dict[str, Any]()
        for column, name, values in found:
            if column.name in question["compared"] and not is_admitted:
                value_checks.refuse_difference(self._rows, name, column, values)
            if not name:
                _LOGGER.warning(
                    "There is no column '%s' here, so it counts as missing.", column.name
                )
            is_filled = self.size >= LEAST_ROWS and column.is_known(values).mean() >= FILLED
            parts.append(np.append(is_filled, sums := column.sums(values)))
            told[column.name] = column.summary_of(sums) | {"is_filled": bool(is_filled)}
        worth = float(self.size)
        if group := self._parsed.group:
            keys = self._rows.coded_keys(group).each()
            worth = math.floor(groups.effective_rows(keys, self._parsed.labels) + 0.5)
        sizes = {"rows": self.size, "effective_rows": worth}
        return np.concatenate([*parts, [worth]]), {**sizes, "columns": told}

    def rehearsal(self) -> Message:
        """All that a survey would get, as if this were its only site."""
        form, classes = self.form(), self._classes()
        asked = [columns.from_json(one, "") for one in form["columns"] if one["kind"] in KINDS]
        options = self._rows.options
        has_numbers = classes is None and options.targets in ("numbers", "any", "survival")
        names = options.label_columns if has_numbers else ()
        question: Message = {"stage": VOTES, "classes": classes, "compared": []}
        question |= {"columns": [column.to_json() for column in asked]}
        question |= {"targets": [Number(name, "number").to_json() for name in names]}
        votes = self.answer(question, True)[1]
        for key in ("columns", "targets"):
            question[key] = [votes.get(entry["name"], entry) for entry in question[key]]
        return {"form": form, VOTES: votes, SUMS: self.answer(question | {"stage": SUMS}, True)[1]}
