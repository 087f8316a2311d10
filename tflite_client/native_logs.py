"""TensorFlow's and LiteRT's C++ print some lines whatever the log level."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator

_ONE_AT_A_TIME = threading.RLock()  # Or a thread could restore another's silence.


@contextlib.contextmanager
def quiet_stderr() -> Iterator[None]:
    """Drops what the process writes to stderr. Those libraries' errors also come as exceptions."""
    if sys.stderr is None:
        yield
        return
    with _ONE_AT_A_TIME:
        sys.stderr.flush()
        saved = os.dup(2)
        try:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), 2)
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
