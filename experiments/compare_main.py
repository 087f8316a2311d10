"""Is federating worth it? Trains federated, pooled and each client alone, and tests them alike."""

from pathlib import Path

from absl import flags

import tff_fedavg as fedavg

from . import config_flags, train_main
from .binary import quiet_runs, say

USUAL_FLAGS = """dataset label_column client_column model task rounds client_fraction learning_rate
seeds output_dir"""


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_list("seeds", "0,1,2", "Each also holds out other rows.", values)
    train_main.define_flags(values)
    values.set_default("output_dir", "runs/compare")
    values["output_dir"].help = "The comparison's folder."


def main(values: flags.FlagValues) -> None:
    config = config_flags.train_config(values, "compare")
    seeds = config_flags.numbers(values, "seeds", flags.IntegerParser())
    if values["seed"].present and not values["seeds"].present:
        seeds = [config.seed]
    from tff_fedavg.analysis import comparison_files

    quiet_runs()
    table = fedavg.compare(
        config_flags.data_config(values, config), values.model, config, seeds, values.output_dir
    )
    say(f"\n{comparison_files.markdown(table, config.goal(table.columns).metric)}")
    say(f"Every row is in {Path(values.output_dir, 'comparison.csv')}, beside a picture.\n")
    say(table.attrs["verdict"].rstrip())
