"""kept_out.json: the sites that are revoked, or do not fit the run. It goes on without them."""

import logging
from pathlib import Path

from tff_fedavg.coordinator import reasons
from tflite_client.files import reading_json, write_json

FILE_NAME = "kept_out.json"
FORMAT_VERSION = 1
_MOST_KEPT = 1000
_LOGGER = logging.getLogger(__name__)


class KeptOut:
    def __init__(self, folder: Path, admitted: set[str]) -> None:
        self._path, self.sites = folder / FILE_NAME, dict[str, list[str | None]]()
        if self._path.exists():
            with reading_json(self._path, "the sites that are kept out", FORMAT_VERSION) as record:
                self.sites = {
                    name: why for name, why in record["sites"].items() if name not in admitted
                }

    @property
    def has_room(self) -> bool:
        return len(self.sites) < _MOST_KEPT

    def _write(self) -> None:
        write_json(self._path, {"format_version": FORMAT_VERSION, "sites": self.sites})

    def add(self, client_id: str, reason: str, column: str | None, details: str = "") -> None:
        cause = reasons.words(reason, column).cause
        if reason == reasons.TYPO:
            _LOGGER.warning("Site %r: %s.", client_id, cause)
        elif self.sites.get(client_id) != [reason, column]:
            remedy = f" If they are right, serve with --admit={client_id!r}." * (
                reason in reasons.MAY_BE_RIGHT
            )
            _LOGGER.warning("Site %r is kept out: %s%s.%s", client_id, cause, details, remedy)
            if self.has_room:
                self.sites[client_id] = [reason, column]
                self._write()

    def take_in(self, client_id: str) -> None:
        if self.sites.pop(client_id, None):
            _LOGGER.info("Site %r now takes part.", client_id)
            self._write()
