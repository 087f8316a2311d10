"""Shows a dataset's clients, sizes and label skew, as a table and a picture."""

from pathlib import Path

from absl import flags

import tff_fedavg as fedavg

from . import config_flags
from .binary import say


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "output_dir",
        "runs/inspect",
        "Where to write population.png, and a table's schema.json.",
        values,
    )
    config_flags.define(values, fedavg.DataConfig)
    config_flags.define_only(values, fedavg.TrainConfig, ["task"])


def main(values: flags.FlagValues) -> None:
    from tff_fedavg.analysis import population_report as report
    from tff_fedavg.data import schemas
    from tflite_client.files import atomic_path, write_json

    config = config_flags.read(values, fedavg.TrainConfig)
    data = fedavg.load_data(config_flags.data_config(values, config))
    if data.spec.preprocessing:
        write_json(Path(values.output_dir, schemas.FILE_NAME), data.spec.preprocessing)
    labels = report.count_labels(data)
    say(report.summary_table(data, labels))
    picture = Path(values.output_dir) / "population.png"
    with atomic_path(picture) as partial:
        report.plot_population(data, labels, partial)
    say(f"\nThe picture is {picture}")
