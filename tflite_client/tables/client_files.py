"""A folder's files: which are data, whose each is, and which are for testing."""

import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from tflite_client.errors import FedAvgError

TRAIN, TEST, SPARE, IN_DOUBT = "train", "test", "spare", "in doubt"
_NOT_DATA = re.compile(
    r"(read[ _-]?me|licen[cs]e|copying|citation|notes?|description)\b.*|index|thumbs\.db"
    r"|.*\.(md|rst|names|pdf|docx?|html?|ini|py|ipynb|png|jpe?g|json|flags)",
    re.IGNORECASE,
)
_WORD = r"(?P<word>(?i:train|training|test|testing|val|valid|validation|dev))"
_SPLITS = [
    re.compile(rf"(?:(?P<client>.+?)(?:[ _.(-]+|(?<=[a-z])(?=[A-Z])))?{_WORD}\)?"),
    re.compile(rf"{_WORD}[ _.-]+(?P<client>.+)"),
]
_LOGGER = logging.getLogger(__name__)


class Role(NamedTuple):
    client: str
    part: str = TRAIN
    """`SPARE` is for validation beside a test file. `IN_DOUBT` may be a client or a test file."""


def data_files(folder: Path) -> list[Path]:
    shown = [path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "~$"))]
    files = [path for path in shown if path.is_file() and not _NOT_DATA.fullmatch(path.name)]
    if not files:
        raise FedAvgError(f"{folder} holds no tables.")
    if others := [path.name for path in shown if path not in files]:
        _LOGGER.info("%s: not read as data: %s.", folder, ", ".join(others)[:300])
    return files


def name_of(file: Path) -> str:
    """As in adult.data and adult.test, the extension may name the part."""
    return file.name if re.fullmatch(rf"\.{_WORD}", file.suffix) else file.stem


def _split(name: str) -> tuple[str, str]:
    """The client, and `train`, `test`, `val` or nothing."""
    if not (found := next(filter(None, (split.fullmatch(name) for split in _SPLITS)), None)):
        return name, ""
    word = found["word"].lower().removesuffix("ing")
    return found["client"] or "", word if word in (TRAIN, TEST) else "val"


def roles_of(names: Sequence[str]) -> list[Role]:
    """north_test, test_north and north.val belong to north, or to north_train."""
    splits = list(map(_split, names))
    trained = {client.casefold(): client or TRAIN for client, word in splits if word in ("", TRAIN)}
    tested = {client.casefold() for client, word in splits if word == TEST}
    is_split = any(word in (TEST, "val") and c.casefold() in trained for c, word in splits)

    def role(name: str, client: str, word: str) -> Role:
        owner = trained.get(client.casefold())
        if word in ("", TRAIN) or not trained:
            return Role(client or name if is_split else name)
        if owner or is_split or name.lower() in (TEST, "testing", "valid", "validation"):
            is_spare = word != TEST and client.casefold() in tested
            return Role(owner or client or TEST, SPARE if is_spare else TEST)
        return Role(name, IN_DOUBT if word == TEST else TRAIN)

    return [role(name, *split) for name, split in zip(names, splits, strict=True)]


def in_doubt(path: Path) -> FedAvgError:
    return FedAvgError(
        f"{path} may be a client, or test data. Name it as its client with _test added, or give it "
        "as --test_dataset. If it is a client, take the word test out of its name."
    )


def folder_roles(root: Path, names: Iterable[str]) -> dict[str, Role]:
    """For the folders in `root`, each of a client's images."""
    distinct = list(dict.fromkeys(names))
    roles = dict(zip(distinct, roles_of(distinct), strict=True))
    for name, role in roles.items():
        if role.part == IN_DOUBT:
            raise in_doubt(root / name)
    return roles
