"""Writes a run's predictions for new rows, one for each and in their order, as a CSV file."""

from absl import flags

import tff_fedavg as fedavg

from . import config_flags
from .binary import say


def define_flags(values: flags.FlagValues) -> None:
    config_flags.define_source(values, "A table, an .npz file or images. Required.")
    flags.DEFINE_string("output_file", "predictions.csv", "The CSV file to write.", values)
    flags.DEFINE_string("client", None, "Use this client's local layers for every row.", values)


def main(values: flags.FlagValues) -> None:
    if not (values.run_dir and values.dataset):
        raise fedavg.FedAvgError("Give --run_dir and --dataset.")
    path = config_flags.output_file(values)
    from tff_fedavg.evaluation.client_scores import write_csv

    table = fedavg.predict(
        values.run_dir,
        config_flags.source(values),
        values.model,
        client=values.client,
        round=values.round,
    )
    columns = [table[name].to_numpy() for name in table]
    write_csv(path, [list(table), *zip(*columns, strict=True)])
    say(f"Wrote {len(table):,} predictions to {path}")
