"""Keeps a buggy device from ruining the model. docs/coordinator.md gives the rules.

It guards against faults, not against an attacker who stays just inside them.
"""

import collections
import math
import statistics
import tempfile
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tff_fedavg.config.training import ClientSettings

TOO_LARGE, TOO_HEAVY = "update_too_large", "weight_cut"
_REMEMBERED, _ENOUGH_PEERS = 100, 10
_OVER_PEERS, _OVER_PAST, _HARMLESS_SHARE = 10, 3, 0.05
_OVER_PEERS_COUNT, _BELIEVED_COUNT, _SIGN_OF_WORK = 20, 10_000, 2
_SPOOL_BYTES = 16 * 2**20
_NOTHING = np.zeros(0, np.float32)


class Report(NamedTuple):
    client_id: str
    delta: np.ndarray
    examples: int
    loss: float
    upload: np.ndarray = _NOTHING
    staleness: int = 0


class _Size(NamedTuple):
    norm: float
    examples: int
    upload_norm: float


def norm_of(values: np.ndarray) -> float:
    return math.sqrt(np.einsum("i,i", values, values))


def _reach(config: ClientSettings, examples: int, usual: int) -> float:
    """How much further than usual a client may go. More steps do, but less than in proportion."""
    steps, usual_steps = (-(-n // (config.local_batch_size or n)) for n in (examples, usual))
    return float(max(steps / usual_steps, 1) ** 0.75)


class Screen:
    """A report like its recent peers passes at once. Any other waits for the round's end."""

    def __init__(
        self, config: ClientSettings, judges_size: bool, on_fault: Callable[[str, str, str], None]
    ) -> None:
        """`on_fault` gets a device's id, a reason, and words for the log."""
        self._config, self._judges_size, self._on_fault = config, judges_size, on_fault
        self._recent: collections.deque[_Size] = collections.deque(maxlen=_REMEMBERED)
        self._held: list[tuple[Report, _Size, int]] = []
        self._spool = tempfile.SpooledTemporaryFile(_SPOOL_BYTES)  # noqa: SIM115
        self._model_norm = self._highest_norm = self._highest_upload = 0.0
        self.set_aside = 0

    def begin_round(self, model_norm: float) -> None:
        self._model_norm, self._held, self.set_aside = model_norm, [], 0
        self._spool.seek(0)
        self._spool.truncate()

    def _usual(self) -> _Size:
        return _Size(*map(statistics.median_low, zip(*self._recent, strict=True)))

    def _most_examples(self, usual: _Size) -> int:
        return max(_OVER_PEERS_COUNT * usual.examples, _BELIEVED_COUNT)

    def _is_too_large(self, size: _Size, usual: _Size) -> bool:
        believed = min(size.examples, self._most_examples(usual))
        allowed = _OVER_PEERS * _reach(self._config, believed, usual.examples)
        # Of two reports, either may be the odd one.
        harmless = self._model_norm * (_HARMLESS_SHARE if len(self._recent) > 2 else 1)
        limit = max(allowed * usual.norm, _OVER_PAST * self._highest_norm, harmless)
        upload_limit = _OVER_PEERS**2 * max(usual.upload_norm, self._highest_upload) or math.inf
        upload_limit *= max(size.examples / usual.examples, 1)  # It may be weighted by n_k.
        # No clip bounds an upload.
        return (self._judges_size and size.norm > limit) or size.upload_norm > upload_limit

    def _is_too_heavy(self, size: _Size, usual: _Size) -> bool:
        """A client with far more examples than its peers takes more steps, which shows."""
        shows_work = self._config.local_batch_size and size.norm >= _SIGN_OF_WORK * usual.norm
        return size.examples > self._most_examples(usual) and not shows_work

    def passes(self, report: Report) -> bool:
        size = _Size(norm_of(report.delta), report.examples, norm_of(report.upload))
        if not size.examples:  # It weighs nothing.
            return True
        if len(self._recent) >= _ENOUGH_PEERS:
            usual = self._usual()
            is_usual = not (self._is_too_large(size, usual) or self._is_too_heavy(size, usual))
        else:
            is_usual = False
        if not is_usual:
            place = self._spool.seek(0, 2)
            np.save(self._spool, report.delta)
            np.save(self._spool, report.upload)
            self._held.append((report._replace(delta=_NOTHING, upload=_NOTHING), size, place))
        if size.norm:  # A device that does nothing says nothing about what is usual.
            self._recent.append(size)
        return is_usual

    def released(self) -> Iterator[Report]:
        """At the round's end: those that were held and may count."""
        usual = self._usual() if self._recent else None
        for report, size, place in self._held:
            examples = report.examples
            if usual and self._is_too_large(size, usual):
                self.set_aside += 1
                words = f"its update is set aside, with a norm of {size.norm:.3g}"
                words += f" where {usual.norm:.3g} is usual"
                self._on_fault(report.client_id, TOO_LARGE, words)
                continue
            if usual and self._is_too_heavy(size, usual):
                most = self._most_examples(usual)
                examples = max(one.examples for one in self._recent if one.examples <= most)
                words = f"it claims {size.examples:,} examples, and weighs as {examples:,}"
                self._on_fault(report.client_id, TOO_HEAVY, words)
            self._spool.seek(place)
            delta, upload = np.load(self._spool), np.load(self._spool)
            yield report._replace(delta=delta, upload=upload, examples=examples)
        if usual:
            self._highest_norm = max(self._highest_norm, usual.norm)
            self._highest_upload = max(self._highest_upload, usual.upload_norm)

    def close(self) -> None:
        self._spool.close()


class SumScreen:
    """Where updates are hidden, a round's mean is judged against those of earlier rounds."""

    def __init__(self, config: ClientSettings) -> None:
        self._config = config
        self._recent: collections.deque[tuple[float, int]] = collections.deque(maxlen=_REMEMBERED)

    def fault(self, mean: np.ndarray, model_norm: float, examples: int, clients: int) -> str | None:
        norm, size = norm_of(mean), max(examples // clients, 1)
        limit = max(model_norm, _OVER_PEERS)
        if self._recent:
            norms, sizes = zip(*self._recent, strict=True)
            usual_size = statistics.median_low(sizes)
            # Examples beyond the usual may all be one large client's, which then sets the mean.
            reach = _reach(self._config, max(examples - (clients - 1) * usual_size, 1), usual_size)
            usual = _OVER_PEERS * reach * statistics.median(norms), _OVER_PAST * max(norms)
            limit = max(*usual, _HARMLESS_SHARE * model_norm)
        if norm > limit:
            return (
                f"the hidden updates' mean has a norm of {norm:.3g}, where up to {limit:.3g} is "
                "plausible. A device is faulty or the rate too high; --noscreen_updates takes it"
            )
        if norm:
            self._recent.append((norm, size))
        return None
