"""Undoes a run's rounds after --round. The command that began the run then goes on from there."""

from pathlib import Path

from absl import flags

import tff_fedavg as fedavg

from . import config_flags
from .binary import say


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("run_dir", None, "The run. Required.", values)
    config_flags.define_round(values, "The last round to keep, or best. Required.")


def main(values: flags.FlagValues) -> None:
    if not (values.run_dir and values.round):
        raise fedavg.FedAvgError("Give --run_dir and --round.")
    from tff_fedavg.privacy.ledger import LEDGER_FILE

    number = fedavg.rollback(values.run_dir, values.round)
    say(
        f"{values.run_dir} now stands after round {number}. Its train or serve command goes on "
        f"from there, or with --rounds={number} only writes that round's results."
    )
    if Path(values.run_dir, LEDGER_FILE).exists():
        say("The privacy that the undone rounds spent stays spent.")
