"""Starts TFF's native worker so that it cannot outlive this process."""

import os
import subprocess
import sys
from pathlib import Path

import grpc
import portpicker

from tff_fedavg.tff_import import tff
from tflite_client.errors import FedAvgError

_START_SECONDS = 20
_MESSAGE_LIMIT = 2_000_000_000
# PR_SET_PDEATHSIG survives exec, and has the kernel kill the worker even if we die by SIGKILL.
_LAUNCHER = """
import ctypes, os, signal, sys
ctypes.CDLL(None).prctl(1, signal.SIGKILL)
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.argv[2], sys.argv[2:])
"""


class Worker:
    def __init__(self, binary: Path = Path(tff.__file__).parent / "data" / "worker_binary") -> None:
        self.port = portpicker.pick_unused_port()
        command = [str(binary), f"--port={self.port}", "--max_concurrent_computation_calls=-1"]
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _LAUNCHER, str(os.getpid()), *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        options = {
            "grpc.max_receive_message_length": _MESSAGE_LIMIT,
            "grpc.max_send_message_length": _MESSAGE_LIMIT,
            "grpc.enable_http_proxy": 0,
            "grpc.initial_reconnect_backoff_ms": 100,
            "grpc.max_reconnect_backoff_ms": 200,
        }
        self.channel = grpc.insecure_channel(f"127.0.0.1:{self.port}", list(options.items()))

    def wait_until_ready(self, seconds: float = _START_SECONDS) -> None:
        try:
            grpc.channel_ready_future(self.channel).result(seconds)
        except grpc.FutureTimeoutError:
            raise FedAvgError(
                f"TFF's worker did not answer within {seconds} seconds. Use --runtime=local."
            ) from None

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
