"""The seam for a device's side of each way of summing. As it stands, a report goes in the clear."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from tflite_client.audit import Entry
from tflite_client.wire import metric_reports, protocol
from tflite_client.wire.compression import Compression
from tflite_client.wire.quantization import Grid

Encode = Callable[[Grid | None], np.ndarray]
"""The report as integers. An update needs the round's grid, and metric sums do not."""


@dataclasses.dataclass
class Sender:
    call: Callable[..., Any]
    """Makes one of the assignment's requests."""
    task: dict[str, Any]
    largest_sum: ClassVar[float] = 1e38
    hidden: ClassVar[str | None] = None

    def update(
        self, delta: np.ndarray, upload: np.ndarray, examples: int, loss: float, key: int
    ) -> None:
        """`upload` is the algorithm's own, and `key` the client's noise key for the round."""
        task = self.task
        compression = protocol.from_known_keys(Compression, task["compression"], protocol.SERVER)
        self.call("GET", "report")  # Saves the upload if the round has closed.
        body = compression.encode(delta, key) + upload.astype("<f4").tobytes()
        headers = {"X-Examples": str(examples), "X-Loss": repr(loss)}
        content = {
            "round": task["round"],
            "examples": examples,
            "loss": loss,
            "weights": delta.size,
        }
        self.call("PUT", "report", body, headers=headers, entry=Entry("update", content))

    def withdraw(self, cause: str) -> None:
        """Its place goes to another device."""
        entry = Entry("withdrawal", {"cause": cause})
        self.call("DELETE", "report", headers={"X-Cause": cause}, entry=entry)

    def sums(self, values: np.ndarray, entry: Entry) -> None:
        """Of an evaluation, or of a survey."""
        self.call("PUT", "report", values.astype("<f8").tobytes(), entry=entry)


class HiddenSender(Sender, abc.ABC):
    """The server learns only the round's sum."""

    largest_sum = metric_reports.LARGEST

    def update(
        self, delta: np.ndarray, upload: np.ndarray, examples: int, loss: float, key: int
    ) -> None:
        def encode(grid: Grid | None) -> np.ndarray:
            if grid is None:
                raise KeyError("grid")
            return grid.encode(delta, examples, loss, key)

        self._send(encode, Entry(f"{self.hidden} update"))

    def sums(self, values: np.ndarray, entry: Entry) -> None:
        self._send(lambda _: metric_reports.to_limbs(values), Entry(f"{self.hidden} {entry.kind}"))

    @staticmethod
    def _grid_in(message: dict[str, Any]) -> Grid | None:
        grid = message.get("grid")
        return protocol.from_known_keys(Grid, grid, protocol.SERVER) if grid else None

    @abc.abstractmethod
    def _send(self, encode: Encode, entry: Entry) -> None: ...
