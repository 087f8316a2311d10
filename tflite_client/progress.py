"""Says what long work is doing. Short work says nothing."""

import logging
import time

_QUIET_SECONDS = 3
_LOGGER = logging.getLogger(__name__)


class Progress:
    def __init__(self, work: str) -> None:
        self._work, self._began = work, time.monotonic()
        self._spoke = self._began

    def __call__(self, stage: str) -> None:
        """Call it as a stage begins."""
        if (now := time.monotonic()) - self._spoke >= _QUIET_SECONDS:
            _LOGGER.info("%s, %.0f s so far: %s.", self._work, now - self._began, stage)
            self._spoke = now
