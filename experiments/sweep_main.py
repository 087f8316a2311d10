"""Finds the rounds to a target for each C, E, B and seed, each at its best rate."""

import dataclasses
import itertools
from pathlib import Path

from absl import flags

import tff_fedavg as fedavg
from tff_fedavg.analysis import rate_search

from . import config_flags, train_main
from .binary import quiet_runs, say

_LISTS: dict[str, tuple[str, flags.ArgumentParser]] = {
    "client_fractions": ("client_fraction", flags.FloatParser()),
    "epochs": ("local_epochs", flags.IntegerParser()),
    "batch_sizes": ("batch_size", config_flags.BatchSizeParser()),
    "seeds": ("seed", flags.IntegerParser()),
}

USUAL_FLAGS = """dataset label_column model target_accuracy metric target rounds learning_rates
client_fractions epochs batch_sizes output_dir"""


def define_flags(values: flags.FlagValues) -> None:
    rates = "Default: --learning_rate, and one step of 10^(1/3) to either side."
    flags.DEFINE_list("learning_rates", None, rates, values)
    flags.DEFINE_boolean("widen", True, "Add rates while the best lies on the grid's edge.", values)
    forecast = "Stop trials that are unlikely to win. It is faster, and may miss the best."
    flags.DEFINE_boolean("drop", False, forecast, values)
    for name, (single, _) in _LISTS.items():
        flags.DEFINE_list(name, None, f"Values of --{single}, separated by commas.", values)
    train_main.define_flags(values)
    values.set_default("output_dir", "runs/sweep")
    values["output_dir"].help = "The sweep's folder."


def main(values: flags.FlagValues) -> None:
    rates = config_flags.numbers(values, "learning_rates", flags.FloatParser())
    rates = rates or rate_search.around(values.learning_rate)
    rate_search.check_rates(rates)
    base = config_flags.train_config(values, "sweep")
    axes = {
        single: config_flags.numbers(values, name, parser) or [getattr(base, single)]
        for name, (single, parser) in _LISTS.items()
    }
    settings = [
        dataclasses.replace(base, **dict(zip(axes, chosen, strict=True)))
        for chosen in itertools.product(*axes.values())
    ]
    data = fedavg.load_data(config_flags.data_config(values, base))
    from tff_fedavg.analysis import sweeps

    quiet_runs()
    options = {"widen": values.widen, "drop": values.drop}
    rows = fedavg.sweep(data, values.model, settings, rates, values.output_dir, **options)
    say(f"\n{sweeps.markdown(rows)}\nThe table is {Path(values.output_dir, 'table.csv')}")
