"""Trains several variants of one run over seeds, and draws each as a mean and a band."""

import shlex
from pathlib import Path

from absl import flags

import tff_fedavg as fedavg

from . import config_flags, train_main
from .binary import quiet_runs, say

USUAL_FLAGS = "variant dataset label_column model rounds seeds output_dir"


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string(
        "variant", None, "'LABEL: FLAGS', such as 'FedProx: --proximal_mu=0.1'.", values
    )
    flags.DEFINE_list("seeds", "0,1,2", "The partition follows --seed.", values)
    flags.DEFINE_float("lowest", None, "The bottom of the picture.", flag_values=values)
    train_main.define_flags(values)
    values.set_default("output_dir", "runs/study")
    values["output_dir"].help = "The study's folder."


def _variant(text: str, values: flags.FlagValues) -> tuple[str, fedavg.TrainConfig]:
    label, colon, arguments = text.partition(":")
    config_flags.define(own := flags.FlagValues(), fedavg.TrainConfig, skip=("seed", "task"))
    try:
        if own(["variant", *shlex.split(arguments)])[1:] or not (colon and label.strip()):
            raise ValueError("it must look like 'LABEL: --flag=value'")
    except (flags.Error, ValueError) as error:
        raise fedavg.FedAvgError(
            f"--variant={text}: {str(error).rstrip('.')}. Variants share the data, the model, the "
            "task and the seeds."
        ) from error
    changes = config_flags.given(own, fedavg.TrainConfig)
    return label.strip(), config_flags.read(values, fedavg.TrainConfig, **changes)


def main(values: flags.FlagValues) -> None:
    variants = dict(_variant(text, values) for text in values.variant or ())
    if not variants or len(variants) < len(values.variant):
        raise fedavg.FedAvgError("Give each --variant='LABEL: FLAGS' with a label of its own.")
    seeds = config_flags.numbers(values, "seeds", flags.IntegerParser())
    data = fedavg.load_data(config_flags.data_config(values, next(iter(variants.values()))))
    from tff_fedavg.analysis import studies

    quiet_runs()
    rows = fedavg.study(
        data, values.model, variants, seeds, values.output_dir, lowest=values.lowest
    )
    say(f"\n{studies.markdown(rows)}\nThe picture is {Path(values.output_dir, 'study.png')}")
