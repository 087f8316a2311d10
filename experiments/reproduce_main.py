"""`reproduce NAME` runs an experiment of the paper, and prints our figures beside its own.

NAME is table1, table2, table3, table4, figure1, curves (Table 2's), large_e or cifar_rates.
"""

import dataclasses
from pathlib import Path

from absl import flags

import tff_fedavg as fedavg
from tff_fedavg.analysis.rate_search import check_rates

from . import config_flags, paper_cells, paper_results
from .binary import quiet_runs, say

POSITIONAL = "experiment"
_PASSED_ON = ("eval_every", "runtime", "device", "workers", "ray_address")


def define_flags(values: flags.FlagValues) -> None:
    names = [*paper_cells.NAMES, "curves", "figure1"]
    flags.DEFINE_enum(POSITIONAL, None, names, "The same as NAME.", values)
    flags.DEFINE_list("cells", None, "Run only cells with these words, as in 'iid B=10'.", values)
    flags.DEFINE_boolean("estimate", False, "Print the cost, and run nothing.", values)
    flags.DEFINE_boolean("report", False, "Report the saved results, and run nothing.", values)
    flags.DEFINE_boolean("fold", False, "Gather cells/ into a table for each experiment.", values)
    flags.DEFINE_list("learning_rates", None, "Try only these, in place of a search.", values)
    flags.DEFINE_integer("seed", None, "Run only this one. Default: each cell's.", 0, None, values)
    flags.DEFINE_integer(
        "rounds", None, "Cut each trial off. Default: twice the paper's.", 1, None, values
    )
    flags.DEFINE_string(
        "data_dir", None, "The official files, or a folder for each dataset.", values
    )
    flags.DEFINE_string("output_dir", "runs/paper", "Shared by all experiments.", values)
    config_flags.define_only(values, fedavg.TrainConfig, _PASSED_ON)


def _with_flags(cell: paper_cells.Cell, values: flags.FlagValues) -> paper_cells.Cell:
    changes = {name: getattr(values, name) for name in _PASSED_ON}
    config = dataclasses.replace(cell.config, rounds=values.rounds or cell.config.rounds, **changes)
    rates = config_flags.numbers(values, "learning_rates", flags.FloatParser())
    if rates and config.target_accuracy is None:
        raise fedavg.FedAvgError("These curves have their own rates, so drop --learning_rates.")
    if rates:
        check_rates(rates)
    return dataclasses.replace(
        cell,
        config=config,
        data=_located(cell.data, values.data_dir),
        seeds=cell.seeds if values.seed is None else (values.seed,),
        fixed_rates=tuple(rates),
    )


def _located(data: fedavg.DataConfig, data_dir: str | None) -> fedavg.DataConfig:
    own = Path(data_dir or "", data.dataset)
    return dataclasses.replace(data, data_dir=own if data_dir and own.is_dir() else data_dir)


def _figure_1(values: flags.FlagValues, folder: Path) -> None:
    from tff_fedavg.analysis.averaging import figure_1

    if values.report:
        raise fedavg.FedAvgError("figure1 has no cells to report. Run it without --report.")
    say("This takes under a minute.")
    if not values.estimate:
        data = _located(fedavg.DataConfig(dataset="mnist"), values.data_dir)
        figure_1(fedavg.load_data(data), folder)
        say(f"Wrote {folder / 'figure1.png'}")


def main(values: flags.FlagValues) -> None:
    name, folder = values[POSITIONAL].value, Path(values.output_dir)
    if name is None:
        raise fedavg.FedAvgError("Name an experiment, as in: tff-fedavg reproduce table4.")
    quiet_runs()
    if name == "figure1":
        _figure_1(values, folder)
        return
    cells = paper_cells.read_cells("table2" if name == "curves" else name)
    chosen = [_with_flags(cell, values) for cell in paper_cells.select(cells, values.cells)]
    if not values.report:
        from . import paper_runs

        minutes = [paper_runs.estimate_seconds(cell) / 60 for cell in chosen]
        for cell, cost in zip(chosen, minutes, strict=True):
            say(f"{cost:9.1f} min  {cell.name}")
        say(f"{sum(minutes):9.1f} min  in all, from nothing, if we need the paper's rounds")
        if values.estimate:
            return
        for cell in chosen:
            for seed in cell.seeds:
                paper_results.save(cell, paper_runs.run(cell, seed, folder), folder)
    if values.fold:
        paper_results.fold({one: paper_cells.read_cells(one) for one in paper_cells.NAMES}, folder)
    from . import paper_figures, paper_tables

    results = {cell: paper_results.load(cell, folder) for cell in cells}
    text = paper_tables.save(results, folder / name)
    paper_figures.save(results, folder / name)
    say(f"\n{text}\nThe table and the curves are in {folder}")
