"""Draws a test metric of one or more runs. Runs that share a label become a mean and a band."""

from pathlib import Path

from absl import flags

from tff_fedavg import FedAvgError

from .binary import say


def define_flags(values: flags.FlagValues) -> None:
    axes = ["rounds", "bytes", "updates", "time"]
    flags.DEFINE_list("run_dir", None, "Runs or sweeps, separated by commas. Required.", values)
    flags.DEFINE_list("labels", None, "One for each run. Default: the folders' names.", values)
    flags.DEFINE_enum("x_axis", "rounds", axes, "The cost to draw the metric against.", values)
    flags.DEFINE_string("metric", None, "Default: the first run's.", values)
    flags.DEFINE_float("target", None, "A line, for any metric.", flag_values=values)
    flags.DEFINE_float("target_accuracy", None, "A line. Default: the first run's.", 0, 1, values)
    flags.DEFINE_float("min_accuracy", None, "The bottom of the picture.", 0, 1, values)
    flags.DEFINE_string("output", "accuracy.png", "A .png, .svg or .pdf file.", values)


def main(values: flags.FlagValues) -> None:
    from tff_fedavg.analysis.plot import plot_runs

    if not values.run_dir:
        raise FedAvgError("Give --run_dir, with one or more run folders.")
    plot_runs(
        [Path(folder) for folder in values.run_dir],
        Path(values.output),
        values.x_axis,
        values.labels,
        values.target_accuracy if values.target is None else values.target,
        values.min_accuracy,
        values.metric if values.target_accuracy is None else values.metric or "accuracy",
    )
    say(f"Wrote {values.output}")
