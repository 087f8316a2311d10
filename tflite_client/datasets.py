"""Examples for a model that exists: from a table, an .npz file, images or arrays."""

import dataclasses
import logging
import os
import types
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tflite_client import fields, images, ragged
from tflite_client.errors import FedAvgError, reading
from tflite_client.examples import WEIGHT, DataSpec, conform, conform_features, weighted
from tflite_client.tables import client_files, row_examples
from tflite_client.tables.cells import as_text
from tflite_client.tables.file_formats import is_columns
from tflite_client.tables.preprocessing import Preprocessing
from tflite_client.tables.sheets import Sheets
from tflite_client.tables.splitting import Clues

_KERAS_NAMES = {"x_train": "x", "y_train": "y", "client_train": "client"}
_KERAS_NAMES |= {f"{WEIGHT}_train": WEIGHT, f"{WEIGHT}s": WEIGHT}
_LOGGER = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Source:
    """A path or a DataFrame, and how its spelling differs from that of the model's own data."""

    content: Any
    label_column: str | None = None
    header: bool | None = None
    decimal: str | None = None
    date_order: str | None = None
    read_other: "Callable[[Any, DataSpec], Examples | None] | None" = None
    """For the formats that only tff_fedavg reads. It gives None for the rest."""
    missing_values: tuple[str, ...] = ()
    numeric_columns: tuple[str, ...] = ()
    """Those whose values are right, however strange."""
    ignore_columns: tuple[str, ...] = ()
    """Those to take as missing in every row."""
    standing: str | None = None
    """For a site's own rows, `SITE` or `ADMITTED`."""
    split: Mapping[str, str | None] | None = None
    """Where rows are to be held out, the run's `split_by`, `group_column` and `time_column`."""

    @classmethod
    def of(cls, content: Any) -> "Source":
        return content if isinstance(content, cls) else cls(content)

    @property
    def is_table(self) -> bool:
        """Given that the model takes a table's rows."""
        is_path = isinstance(self.content, str | os.PathLike)
        return is_columns(self.content) or (is_path and Path(self.content).suffix.lower() != ".npz")

    def version(self) -> Any:
        """It changes as rows are added."""
        if isinstance(self.content, Mapping):
            return len(next(iter(self.content.values())))
        if not isinstance(self.content, str | os.PathLike):
            return len(self.content)
        path = Path(self.content).expanduser()
        return [(one.stat().st_size, one.stat().st_mtime_ns) for one in [path, *path.glob("*")]]

    def spelling(self) -> dict[str, Any]:
        """What it changes of a table's options."""
        names = (
            "header",
            "decimal",
            "date_order",
            "missing_values",
            "numeric_columns",
            "ignore_columns",
        )
        labels = (self.label_column,) if self.label_column else None
        return {"label_columns": labels, **{name: getattr(self, name) for name in names}}


class Examples(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    """Empty unless labels were asked for."""
    owners: list[str] | None = None
    files: list[str] | None = None
    kept: np.ndarray | None = None
    """For each of a table's rows, whether it is among these."""
    clues: Clues | None = None
    """For a site's own table."""
    places: Mapping[str, np.ndarray] = types.MappingProxyType({})
    """For windows to predict from: columns that say where each ends."""

    def of_client(self, name: str) -> "Examples":
        """Its own, if the data names it among others. Else all."""
        if name not in (self.owners or ()) or len(set(self.owners or ())) == 1:
            return self
        own = np.array(self.owners) == name
        _LOGGER.info("Using the %d of %d examples that belong to '%s'.", own.sum(), len(own), name)
        return Examples(self.x[own], self.y[own], clues=self.clues and self.clues.of_rows(own))


def archive_keys(names: list[str]) -> dict[str, str]:
    """Our name for each of an .npz file's arrays. Keras's `x_train` is `x`."""
    keys: dict[str, str] = {}
    for name in names:
        head, dot, rest = name.partition(".")
        key = _KERAS_NAMES.get(head.lower(), head.lower()) + dot + rest
        if keys.setdefault(key, name) != name:
            raise FedAvgError(f"The file holds both {keys[key]} and {name}. Keep one.")
    return keys


def arrays_in(archive: zipfile.ZipFile, keys: Mapping[str, str]) -> dict[str, np.ndarray]:
    """`keys` are some of the `archive_keys`."""
    arrays = {}
    for key, name in keys.items():
        with archive.open(f"{name}.npy") as file:
            arrays[key] = ragged.read_array(file)
    return arrays


def names_in(archive: zipfile.ZipFile) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.namelist()]


