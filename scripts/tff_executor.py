"""TFF's own executor, as the reference for tests and benchmarks.

Its worker listens on every interface without authentication, and runs what it is sent. So it gets
a network of its own, and only this user can reach it, through a Unix socket. Run as a program,
this file is the relay inside that network. Only an editable install has the worker.
"""

import asyncio
import contextlib
import fcntl
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"]
_PORT, _MESSAGE_LIMIT = 10_000, 2_000_000_000
_SET_FLAGS, _UP = 0x8914, 1


@contextlib.contextmanager
def execution_context() -> Iterator[Any]:
    """Makes the executor TFF's current context."""
    import grpc

    from tff_fedavg import tff

    from tensorflow_federated.python.core.environments.tensorflow_frontend import (  # isort: skip
        tensorflow_computation,
    )

    worker = Path(tff.__file__).parent / "data" / "worker_binary"
    limits = [(f"grpc.max_{way}_message_length", _MESSAGE_LIMIT) for way in ("send", "receive")]
    with tempfile.TemporaryDirectory() as folder:
        relay = [sys.executable, "-I", __file__, str(worker), f"{folder}/socket"]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([*ISOLATED, *relay], **pipes) as process:
            if not (process.stdout and process.stdout.readline()):
                raise RuntimeError("TFF's worker did not start. It needs user namespaces.")
            stub = tff.framework.RemoteExecutorGrpcStub(
                grpc.insecure_channel(f"unix:{folder}/socket", limits)
            )

            def connect(cardinalities: Any) -> Any:
                executor = tff.framework.RemoteExecutor(stub)
                executor.set_cardinalities({tff.CLIENTS: 0, **cardinalities})
                return executor

            context = tff.framework.SyncExecutionContext(
                executor_fn=tff.framework.ResourceManagingExecutorFactory(connect),
                compiler_fn=tff.backends.native.desugar_and_transform_to_native,
                transform_args=tensorflow_computation.transform_args,
                transform_result=tensorflow_computation.transform_result,
            )
            with tff.framework.get_context_stack().install(context):
                try:
                    yield context
                finally:  # Values are collected after the worker has gone, and TFF would complain.
                    stub.dispose = stub.dispose_executor = lambda request: None


async def _relay(worker: str, path: str) -> None:
    """Ends when its input closes, as when its parent dies. The kernel then kills the worker."""

    async def copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
        while block := await source.read(2**20):
            target.write(block)

    async def join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, requests = await asyncio.open_connection("127.0.0.1", _PORT)
        await asyncio.gather(copy(reader, requests), copy(answers, writer), return_exceptions=True)

    fcntl.ioctl(socket.socket(), _SET_FLAGS, struct.pack("16sh22x", b"lo", _UP))
    process = subprocess.Popen(
        [worker, f"--port={_PORT}", "--max_concurrent_computation_calls=-1"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while socket.socket().connect_ex(("127.0.0.1", _PORT)):
        if process.poll() is not None:
            return
        await asyncio.sleep(0.05)
    await asyncio.start_unix_server(join, path)
    print("ready", flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_relay(*sys.argv[1:]))
