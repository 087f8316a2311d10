"""Simulates Federated Averaging. The same command on the same folder resumes the run."""

import contextlib
import dataclasses
from collections.abc import Collection

import numpy as np
from absl import flags
from tqdm import tqdm

import tff_fedavg as fedavg
from tff_fedavg.config.goals import format_value

from . import config_flags
from .binary import say

USUAL_FLAGS = """dataset label_column client_column model task split_by rounds client_fraction
batch_size learning_rate algorithm output_dir"""
_VALIDATION_SHARE = 0.1


def define_flags(values: flags.FlagValues, skip: Collection[str] = ()) -> None:
    config_flags.define_model(values)
    flags.DEFINE_string(
        "output_dir",
        None,
        "The run's folder. Default: under ./runs, named by the settings.",
        values,
    )
    config_flags.define(values, fedavg.TrainConfig, skip)
    config_flags.define(values, fedavg.DataConfig)


def _with_validation(data: fedavg.DataConfig, output_dir: str | None) -> fedavg.DataConfig:
    """A plateau is judged by examples that neither train nor score. A stored run keeps its own."""
    from tff_fedavg.run_folder.run_config import stored_in

    stored = stored_in(output_dir)
    share = stored["data"].get("validation_fraction", 0.0) if stored else _VALIDATION_SHARE
    return dataclasses.replace(data, validation_fraction=share)


def main(values: flags.FlagValues) -> None:
    from .progress import Progress

    config = config_flags.train_config(values, "train")
    flagged = config_flags.data_config(values, config)
    if config.patience_rounds and not values["validation_fraction"].present:
        flagged = _with_validation(flagged, values.output_dir)
    data = fedavg.load_data(flagged)
    with contextlib.closing(Progress(config.metric)) as progress:
        result = fedavg.train(data, values.model, config, values.output_dir, on_round=progress)
    report(result, config)


def report(result: "fedavg.RunResult", config: fedavg.TrainConfig) -> None:
    from tff_fedavg.evaluation.best import METHODS
    from tff_fedavg.evaluation.verdict import RIVALS

    from .progress import describe_metrics

    if result.best is None and not result.metrics:
        say(f"Finished {result.rounds} rounds. There is no test data to evaluate on.")
    else:
        last_values = result.history[-1].test_values() if result.history else {}
        name, values = result.metric, {**result.metrics, **last_values}
        final = format_value(name, values.pop(name, None))
        if interval := result.intervals.get(name):
            final += f" (95% interval {' to '.join(format_value(name, end) for end in interval)})"
        asked = f", on {result.question}" * bool(result.question)
        say(f"Test {name} after {result.rounds} rounds: {final}{asked}.")
        if result.baseline:
            rival = RIVALS[result.baseline_kind].capitalize()
            say(f"{rival} scores: {describe_metrics(result.baseline)}.")
        if values:
            say(f"Other test metrics: {describe_metrics(values)}.")
        if found := result.calibration:
            say(
                f"Calibration: probabilities are off by {100 * found['error']:.1f} points on "
                f"average. {found['sure']:,} of {found['predictions']:,} claim over 99%, and "
                f"{found['sure_and_wrong']:,} of those are wrong."
            )
    if result.history and (last := result.history[-1]).client_accuracy_median is not None:
        say(
            f"Across clients: median {last.client_accuracy_median:.2%}, 10th percentile "
            f"{last.client_accuracy_p10:.2%}, worst {last.client_accuracy_worst:.2%}."
        )
    if (target := config.goal(result.metrics).target) is not None:
        reached = f"in round {result.rounds_to_target}" if result.rounds_to_target else "not yet"
        if result.rounds_to_target and config.speed_spread:
            seconds = sum(m.train_seconds or 0 for m in result.history[: result.rounds_to_target])
            reached += f", after {seconds:,.0f} s on the devices' clock"
        say(f"Target of {format_value(result.metric, target)} reached: {reached}.")
    goal, final_value = config.goal([result.metric]), result.metrics.get(result.metric)
    if (
        result.best_method
        and result.best_round != result.rounds
        and goal.best([final_value, result.best]) != final_value
    ):
        say(
            f"Round {result.best_round} was best, with {format_value(result.metric, result.best)}: "
            f"{METHODS[result.best_method]}. export and predict take --round=best."
        )
    if result.history and result.history[-1].bytes_down:
        sent = np.mean([(m.bytes_down, m.bytes_up) for m in result.history], 0)
        down, up = (tqdm.format_sizeof(count, "B") for count in sent)
        say(f"A round sends {down} to its clients, and {up} back.")
    if result.epsilon is not None:
        budget = config.dp_target_epsilon
        left = f" Of {budget:g}, {max(budget - result.epsilon, 0):.2g} is left." if budget else ""
        say(f"Privacy spent: epsilon {result.epsilon:.3g} at delta {config.dp_delta:g}.{left}")
    say(f"Results are in {result.output_dir}")
