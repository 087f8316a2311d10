"""Each simulator, in each of the ways that its documentation offers to use several cores."""

import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import portpicker

from .measuring import environment_with, run_together
from .workloads import Written

ENVIRONMENTS = {
    "flower": ["flwr[simulation]==1.42.0", "torch==2.16.0"],
    "pfl": ["pfl[pytorch]==0.6.0", "torch==2.16.0"],
    "fedjax": ["fedjax==0.0.17", "jax==0.12.2", "dm-haiku==0.0.17", "optax==0.2.9"],
    # FedJAX's pmap backend calls functions that today's JAX has removed.
    "fedjax-old": [
        "fedjax==0.0.17",
        "jax==0.4.38",
        "dm-haiku==0.0.13",
        "optax==0.2.4",
        "flax==0.10.2",
    ],
}
OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Keeps Ray on loopback.
    "GLOO_SOCKET_IFNAME": "lo",
}
CORES = len(os.sched_getaffinity(0))


class Timing(NamedTuple):
    rounds: list[float]
    """Seconds, of each round after the first."""
    first: float
    memory: float
    accuracy: float


class Contender(NamedTuple):
    environment: str | None = None
    processes: Callable[[], list[Mapping[str, str]]] = lambda: [{}]
    """The environment variables of each."""

    def python(self) -> Path:
        name = self.environment
        base = "python3.12" if name == "pfl" else sys.executable  # pfl refuses a newer one.
        return environment_with(name, ENVIRONMENTS[name], base) if name else Path(sys.executable)

    def measure(self, name: str, workload: Written) -> Timing:
        # Importing this project set TensorFlow's options. Each program starts without them.
        variables = {k: v for k, v in os.environ.items() if not k.startswith("TF_")} | OFFLINE
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        folder = workload.folder
        command = [self.python(), "-m", f"scripts.benchmarks.peers.run_{name.split()[0]}", folder]
        workload.choose(name)
        started = time.time()
        memory = run_together(
            command, folder / "log", [{**variables, **own} for own in self.processes()]
        )
        result = json.loads((folder / "result.json").read_text())
        (folder / "result.json").unlink()
        ends = result["round_ends"]
        return Timing(np.diff(ends).tolist(), ends[0] - started, memory, result["accuracy"])


def _pfl_workers() -> list[Mapping[str, str]]:
    addresses = ",".join(f"127.0.0.1:{portpicker.pick_unused_port()}" for _ in range(CORES))
    shared = {"PFL_WORKER_ADDRESSES": addresses, "OMP_NUM_THREADS": "1"}
    return [{**shared, "PFL_WORKER_RANK": str(rank)} for rank in range(CORES)]


_A_DEVICE_A_CORE = {
    "XLA_FLAGS": f"--xla_force_host_platform_device_count={CORES}",
    "JAX_PMAP_NO_RANK_REDUCTION": "0",  # FedJAX expects each shard without the device's axis.
}
CONTENDERS = {
    "ours": Contender(),
    "tff": Contender(None, lambda: [{"TF_USE_LEGACY_KERAS": "1"}]),  # tff.learning needs Keras 2.
    "flower": Contender("flower"),
    "pfl": Contender("pfl"),
    "pfl (a process a core)": Contender("pfl", _pfl_workers),
    "fedjax": Contender("fedjax"),
    "fedjax (pmap)": Contender("fedjax-old", lambda: [_A_DEVICE_A_CORE]),
}
