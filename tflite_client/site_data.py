"""A site's own data, as its policy lets a run use it."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from tflite_client.datasets import Source, read_examples
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec
from tflite_client.holding_out import AUTO, CLIENT, ROWS, Rule
from tflite_client.policy import Policy, Protection
from tflite_client.survey import Respondent
from tflite_client.tables.columns import KINDS
from tflite_client.tables.preprocessing import ADMITTED, SITE, Preprocessing
from tflite_client.tables.value_checks import named_among
from tflite_client.trainer import Data

_SPLIT_FLAGS = ("split_by", "group_column", "time_column")
_LOGGER = logging.getLogger(__name__)


def _table_of(spec: DataSpec) -> Preprocessing | None:
    return Preprocessing.of(spec) if spec.preprocessing or spec.feature_names else None


class Site:
    def __init__(self, source: Source, client_id: str, policy: Policy) -> None:
        self._source, self._client_id, self.policy = source, client_id, policy
        self._respondent: tuple[Mapping[str, Any], Respondent] | None = None
        self._said = set[str]()
        self._version: Any = None
        self.is_table, self.rule = False, Rule()
        self.run_names = list[str]()
        """The columns that the server has named, and so may hear of."""

    def say(self, text: str) -> None:
        """Once."""
        if text not in self._said:
            self._said.add(text)
            _LOGGER.info(text)

    def accept(self, protection: Protection) -> None:
        self.say(f"Protection: {protection.describe()}.")
        self.policy.check_protection(protection)

    def _say_columns(self, labels: Any, columns: list[str]) -> None:
        self.say(f"Label: {', '.join(labels) or 'none'}. Columns: {', '.join(columns)}.")

    def respondent(self, options: Mapping[str, Any]) -> Respondent:
        if self._respondent is None or self._respondent[0] != options:
            self.is_table, self.run_names = True, list(options.get("label_columns", ()))
            own = Respondent(options, self._source, self._client_id, self.policy)
            used = [one["name"] for one in own.form()["columns"] if one["kind"] in KINDS]
            self._say_columns(self.run_names, used)
            self._respondent = options, own
        return self._respondent[1]

    def permitted(self, spec: DataSpec) -> Source:
        """Its data, less the columns that the run can do without and may not have."""
        source, policy, table = self._source, self.policy, _table_of(spec)
        self.is_table = bool(table) and source.is_table
        if table is None:
            if policy.columns is not None or policy.label_columns is not None:
                raise policy.refusal("lists columns, and the model takes arrays that have none")
            self.say(f"The run uses examples of shape {spec.input_shape}, and their labels.")
            return source
        names = [column.name for column in table.columns]
        names += filter(None, [table.options.weight_column])
        self.run_names = [*names, *table.options.label_columns]
        labels = table.with_options(**source.spelling()).options.label_columns
        ignored = named_among(names, source.ignore_columns) if self.is_table else set()
        spare = ignored | set(table.optional_columns if self.is_table else ())
        forbidden = policy.forbidden_among(names)
        self._say_columns(labels, [n for n in names if n not in {*ignored, *spare & {*forbidden}}])
        policy.check_labels(labels)
        if needed := [name for name in forbidden if name not in spare]:
            raise policy.refusal(f"does not have '{needed[0]}' among its `columns`")
        return dataclasses.replace(source, ignore_columns=(*source.ignore_columns, *forbidden))

    def has_new_readings(self) -> bool:
        """A series may grow while the run goes on."""
        return self._version not in (None, self._source.version())

    def examples(self, spec: DataSpec, is_admitted: bool, split: Mapping[str, Any] | None) -> Data:
        """Where a run holds examples out, it has a `split`. That sets the site's `rule`."""
        self._respondent = None
        self._version = None if spec.horizon is None else self._source.version()
        standing = ADMITTED if is_admitted else SITE
        flags = split and {name: split[name] for name in _SPLIT_FLAGS}
        source = dataclasses.replace(self.permitted(spec), standing=standing, split=flags)
        own = read_examples(source, spec).of_client(self._client_id)
        if flags:
            names_column = flags["group_column"] or flags["time_column"]
            is_plain = flags["split_by"] in (AUTO, ROWS) and not names_column
            if not (own.clues or is_plain or flags["split_by"] == CLIENT):
                raise FedAvgError("The run holds rows out by a column, and this client has arrays.")
            self.rule = own.clues.rule() if own.clues else Rule(ROWS if is_plain else CLIENT)
        return own.x, own.y
