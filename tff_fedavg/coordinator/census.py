"""Before the first round: finds out which devices there are, where a default depends on that."""

import asyncio
import time
from collections.abc import Collection

from tff_fedavg.coordinator.attempt import Message, Refusal
from tff_fedavg.coordinator.reports import Reports


class Census(Reports):
    purpose = "to check in"

    def terms(self) -> Message:
        raise Refusal(409, "not_ready")

    def check_in(
        self, client_id: str, address: str, capabilities: Collection[str], wants_model: bool
    ) -> Message:
        self._arrive(client_id)
        seconds = max(len(self.devices) / 100, 0.5)
        return {"status": "wait", "retry_after": [seconds, 3 * seconds]}

    async def run(self) -> list[str]:
        """Their ids, once a round's worth have come, and no new one for some seconds."""
        deadline = None
        while len(self.devices) < self.goal or time.monotonic() < self._settled_at:
            if len(self.devices) >= self.config.quorum:
                deadline = deadline or time.monotonic() + self.config.round_seconds
            if deadline and time.monotonic() > deadline:
                break
            await asyncio.sleep(0.05)
        return list(self.devices.ids())
