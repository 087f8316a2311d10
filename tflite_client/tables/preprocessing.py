"""The one way from a table's rows to a model's inputs and labels. It is saved with the model."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tflite_client import fields
from tflite_client.errors import FedAvgError
from tflite_client.examples import DataSpec, with_tuples
from tflite_client.protocol import from_known_keys
from tflite_client.tables import columns, labels
from tflite_client.tables.columns import Column
from tflite_client.tables.options import Options, header_key
from tflite_client.tables.rows import Table
from tflite_client.tables.sheets import Sheets
from tflite_client.tables.summaries import LEAST_ROWS

FORMAT_VERSION = 1
DENSE = "features"
"""The input that holds every column that is not embedded."""
_SOURCE = "The preprocessing"


def _set_values(thing: Any) -> dict[str, Any]:
    values = {field: getattr(thing, field.name) for field in dataclasses.fields(thing)}
    return {field.name: value for field, value in values.items() if value != field.default}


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

    def to_json(self) -> dict[str, Any]:
        own = _set_values(self) | {"columns": list(map(_set_values, self.columns))}
        return {"format_version": FORMAT_VERSION, **_set_values(own.pop("options")), **own}

    @classmethod
    def from_json(cls, message: Mapping[str, Any]) -> "Preprocessing":
        if message.get("format_version", 1) > FORMAT_VERSION:
            raise FedAvgError(f"{_SOURCE} is from a newer tff-fedavg. Upgrade to use it.")
        values = with_tuples(message)
        values["columns"] = tuple(
            from_known_keys(Column, with_tuples(c), _SOURCE) for c in values["columns"]
        )
        values["left_out"] = tuple(map(tuple, values.get("left_out", ())))
        names = [field.name for field in dataclasses.fields(Options)]
        values["options"] = Options(**{name: values[name] for name in names if name in values})
        return from_known_keys(cls, values, _SOURCE)

    @classmethod
    def of(cls, spec: DataSpec) -> "Preprocessing":
        """Release 0.1.0 stored only the names and the scaling of its numeric columns."""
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
        return cls(
            Options(), tuple(Column(n, "number", m, s) for n, m, s in found), spec.class_names
        )

    def with_options(self, **changes: Any) -> "Preprocessing":
        """For another file's own spelling. None changes nothing."""
        changes = {name: value for name, value in changes.items() if value is not None}
        return dataclasses.replace(self, options=dataclasses.replace(self.options, **changes))

    @property
    def is_numeric(self) -> bool:
        return all(column.kind == "number" for column in self.columns)

    def _scaling(self) -> tuple[list[float], list[float]]:
        means, scales = list[float](), list[float]()
        for column in self.columns:
            rest = len(column.feature_names()) - bool(column.scale)
            means += [column.mean or 0.0] * bool(column.scale) + [0.0] * rest
            scales += [column.scale or 1.0] * bool(column.scale) + [1.0] * rest
        return means, scales

    def _fields(self) -> tuple[fields.Field, ...] | None:
        embedded = [
            f for place, c in enumerate(self.columns) if c.is_embedded for f in c.fields(place)
        ]
        width = len(self._scaling()[0])
        dense = [fields.Field(DENSE, (width,))] if width else []
        return (*dense, *embedded) if embedded else None

    def spec(self) -> DataSpec:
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
        if any(column.scale for column in self.columns):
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
            targets="multilabel" if self.options.targets == "multilabel" else "numbers",
            target_names=self.options.label_columns,
            target_mean=self.target_mean,
            target_scale=self.target_scale,
        )

    def read(self, source: Any, labelled: bool) -> Sheets:
        """Other columns may be there or not. So may the label and the client, unless `labelled`."""
        options = self.options
        labelled &= options.targets != "inputs"
        if labelled and not options.label_columns:
            raise FedAvgError("The model does not know its label column. Give --label_column.")
        features = [column.name for column in self.columns]
        numbers = [str(number + 1) for number in range(self.width)]
        is_named = options.header or not self.width
        optional = [
            [],
            [options.client_column],
            [n for n, _ in self.left_out] + [options.client_column],
        ]
        if not labelled:
            optional = [[], *([*options.label_columns, *more] for more in optional)]
        layouts = [[n for n in numbers if n in features or n not in absent] for absent in optional]
        by_width = {len(layout): layout for layout in reversed(layouts)}

        def arrange(table: Table) -> Callable[[int], bool]:
            if not is_named:
                table.rename(by_width[len(table.names)])
            last = max(map(table.column, options.label_columns if labelled else features))
            return lambda count: count <= last if labelled else count > last

        wanted = features + list(options.label_columns) * labelled
        rows = Sheets.read(
            source, options, wanted, arrange, [len(wanted)] if is_named else list(by_width)
        )
        if labelled:
            labels.leave_out_unlabelled(rows)
        return rows

    def features(self, rows: Sheets, parsed: Mapping[str, np.ndarray] | None = None) -> np.ndarray:
        """`x`. Without `parsed`, the rows are new to the model, and what is strange is said."""
        values = parsed or {
            c.name: columns.parse(rows, c.name, c.kind, c.date_order) for c in self.columns
        }
        rows.check_numbers()
        dense, arrays = [], dict[str, np.ndarray]()
        for place, column in enumerate(self.columns):
            encoded = column.encode(values[column.name], rows, warn=not parsed)
            if column.is_embedded:
                arrays |= dict(zip((f.name for f in column.fields(place)), encoded, strict=True))
            else:
                dense.append(encoded)
        spec = self.spec()
        if dense:
            blocks = (  # They stay in the cache.
                np.concatenate([one[first : first + 4096] for one in dense], 1, dtype=np.float64)
                for first in range(0, len(dense[0]) or 1, 4096)
            )
            arrays[DENSE] = np.concatenate(list(map(spec.standardise, blocks)))
        return fields.pack(arrays, spec.inputs, "x", "The table") if spec.inputs else arrays[DENSE]

    def labels(self, rows: Sheets) -> np.ndarray:
        """`y`. Call it before `features`, since it may leave rows out."""
        options = self.options
        if options.targets == "inputs":
            return np.zeros(len(rows), np.int32)
        if not self.classes or options.targets == "one_hot":
            y = labels.numbers(rows)
            return y.argmax(1).astype(np.int32) if self.classes else y.astype(np.float32)
        cells = np.array(rows.cells(options.label_columns[0]), object)
        y = labels.class_numbers(cells.tolist(), self.classes)
        for label in dict.fromkeys(cells[y < 0]):
            if not self.hides_rare or (cells == label).sum() >= LEAST_ROWS:
                problem = labels.unknown_class(label, self.classes)
                raise rows.error(int((cells == label).argmax()), options.label_columns[0], problem)
        rows.leave_out(y < 0, "of a class that is too rare to have been named to the server")
        return y[y >= 0]

    def describe(self) -> list[tuple[str, str]]:
        """Each column, and how it is taken."""
        options = self.options
        lines = [(column.name, column.describe()) for column in self.columns]
        classes = ", ".join(name[:20] for name in (self.classes or ())[:8])
        label = f"label, {len(self.classes or ()):,} classes: {classes}" + ", …" * bool(
            (self.classes or ())[8:]
        )
        lines += [(name, label if self.classes else "target") for name in options.label_columns]
        if options.client_column and header_key(options.client_column) not in map(
            header_key, dict(lines)
        ):
            lines.append((options.client_column, "client"))
        return lines + [(name, f"left out: {reason}") for name, reason in self.left_out]
