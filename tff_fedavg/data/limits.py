"""Refuses data that is too large, before reading it."""

import psutil

from tflite_client.errors import FedAvgError

MAX_CLASSES = 100_000


def require_memory(size: float, source: object) -> None:
    """Data held in memory may take half of what is free, since loading makes a copy."""
    limit = psutil.virtual_memory().available / 2
    if size > limit:
        raise FedAvgError(
            f"{source} needs {size / 2**30:,.1f} GiB in memory; the limit is half of the free "
            f"memory, {limit / 2**30:,.1f} GiB. Use less data, or TFF's SQLite format, which is "
            "read a client at a time."
        )
