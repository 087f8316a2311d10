"""A setting's trials as open runs, which take turns without being set up again."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from tff_fedavg.config import TrainConfig
from tff_fedavg.data.population import FederatedData
from tff_fedavg.models.loading import ModelSource
from tff_fedavg.run_folder.metrics import reaches
from tff_fedavg.runtimes.sharing import Shared
from tff_fedavg.runtimes.threads import usable_cores
from tff_fedavg.training.loop import Simulation, simulated
from tflite_client.errors import DivergedError


class OpenTrials(contextlib.ExitStack):
    """On Ray, `count` of them advance at once, on the same workers."""

    def __init__(
        self, data: FederatedData, model: ModelSource, config: TrainConfig, count: int
    ) -> None:
        super().__init__()
        self._data, self._model, self._rounds = data, model, config.rounds
        self._at_once, self._last_round = 1, config.rounds
        if config.runtime == "ray":
            from tff_fedavg.runtimes.ray_cluster import connected

            # Here, since Ray's processes end with the thread that starts them.
            self.enter_context(connected(config.ray_address, config.workers or usable_cores()))
            self._at_once = count
        self._shared = self.enter_context(Shared(self._at_once))
        self._open: dict[Path, Simulation] = {}
        self._opening = threading.Lock()  # Building a model sets the global seeds.

    def each(self, function: Callable[[float], None], rates: Sequence[float]) -> list[None]:
        if self._at_once == 1:
            return list(map(function, rates))
        with ThreadPoolExecutor(self._at_once) as pool:
            try:
                running = [pool.submit(function, rate) for rate in rates]
                return [one.result() for one in as_completed(running)]
            except BaseException:
                self._last_round = 0
                raise

    def advance(self, config: TrainConfig, folder: Path) -> None:
        """To `config.rounds`, or to the round in which any trial reached the target."""
        with self._opening:
            if folder not in self._open:
                whole = dataclasses.replace(config, rounds=self._rounds)
                self._open[folder] = self.enter_context(
                    simulated(self._data, self._model, whole, folder, shared=self._shared)
                )
        run, next_round = self._open[folder].run, self._open[folder].next_round
        try:
            while run.next_round <= min(config.rounds, self._last_round) and run.goes_on():
                if reaches(metrics := next_round(), run.goal):
                    self._last_round = min(self._last_round, metrics.round)
        except DivergedError:
            del self._open[folder]
            raise
        finally:
            run.folder.save()

    def finish(self) -> None:
        """Writes the results of those that did not diverge."""
        for trial in self._open.values():
            trial.finish()
