"""Which data to use, and how to spread it over clients."""

import csv
import dataclasses
import io
import os
from typing import Any

from tff_fedavg.config import rules, settings
from tff_fedavg.config.settings import setting
from tflite_client.errors import FedAvgError
from tflite_client.tables.options import Options, listed

_LISTS = ("ignore_columns", "numeric_columns", "category_columns", "text_columns", "missing_values")
TABLE_FLAGS = (
    "client_column",
    "label_column",
    *_LISTS,
    "header",
    "decimal",
    "date_order",
    "schema",
    "group_column",
    "time_column",
    "weight_column",
    "event_column",
    "window",
)
SPLIT_FLAGS = ("split_by", "group_column", "time_column", "validation_fraction")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainedSettings:
    """An encoder under the model. It may move, since its weights' hash is compared instead."""

    text_encoder: str | os.PathLike[str] | None = setting(
        None, settings.TEXT, "hf://NAME or a folder: a pretrained model for the text columns.", True
    )
    image_encoder: str | os.PathLike[str] | None = setting(
        None, settings.TEXT, "hf://NAME or a folder: a pretrained model for the images.", True
    )
    lora_rank: int | None = setting(
        None, settings.whole(1, 256), "Fine-tune the encoder too, through adapters of this rank."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig(PretrainedSettings):
    """docs/data.md has the details."""

    dataset: str | os.PathLike[str] = setting(
        "mnist_sample",
        settings.TEXT,
        "mnist_sample, mnist, fashion_mnist, emnist, cifar10, shakespeare, tfds:NAME, or a path.",
        may_change=True,  # Files may move; the data's fingerprint is compared instead.
    )
    data_dir: str | os.PathLike[str] | None = setting(
        None,
        settings.TEXT,
        "A folder with the dataset's official files, or to download into.",
        True,
    )
    partition: str | None = setting(
        None,
        settings.one_of("iid", "shards", "dirichlet", "unbalanced", "natural"),
        "iid, shards, dirichlet, unbalanced or natural. Default: natural where the data has "
        "client ids, else iid.",
    )
    num_clients: int | None = setting(
        None,
        settings.whole(1),
        "K. Default: all natural clients, else one per 200 examples, 10 to 100.",
    )
    shards_per_client: int = setting(2, settings.whole(1), "For the shards partition.")
    dirichlet_alpha: float = setting(
        0.5, settings.POSITIVE, "Smaller gives each client fewer classes."
    )
    unbalanced_sigma: float = setting(
        1.0, settings.between(0, 10), "The spread of log client sizes."
    )
    emnist_classes: int = setting(62, settings.one_of(10, 62), "10 for digits only, or 62.")
    client_column: str | None = setting(None, settings.TEXT, "A table's column of client ids.")
    label_column: Any = setting(
        None, settings.TEXT, "A table's column of labels, or several targets separated by commas."
    )
    event_column: str | None = setting(
        None, settings.TEXT, "For survival: 1 where the event was seen at the label's time, else 0."
    )
    weight_column: str | None = setting(
        None, settings.TEXT, "A table's column of how much each row counts in training."
    )
    window: int | None = setting(
        None, settings.whole(1, 100_000), "An example is this many rows in order of --time_column."
    )
    horizon: int = setting(
        1, settings.whole(0, 100_000), "Forecast the label this many rows on. 0 labels the window."
    )
    test_dataset: str | os.PathLike[str] | None = setting(
        None, settings.TEXT, "A file or folder of test data, in place of held-out examples.", True
    )
    targets: str | None = setting(
        None,
        settings.one_of("classes", "one_hot", "numbers", "multilabel", "survival", "inputs", "any"),
        "How to read labels: classes, one_hot, numbers, multilabel, survival, inputs or any. "
        "Default: as --task needs.",
        may_change=True,  # The data's fingerprint is compared instead.
    )
    ignore_columns: Any = setting(
        None, settings.TEXT, "A table's columns to leave out, separated by commas."
    )
    category_columns: Any = setting(
        None, settings.TEXT, "Columns of categories, such as integer ids."
    )
    text_columns: Any = setting(None, settings.TEXT, "Columns of free text.")
    numeric_columns: Any = setting(
        None, settings.TEXT, "Columns to take as numbers, whatever they look like."
    )
    missing_values: Any = setting(
        None, settings.TEXT, "What else marks a missing value, beside an empty cell, ? and NA."
    )
    header: bool = setting(True, settings.SWITCH, "With --noheader, columns go by number from 1.")
    date_order: str | None = setting(
        None,
        settings.one_of("day_first", "month_first"),
        "day_first or month_first, if it is in doubt.",
    )
    schema: str | os.PathLike[str] | None = setting(
        None,
        settings.TEXT,
        "A JSON file with a table's preprocessing, which is then not fitted.",
        True,
    )
    decimal: str | None = setting(
        None,
        settings.one_of("point", "comma"),
        "A table's decimal mark, point or comma, if it is in doubt.",
    )
    standardise: bool = setting(
        True, settings.SWITCH, "Scale a table's columns, and numeric targets, to unit size."
    )
    test_fraction: float = setting(
        0.2, settings.BELOW_1, "The share of each client held out, for tables and image folders."
    )
    split_by: str = setting(
        "auto",
        settings.one_of("auto", "rows", "group", "time", "client"),
        "What is held out: rows, whole groups, each client's latest time, or whole clients. auto "
        "goes by what the table shows.",
    )
    group_column: str | None = setting(
        None, settings.TEXT, "The column of the person or thing whose rows stay together."
    )
    time_column: str | None = setting(
        None, settings.TEXT, "The column by which the latest rows are held out."
    )
    validation_fraction: float = setting(
        0.0,
        settings.BELOW_1,
        "Hold this share of the rest out too, to choose the best round and when to stop.",
    )
    image_size: int | None = setting(
        None,
        settings.whole(1, 4096),
        "Resize images to this many pixels square (folders and tfds:NAME).",
    )
    seed: int = setting(0, settings.SEED, "All randomness follows from it.")

    def __post_init__(self) -> None:
        roles = ("label", "client", "group", "time", "weight", "event")
        for name in (*(f"{role}_column" for role in roles), *_LISTS):
            if isinstance(value := getattr(self, name), list | tuple):
                csv.writer(text := io.StringIO(), lineterminator="").writerow(value)
                object.__setattr__(self, name, text.getvalue() or None)
            elif isinstance(value, int):
                object.__setattr__(self, name, str(value))
        settings.check(self)
        rules.check(data=self)

    @property
    def table_options(self) -> Options:
        is_single = self.targets in (None, "classes") and '"' not in (self.label_column or '"')
        labels = (self.label_column,) if is_single else listed(self.label_column)
        lists = {name: listed(getattr(self, name)) for name in _LISTS}
        lists["ignore_columns"] += (self.weight_column,) if self.weight_column else ()
        if self.targets == "survival" and self.label_column and not self.event_column:
            raise FedAvgError("--task=survival needs --event_column, beside the time's column.")
        return Options(
            label_columns=(*labels, self.event_column) if self.event_column and labels else labels,
            client_column=self.client_column,
            targets="survival" if self.event_column else self.targets,
            header=self.header,
            decimal=self.decimal,
            date_order=self.date_order,
            split_by=self.split_by,
            group_column=self.group_column,
            time_column=self.time_column,
            weight_column=self.weight_column,
            window=self.window,
            horizon=self.horizon,
            **lists,
        )
