"""A run whose uncompiled round goes to TFF's own executor."""

import subprocess
from unittest import mock

import numpy as np
import pytest
from support import train

from scripts import tff_executor
from tff_fedavg import tff
from tff_fedavg.runtimes import compiler, simulation
from tff_fedavg.runtimes.interface import split_result

needs_namespaces = pytest.mark.skipif(
    subprocess.run([*tff_executor.ISOLATED, "true"]).returncode != 0,
    reason="TFF's worker may run only in a network of its own, and this user can make none",
)


def train_on_tff(*arguments, **settings):
    """The executor stands in for the local runtime."""

    def runtime(compiled, feed, *_):
        computation = compile_round.call_args.args[0].next

        def run_round(state, number, cohort):
            packed = tff.structure.pack_sequence_as(
                computation.type_signature.parameter[0].member, list(state)
            )
            result = computation(packed, [tuple(feed.inputs(number, client)) for client in cohort])
            flat = tff.structure.flatten(tff.structure.from_container(result, recursive=True))
            return split_result([np.asarray(value) for value in flat])

        return mock.Mock(run_round=run_round)

    with (
        mock.patch.object(compiler, "compile_round", wraps=compiler.compile_round) as compile_round,
        mock.patch.object(simulation, "LocalRuntime", side_effect=runtime) as replaced,
        tff_executor.execution_context(),
    ):
        result = train(*arguments, device="cpu", **settings)
    replaced.assert_called_once()
    return result
