"""After the last round: stays up until the devices have heard, and have the model if they wish."""

import asyncio
import logging
import time

from tff_fedavg.coordinator.check_in import CheckIn
from tff_fedavg.coordinator.health import duration, listed
from tflite_client.connection import longest_back_off

_GRACE_SECONDS = 5
_SLEEP_SECONDS = 2 * 86400
"""A phone trains while it charges, and may skip a night."""
_LOGGER = logging.getLogger(__name__)


class Farewell:
    def __init__(self, coordinator: CheckIn) -> None:
        """It is made as the server starts."""
        self._coordinator, self._started = coordinator, time.time()
        self.notice = ""
        """What it waits for."""

    def _say(self, notice: str) -> None:
        if not self.notice:
            _LOGGER.info("The run has ended, and its results are saved. %s", notice)
        self.notice = notice

    def _deadlines(self, ended: float, last_return: float) -> tuple[float, dict[str, float]]:
        """Until when to wait for any device, and for each that wants the model."""
        coordinator, started = self._coordinator, self._started
        barred, members = coordinator.barred(), coordinator.roster.members()
        deadline, wishes = last_return if len(coordinator.devices) else 0, {}
        for name, one in members.items():
            if one.wants_model and name not in barred:
                wishes[name] = min(one.last_seen, ended) + _SLEEP_SECONDS
            elif one.last_seen < started and not (one.has_heard_the_end or name in barred):
                # It lost an earlier server, and may still be trying.
                deadline = max(deadline, started + longest_back_off(started - one.last_seen) + 1)
        if unlisted := coordinator.roster.last_unlisted_wish:
            wishes["others in the fleet"] = unlisted + _SLEEP_SECONDS
        return deadline, wishes

    async def wait(self) -> None:
        coordinator, ended = self._coordinator, time.time()
        if (seconds := coordinator.config.stay_seconds) is not None:
            self._say(f"Serving its model for {duration(seconds)}, or until Ctrl-C.")
            return await asyncio.sleep(seconds)
        last_return = ended + max(coordinator.devices.expected_within(), 0) + _GRACE_SECONDS
        while True:
            now, (deadline, wishes) = time.time(), self._deadlines(ended, last_return)
            wishes = {name: until for name, until in wishes.items() if until > now}
            if not wishes and now >= deadline:
                break
            is_slow = now > ended + _GRACE_SECONDS
            if is_slow or self.notice:
                left = duration(max([deadline, *wishes.values()]) - now)
                why = (
                    f"{listed(sorted(wishes))} to fetch the model" if wishes else "devices to hear"
                )
                self._say(f"Waiting up to {left} for {why}. Ctrl-C ends the wait.")
            await asyncio.sleep(0.5 if is_slow else 0.05)
        self.notice = ""
        await asyncio.sleep(1)  # For the last device to ask for the final model.