def read_archive(path: Path, prefer_test: bool = False) -> tuple[Any, Any, Any]:
    """Its x, with any weights, and its y and client."""
    with reading(path, "an .npz file"), zipfile.ZipFile(path) as file:
        keys = archive_keys(names_in(file))
        heads = {key.partition(".")[0] for key in keys}
        end = "_test" if "x_test" in heads and (prefer_test or "x" not in heads) else ""
        if {"x", "x_test"} <= heads:
            _LOGGER.info("%s holds x and x_test. Reading x%s.", path, end)
        wanted = [name + end for name in ("x", "y", "client", WEIGHT)]
        arrays = arrays_in(file, {k: name for k, name in keys.items() if k.split(".")[0] in wanted})
        x, y, client, weights = (fields.from_archive(arrays, key) for key in wanted)
        if x is None:
            raise KeyError("x")
    return weighted(x, weights), y, client


def check_prepared(x: np.ndarray, spec: DataSpec, source: str) -> None:
    """Arrays count as scaled already. Refuses those that are plainly in the table's own units."""
    if not spec.feature_mean or spec.inputs or spec.horizon is not None or not len(x):
        return
    x = x[:, : len(spec.feature_mean)]
    given, scaled = np.asarray(x, np.float64), spec.standardise(x)
    sizes = [np.median(np.abs(one), 0) for one in (given, scaled)]
    fits = [
        (size < 3) & (one.std(0) > 0.2) & (one.std(0) < 5)
        for size, one in zip(sizes, (given, scaled), strict=True)
    ]
    only_raw, only_prepared = fits[1] & ~fits[0], fits[0] & ~fits[1]
    is_far = (sizes[0] > 15) & (sizes[1] < 4)
    if is_far.any() or (len(x) >= 10 and only_raw.sum() > max(only_prepared.sum(), x.shape[1] / 3)):
        place = int((is_far if is_far.any() else only_raw).argmax())
        middle = np.median(given[:, place])
        name = (spec.feature_names or range(x.shape[1]))[place]
        raise FedAvgError(
            f"{source} is in the table's own units: '{name}' is near {middle:g}, "
            "but arrays count as scaled already. Give the table itself, or scale them with the "
            "bundle's `spec.standardise`."
        )


def _from_arrays(x: Any, y: Any, spec: DataSpec, labelled: bool, source: str) -> Examples:
    if labelled:
        x, y = conform(x, y, spec, source)
    else:
        x, y = conform_features(x, spec, source), np.zeros(0)
    check_prepared(x, spec, source)
    return Examples(x, y)


def _of_part(paths: list[Path], root: Path, wanted: str) -> dict[Path, str]:
    """Of images that lie as CLIENT/CLASS/IMAGE, one part's, each with its client."""
    folders = {path: path.relative_to(root).parts[0] for path in paths}
    roles = client_files.folder_roles(root, folders.values())
    own = {path: roles[name] for path, name in folders.items()}
    chosen = {path: role.client for path, role in own.items() if role.part == wanted}
    return chosen or {path: role.client for path, role in own.items()}


