"""Tells whether a private run resumes on the same data, without a hash that a reader could test."""

import hashlib
import hmac
import logging
from pathlib import Path
from typing import Any

from tflite_client.errors import FedAvgError
from tflite_client.files import cache_folder, secret_in

Mark = dict[str, Any]
_LOGGER = logging.getLogger(__name__)


def mark_of(fingerprint: str, clients: int) -> Mark:
    """A hash under a key that stays with this user, outside the run's folder."""
    mark: Mark = {"clients": clients, "key": None, "hash": None}
    try:
        key = secret_in(cache_folder() / "fingerprint.key")
    except FedAvgError as error:
        _LOGGER.warning("%s So a resumed run cannot tell whether its data has changed.", error)
        return mark
    keyed = hmac.new(key, fingerprint.encode(), "sha256").hexdigest()
    return mark | {"key": hashlib.sha256(key).hexdigest()[:16], "hash": keyed}


def has_changed(folder: Path, old: Mark | None, new: Mark) -> bool:
    if old and old["clients"] != new["clients"]:
        return True
    if old and old["key"] and old["key"] == new["key"]:
        return bool(old["hash"] != new["hash"])
    _LOGGER.warning(
        "%s was begun by another user, machine or release, so its data cannot be compared with "
        "this. Epsilon holds for each user who is in either.",
        folder,
    )
    return False
