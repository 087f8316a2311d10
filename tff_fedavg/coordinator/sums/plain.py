"""Reports that the server reads, screens and adds one by one."""

import numpy as np

from tff_fedavg.aggregation import encodings
from tff_fedavg.coordinator import screening
from tff_fedavg.coordinator.attempt import Assignment, Sums
from tff_fedavg.coordinator.sums.summing import Report, Summing
from tflite_client import randomness
from tflite_client.wire import protocol


class PlainSumming(Summing):
    @property
    def capabilities(self) -> set[str]:
        return {protocol.COMPRESSION} if self._train.is_compressed else set()

    def report_sizes(self, sums: Sums | None) -> range:
        size = 8 * sums.size if sums else self.traffic().up
        return range(size, size + 1)

    def add(self, assignment: Assignment, report: Report) -> str | None:
        if sums := self._attempt.sums:
            values = np.frombuffer(report.body.read(), "<f8")
            return None if sums.add(values, 1, assignment.client_id) else "bad_sums"
        name, (body, examples, loss) = assignment.client_id, report
        key = randomness.noise_key(self._train.seed, assignment.round, name)
        compression = encodings.compression(self._train)
        delta = compression.decode(body.read(compression.num_bytes(self._size)), self._size, key)
        upload = np.frombuffer(body.read(), "<f4")
        # A finite squared norm also keeps clipping and the weighted sum from overflowing.
        if not all(np.isfinite(np.einsum("i,i", one, one)) for one in (delta, upload)):
            return "not_finite"
        staleness = self._attempt.number - assignment.round
        self._model.add(screening.Report(name, delta, examples, loss, upload, staleness))
        return None