def _from_images(path: Path, spec: DataSpec, labelled: bool, prefer_test: bool) -> Examples:
    shape = (*spec.input_shape, 1)[:3] if len(spec.input_shape) == 2 else spec.input_shape
    if len(shape) != 3 or shape[2] not in (1, 3):
        raise FedAvgError(
            f"The model takes arrays of shape {spec.input_shape}. Give {path} as .npz."
        )
    with reading(path, "a folder of images"):
        paths = list(images.all_images(path))
    if not paths:
        raise FedAvgError(f"{path} holds no images, and the model takes images.")
    owners = None
    if {len(one.relative_to(path).parts) for one in paths} == {3}:
        owners = [one.relative_to(path).parts[0] for one in paths]
    if owners and labelled:
        chosen = _of_part(paths, path, client_files.TEST if prefer_test else client_files.TRAIN)
        paths, owners = list(chosen), list(chosen.values())
    mode = "L" if shape[2] == 1 else "RGB"
    crops = bool(spec.encoder and spec.encoder["image"]["crops"])
    x = np.array([images.pixels(one, mode, (shape[1], shape[0]), crops) for one in paths])
    named = dataclasses.replace(
        spec, class_names=spec.class_names or tuple(map(str, range(spec.num_classes)))
    )
    y = np.array([one.absolute().parent.name for one in paths])
    files = ["/".join(one.relative_to(path).parts) or path.name for one in paths]
    return _from_arrays(x, y, named, labelled, str(path))._replace(owners=owners, files=files)


def _kept(rows: Sheets, chosen: np.ndarray | slice) -> np.ndarray:
    """For each row of the files, whether it is one of the `chosen` among those still read."""
    read = np.concatenate([sheet.kept for sheet in rows.sheets])
    return np.isin(np.arange(len(read)), np.flatnonzero(read)[chosen])


def read_examples(
    given: Any, spec: DataSpec, labelled: bool = True, prefer_test: bool = False
) -> Examples:
    """`given` is a `Source`, what one holds, an array, or a pair of `x` and `y`."""
    source = Source.of(given)
    content = source.content
    if source.read_other and (found := source.read_other(content, spec)):
        return found
    is_path = isinstance(content, str | os.PathLike)
    path = Path(content).expanduser() if is_path else Path()
    if is_path and not path.exists():
        raise FedAvgError(f"{path} does not exist.")
    if is_path and path.suffix.lower() == ".npz":
        x, y, ids = read_archive(path, prefer_test)
        examples = _from_arrays(x, y, spec, labelled, str(path))
        if ids is None or np.size(ids) != len(examples.x):
            return examples
        owners: list[str] | None
        owners = [as_text(i) if isinstance(i, bytes) else str(i) for i in ids.ravel().tolist()]
        return examples._replace(owners=owners)
    is_tabular = bool(spec.preprocessing or spec.feature_names)
    if is_path and not is_tabular:
        return _from_images(path, spec, labelled, prefer_test)
    if not (is_path or (is_tabular and is_columns(content))):
        x, y, *weights = content if isinstance(content, tuple) or labelled else (content, None)
        return _from_arrays(weighted(x, *weights), y, spec, labelled, "The data")
    preprocessing = Preprocessing.of(spec).with_options(**source.spelling())
    rows = preprocessing.read(path if is_path else content, labelled)
    if labelled:
        rows.keep(client_files.TEST if prefer_test else client_files.TRAIN)
    elif spec.horizon is not None:
        windows: Any
        windows, chosen = row_examples.to_predict_from(preprocessing, rows)
        places = row_examples.places(rows, chosen)
        owners = places["client"].tolist() if "client" in places else None
        return Examples(windows, np.zeros(0), owners, kept=_kept(rows, chosen), places=places)
    y = preprocessing.labels(rows, source.standing) if labelled else np.zeros(0)
    files = (
        [sheet.table.path.name for sheet, _ in rows.places()] if is_path and path.is_dir() else None
    )
    x = preprocessing.features(rows, standing=source.standing)
    clues = None
    if source.split:
        rows.options = dataclasses.replace(rows.options, **source.split)  # type: ignore[arg-type]
        clues = preprocessing.clues(rows, x, y)
    owners, kept = rows.owners(strict=labelled), _kept(rows, slice(None))
    if not labelled:
        return Examples(conform_features(x, spec, "The table"), y, owners, files, kept, clues)
    x, is_whole = row_examples.labelled(preprocessing, rows, x, y)
    if is_whole.all():
        return Examples(x, y, owners, files, kept, clues)
    owners, files = (one and np.array(one, object)[is_whole].tolist() for one in (owners, files))
    clues = clues and clues.of_rows(is_whole)
    return Examples(x[is_whole], y[is_whole], owners, files, _kept(rows, is_whole), clues)
