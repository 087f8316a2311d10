"""Text as sequences for next-character prediction."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tff_fedavg.data.population import ArrayPopulation, Examples, FederatedData
from tflite_client.examples import PADDING, DataSpec

SEQUENCE_LENGTH = 80
VOCABULARY = ("<pad>", "<other>", "<start>", "<end>", "\n", *map(chr, range(32, 127)))
_PAD, _OTHER, _START, _END = range(4)
_CODES = {character: code for code, character in enumerate(VOCABULARY)}
SPEC = DataSpec((SEQUENCE_LENGTH,), len(VOCABULARY), (SEQUENCE_LENGTH,), VOCABULARY)


def encode(text: str) -> list[int]:
    return [_CODES.get(character, _OTHER) for character in unicodedata.normalize("NFC", text)]


def sequences(lines: Iterable[str]) -> Examples:
    """Runs the lines together between start and end marks, and cuts that into sequences."""
    codes = [code for line in lines for code in (_START, *encode(line), _END)]
    x, y = np.array(codes[:-1], np.int16), np.array(codes[1:], np.int32)
    padding = (0, -len(x) % SEQUENCE_LENGTH)
    return (
        np.pad(x, padding, constant_values=_PAD).reshape(-1, SEQUENCE_LENGTH),
        np.pad(y, padding, constant_values=PADDING).reshape(-1, SEQUENCE_LENGTH),
    )


def from_lines(
    train: Mapping[str, Sequence[str]], test: Mapping[str, Sequence[str]]
) -> FederatedData:
    def population(lines: Mapping[str, Sequence[str]]) -> ArrayPopulation:
        ids = sorted(lines)
        return ArrayPopulation.of_clients(ids, [sequences(lines[name]) for name in ids])

    return FederatedData(population(train), population(test) if test else None, SPEC)
