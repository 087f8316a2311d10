"""The error that users can act on, shared by the simulator and the device client."""

import contextlib
import logging
from collections.abc import Iterator
from os import PathLike


class FedAvgError(Exception):
    """Bad input or a failing resource. The message names the cause; no traceback is needed."""


class DivergedError(FedAvgError):
    """Training produced NaN or infinity."""


class UnfitError(FedAvgError):
    """A site's data does not fit the run. The server may hear the reason and the column."""

    def __init__(self, message: str, reason: str = "cells", column: str = "") -> None:
        super().__init__(message)
        self.reason, self.column = reason, column


class LeftOutError(Exception):
    """The round goes on without this client, which checks in again."""


def first_line(error: BaseException) -> str:
    """The gist of another library's error, to quote in one of ours."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, KeyError):
        return f"it lacks {error}"
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return lines[0][:300] if lines else type(error).__name__


@contextlib.contextmanager
def reading(path: str | PathLike[str], kind: str) -> Iterator[None]:
    """Names the file when a parser fails on it. Parsers raise all sorts on damaged input."""
    try:
        yield
    except FedAvgError:
        raise
    except Exception as error:
        raise FedAvgError(f"Cannot read {path} as {kind}: {first_line(error)}") from error


def refuse_newer(source: str | PathLike[str], version: int, newest: int) -> None:
    """Every stored format has a version, and `newest` is the last that this release reads."""
    if version > newest:
        raise FedAvgError(f"{source} is from a newer tff-fedavg. Upgrade to open it.")


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """For a look at something that will be read again, with its notices, if it is used."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
