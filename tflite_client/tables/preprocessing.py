"""The one way from a table's rows to a model's inputs and labels. It is saved with the model."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tflite_client import fields
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec, with_survival_times, with_tuples
from tflite_client.tables import columns as column_kinds
from tflite_client.tables import dates_v1, kinds, labels, margins, value_checks
from tflite_client.tables.columns import Column, Number
from tflite_client.tables.columns.column import set_fields
from tflite_client.tables.margins import Margins
from tflite_client.tables.options import LEAST_ROWS, Options, header_key
from tflite_client.tables.rows import Table
from tflite_client.tables.sheets import Sheets
from tflite_client.tables.splitting import Clues
from tflite_client.wire.protocol import from_known_keys

FORMAT_VERSION = 4
"""2 reads dates anew, and 3 has codes and optional columns. 4 has tokens, windows, weights and
survival. The lowest that will do is written."""
DENSE = "features"
"""The input that holds every column that is not embedded."""
SITE, ADMITTED = "site", "admitted"
"""The standing of rows that are trained on: they must be like the other sites', or are let off."""
_OWN_TARGETS = ("multilabel", "survival")
_SOURCE = "The preprocessing"


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    options: Options
    columns: tuple[Column, ...]
    classes: tuple[str, ...] | None = None
    target_mean: tuple[float, ...] | None = None
    target_scale: tuple[float, ...] | None = None
    left_out: tuple[tuple[str, str], ...] = ()
    """Each other column, and why."""
    width: int = 0
    """How many columns a file without a header has."""
    hides_rare: bool = False
    """Whether rare categories and classes were kept back when it was fitted."""
    decimal_mark: str | None = None
    """point, comma, or none where all numbers were whole. For a file that does not show its own."""
    separator: str | None = None
    """The table's, if that usually goes with the other mark."""
    filled_columns: tuple[str, ...] = ()
    """Those that had a value in nearly every row, and at every client."""
    optional_columns: tuple[str, ...] = ()
    """Those that a founding site lacked. Where a table lacks one, it counts as missing."""
    target_usual: tuple[tuple[float, float] | None, ...] = ()
    """As a number's `usual`."""
    checks_values: bool = False
    """Whether it was made under the checks for codes and units, and so holds new rows to them."""
    is_typed: bool = False
    """Whether a person wrote it, so that it holds no statistics of anyone's rows."""
    fitted_rows: float | None = None
    """About how many rows it was fitted to."""
    design_effect: float = 1.0
    """How many of them are worth one independent row, where they come in groups."""
    format_version: int = FORMAT_VERSION

    @property
    def group(self) -> str | None:
        return next((name for name, why in self.left_out if why == kinds.GROUP), None)

    def to_json(self) -> dict[str, Any]:
        own = set_fields(self) | {"columns": [column.to_json() for column in self.columns]}
        has_dates = any(column.kind == "date" for column in self.columns)
        own["format_version"] = min(self.format_version, 2) if has_dates else 1
        if self.optional_columns or any("codes" in column for column in own["columns"]):
            own["format_version"] = 3
        options = self.options
        is_new = options.window or options.weight_column or options.targets == "survival"
        if is_new or any(column.kind == "tokens" for column in self.columns):
            own["format_version"] = 4
        return {"format_version": None, **set_fields(own.pop("options")), **own}

    @classmethod
    def from_json(cls, message: Mapping[str, Any]) -> "Preprocessing":
        if message.get("format_version", 1) > FORMAT_VERSION:
            raise FedAvgError(f"{_SOURCE} is from a newer tff-fedavg. Upgrade to use it.")
        values = with_tuples(message)
        values["columns"] = tuple(column_kinds.from_json(c, _SOURCE) for c in values["columns"])
        values["left_out"] = tuple(map(tuple, values.get("left_out", ())))
        names = [field.name for field in dataclasses.fields(Options)]
        values["options"] = Options(**{name: values[name] for name in names if name in values})
        return from_known_keys(cls, values, _SOURCE)

    @classmethod
    def of(cls, spec: DataSpec) -> "Preprocessing":
        """A run of format version 1 has only the names and the scaling of its numeric columns."""
        if spec.preprocessing:
            return cls.from_json(spec.preprocessing)
        if not spec.feature_names:
            raise FedAvgError(
                "The model was not made for a table. Give the examples as an .npz file."
            )
        none = [None] * len(spec.feature_names)
        found = zip(
            spec.feature_names, spec.feature_mean or none, spec.feature_scale or none, strict=True
        )
        columns = tuple(Number(name, "number", mean, scale) for name, mean, scale in found)
        return cls(Options(), columns, spec.class_names)

    def with_options(self, **changes: Any) -> "Preprocessing":
        """For another file's own spelling."""
        return dataclasses.replace(self, options=self.options.with_changes(**changes))

    def read_columns(self, rows: Sheets | None = None) -> list[Column]:
        """Any other counts as missing in every row."""
        names = [column.name for column in self.columns]
        ignored = value_checks.named_among(names, self.options.ignore_columns)
        tables = [sheet.table for sheet in rows.sheets] if rows is not None else []
        ignored |= {n for n in self.optional_columns if not any(t.has(n) for t in tables)}
        return [column for column in self.columns if column.name not in ignored]

    def _scaling(self) -> tuple[list[float], list[float]]:
        means, scales = list[float](), list[float]()
        for column in self.columns:
            if count := len(column.feature_names()):
                mean, scale = column.scaling() or (0.0, 1.0)
                means += [mean] + [0.0] * (count - 1)
                scales += [scale] + [1.0] * (count - 1)
        return means, scales

    def _fields(self) -> tuple[fields.Field, ...] | None:
        embedded = [f for place, c in enumerate(self.columns) for f in c.fields(place)]
        width = len(self._scaling()[0])
        dense = [fields.Field(DENSE, (width,))] if width else []
        return (*dense, *embedded) if embedded else None

    def spec(self) -> DataSpec:
        spec, options = self._row_spec(), self.options
        spec = dataclasses.replace(spec, is_weighted=bool(options.weight_column))
        if not options.window:
            return with_survival_times(spec) if spec.targets == "survival" else spec
        if embedded := [column.name for column in self.columns if column.embedding()]:
            raise FedAvgError(
                f"A window cannot hold text or very many categories. Give --ignore_columns="
                f"'{embedded[0]}'."
            )
        shape = options.window, spec.input_shape[0] + self.carried
        return dataclasses.replace(spec, input_shape=shape, horizon=options.horizon)

    @property
    def carried(self) -> int:
        """How many of a row's inputs are its own label's."""
        return len(self.classes or self.options.label_columns) if self.options.horizon else 0

    def _row_spec(self) -> DataSpec:
        names = tuple(name for column in self.columns for name in column.feature_names())
        inputs, (means, scales) = self._fields(), self._scaling()
        spec = DataSpec(
            (fields.width_of(inputs) if inputs else len(names),),
            len(self.classes or ()),
            class_names=self.classes,
            feature_names=names or None,
            inputs=inputs,
            preprocessing=self.to_json(),
        )
        if any(column.scaling() for column in self.columns):
            spec = dataclasses.replace(spec, feature_mean=tuple(means), feature_scale=tuple(scales))
        if self.options.targets == "inputs":
            return dataclasses.replace(spec, targets="inputs", num_classes=spec.input_shape[0])
        if self.classes:
            return spec
        count = len(self.options.label_columns)
        return dataclasses.replace(
            spec,
            num_classes=count,
            label_shape=(count,),
            targets=targets if (targets := self.options.targets) in _OWN_TARGETS else "numbers",
            target_names=self.options.label_columns,
            target_mean=self.target_mean,
            target_scale=self.target_scale,
        )

    def read(self, source: Any, labelled: bool) -> Sheets:
        """Other columns may be there or not. So may the label and the client, unless `labelled`."""
        options = self.options
        labelled |= bool(options.window and options.horizon)  # Its past is an input.
        labelled &= options.targets != "inputs"
        if labelled and not options.label_columns:
            raise FedAvgError("The model does not know its label column. Give --label_column.")
        features, read = [column.name for column in self.columns], self.read_columns()
        numbers = [str(number + 1) for number in range(self.width)]
        is_named = options.header or not self.width
        client = [options.client_column]
        optional = [[], client, [name for name, _ in self.left_out] + client]
        if not labelled:
            optional = [[], *([*options.label_columns, *more] for more in optional)]
        layouts = [[n for n in numbers if n in features or n not in absent] for absent in optional]
        by_width = {len(layout): layout for layout in reversed(layouts)}

        def arrange(table: Table) -> Callable[[int], bool]:
            if not is_named:
                table.rename(by_width[len(table.names)])
            needed = options.label_columns if labelled else [column.name for column in read]
            last = max(map(table.column, needed), default=-1)
            return lambda count: count <= last if labelled else count > last

        wanted = [column.name for column in read] + list(options.label_columns) * labelled
        widths = [len(wanted)] if is_named else list(by_width)
        rows = Sheets.read(source, options, wanted, arrange, widths, self.optional_columns)
        read = self.read_columns(rows)
        if labelled:
            labels.leave_out_unlabelled(rows)
        if self.format_version == 1:
            rows.days_of = dates_v1.days_of
        for find in (Margins.units, Margins.summaries):
            margins.leave_out(rows, read, find)
        if self.decimal_mark and not options.decimal:
            numeric = [column.name for column in read if column.kind == "number"]
            has_targets = labelled and not self.classes and options.targets not in _OWN_TARGETS
            numeric += options.label_columns if has_targets else ()
            for sheet in filter(len, rows.sheets):
                sheet.follow_decimal(numeric, options.missing, self.decimal_mark, self.separator)
        margins.leave_out(rows, read, Margins.sums)
        return rows

    def _parse(self, rows: Sheets, standing: str | None) -> dict[str, np.ndarray]:
        """Rows that are new to the model. It stops at what would mislead it."""
        read = self.read_columns(rows)
        values = {c.name: c.parse(rows, c.name, c) for c in read}
        rows.check_numbers()
        if numbers := [column for column in read if type(column) is Number and self.checks_values]:
            known = {c.name: (c.mean, c.scale) for c in numbers if c.scale and c.mean is not None}
            value_checks.refuse_codes(rows, {c.name: values[c.name] for c in numbers}, known)
        for number in numbers if standing != ADMITTED else ():
            if standing == SITE:
                value_checks.refuse_difference(rows, number.name, number, values[number.name])
            else:
                value_checks.refuse_other_units(rows, number, values[number.name])
        for column in self.columns:
            if column.name in values:
                was_filled = column.name in self.filled_columns and standing != ADMITTED
                value_checks.check_blank(rows, column, values[column.name], was_filled)
            else:
                values[column.name] = column.blank(len(rows))
        return values

    def features(
        self,
        rows: Sheets,
        parsed: Mapping[str, np.ndarray] | None = None,
        standing: str | None = None,
    ) -> np.ndarray:
        """`x`. Without `parsed`, the rows are new to the model, and what is strange is said."""
        values = parsed or self._parse(rows, standing)
        dense, arrays = [], dict[str, np.ndarray]()
        for place, column in enumerate(self.columns):
            encoded = column.encode(values[column.name], rows, warn=not parsed)
            if column.embedding():
                arrays |= dict(zip((f.name for f in column.fields(place)), encoded, strict=True))
            else:
                dense.append(encoded)
        spec = self._row_spec()
        if dense:
            blocks = (  # They stay in the cache.
                np.concatenate([one[first : first + 4096] for one in dense], 1, dtype=np.float64)
                for first in range(0, len(dense[0]) or 1, 4096)
            )
            arrays[DENSE] = np.concatenate(list(map(spec.standardise, blocks)))
        return fields.pack(arrays, spec.inputs, "x", "The table") if spec.inputs else arrays[DENSE]

    def labels(self, rows: Sheets, standing: str | None = None) -> np.ndarray:
        """`y`. Call it before `features`, since it may leave rows out."""
        options = self.options
        if options.targets == "inputs":
            return np.zeros(len(rows), np.int32)
        if not self.classes or options.targets == "one_hot":
            y, names = labels.numbers(rows), options.label_columns
            if self.checks_values:
                sizes = zip(self.target_mean or (), self.target_scale or (), strict=True)
                known = dict(zip(names, sizes, strict=False))
                value_checks.refuse_codes(rows, dict(zip(names, y.T, strict=True)), known)
            for name, usual, own in zip(names, self.target_usual, y.T, strict=False):
                if standing == SITE:
                    target = Number(name, "number", usual=usual)
                    value_checks.refuse_difference(rows, name, target, own)
            return y.argmax(1).astype(np.int32) if self.classes else y.astype(np.float32)
        cells = np.array(rows.cells(name := options.label_columns[0]), object)
        y = labels.class_numbers(cells.tolist(), self.classes)
        for label in dict.fromkeys(cells[y < 0]):
            if not self.hides_rare or (cells == label).sum() >= LEAST_ROWS:
                problem = labels.unknown_class(label, self.classes)
                raise rows.error(int((cells == label).argmax()), name, problem, "labels")
        rows.leave_out(y < 0, "of a class that is too rare to have been named to the server")
        return y[y >= 0]

    def clues(self, rows: Sheets, x: np.ndarray, y: np.ndarray) -> Clues:
        """Of rows that have become `x` and `y`."""
        traits = {f"\0{place}": column for place, column in enumerate(x.T)}
        used = {column.name: column.kind for column in self.columns}
        return Clues.of(rows, traits, used, y.astype(object) if self.classes else y, self.group)

    def describe(self) -> list[tuple[str, str]]:
        """Each column, and how it is taken."""
        options = self.options
        lines = [(column.name, column.describe()) for column in self.columns]
        label = "target"
        if self.classes:
            shown = [name[:20] for name in self.classes[:8]] + ["…"] * bool(self.classes[8:])
            label = f"label, {len(self.classes):,} classes: {', '.join(shown)}"
        lines += [(name, label) for name in options.label_columns]
        client = options.client_column
        if client and header_key(client) not in map(header_key, dict(lines)):
            lines.append((client, "client"))
        words = {kinds.GROUP: "it says whose row it is"}
        weight = header_key(options.weight_column or "")
        return lines + [
            (name, "weight" if header_key(name) == weight else f"left out: {words.get(why, why)}")
            for name, why in self.left_out
        ]
