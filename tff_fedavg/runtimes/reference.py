"""The `tff` runtime: the uncompiled round on TFF's own executor. The others must match it."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from tff_fedavg.algorithm.federated_round import FederatedRound
from tff_fedavg.runtimes.feed import ClientFeed
from tff_fedavg.runtimes.interface import Arrays, RoundSums, split_result
from tff_fedavg.runtimes.tff_worker import Worker
from tff_fedavg.tff_import import tff
from tflite_client.errors import FedAvgError, first_line

_LOGGER = logging.getLogger(__name__)


@contextlib.contextmanager
def execution_context() -> Iterator[Any]:
    """TFF's default context, on a worker that is stopped on the way out."""
    from tensorflow_federated.python.core.environments.tensorflow_frontend import (
        tensorflow_computation,
    )

    worker = Worker()
    _LOGGER.warning(
        "TFF's worker listens on port %d of all interfaces, without authentication, and runs "
        "what it is sent. Use --runtime=tff only on a network that you trust.",
        worker.port,
    )

    def connect(cardinalities: Any) -> Any:
        executor = tff.framework.RemoteExecutor(_Stub(worker))
        executor.set_cardinalities({tff.CLIENTS: 0, **cardinalities})
        return executor

    try:
        worker.wait_until_ready()
        yield tff.framework.SyncExecutionContext(
            executor_fn=tff.framework.ResourceManagingExecutorFactory(connect),
            compiler_fn=tff.backends.native.desugar_and_transform_to_native,
            transform_args=tensorflow_computation.transform_args,
            transform_result=tensorflow_computation.transform_result,
        )
    finally:
        worker.stop()


class _Stub(tff.framework.RemoteExecutorGrpcStub):
    """TFF retries a dead worker for ever, and complains at exit. This stub prevents both."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker.channel)
        for name in (
            "get_executor",
            "create_value",
            "create_struct",
            "create_call",
            "create_selection",
            "compute",
        ):
            setattr(self, name, self._guarded(getattr(self, name), worker, quiet=False))
        for name in ("dispose", "dispose_executor"):
            setattr(self, name, self._guarded(getattr(self, name), worker, quiet=True))

    @staticmethod
    def _guarded(method: Any, worker: Worker, quiet: bool) -> Any:
        def call(request: Any) -> Any:
            try:
                return method(request) if worker.alive or not quiet else None
            except Exception as error:
                if quiet:
                    return None
                reason = error.details() if hasattr(error, "details") else first_line(error)
                raise FedAvgError(f"TFF's worker failed: {reason}") from error

        return call


class ReferenceRuntime:
    description = "TFF's own executor (CPU)"

    def __init__(self, federated_round: FederatedRound, feed: ClientFeed) -> None:
        self._next, self._feed = federated_round.next, feed
        self._stack = contextlib.ExitStack()
        self._context = self._stack.enter_context(execution_context())
        # TFF runs an event loop, which must not meet a notebook's.
        self._thread = ThreadPoolExecutor(1)

    def run_round(
        self, state: Arrays, round_number: int, cohort: Sequence[int]
    ) -> tuple[Arrays, RoundSums]:
        packed = tff.structure.pack_sequence_as(
            self._next.type_signature.parameter[0].member, state
        )
        data = [tuple(self._feed.inputs(round_number, client)) for client in cohort]
        result = self._thread.submit(self._invoke, packed, data).result()
        flat = tff.structure.flatten(tff.structure.from_container(result, recursive=True))
        return split_result([np.asarray(value) for value in flat])

    def _invoke(self, state: Any, data: list[tuple[np.ndarray, ...]]) -> Any:
        with tff.framework.get_context_stack().install(self._context):
            return self._next(state, data)

    def close(self) -> None:
        self._stack.close()
        self._thread.shutdown()
