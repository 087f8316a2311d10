"""Short codes that stand for categories, so that their text need not leave. Codes.java agrees.

Two digits are ten bits of a hash: enough to tell a column's values apart, and shared by a
thousandth of all names. There is no salt. It would have to be public, and whoever chose a new one
for each run could collect ten more bits each time.
"""

import base64
import collections
import hashlib
from collections.abc import Collection

DIGITS = "0123456789abcdefghijklmnopqrstuv"
SHORTEST, _LONGEST = 2, 6
SHORT = [first + second for first in DIGITS for second in DIGITS]
_MOST_WITH_SHORT = 64
"""Beyond that, over 6% of all unknown values would pass for a known one."""


def of(key: str) -> str:
    """A value has each code that this begins with."""
    digest = hashlib.sha256(b"tff-fedavg category\0" + key.encode(errors="replace")).digest()
    return base64.b32hexencode(digest[:5])[:_LONGEST].decode().lower()


def telling_apart(keys: Collection[str]) -> list[str]:
    """For each key, the shortest code that no other of them has."""
    left, found = set(map(of, keys)), list[str]()
    for length in range(SHORTEST + (len(keys) > _MOST_WITH_SHORT), _LONGEST + 1):
        counts = collections.Counter(code[:length] for code in left)
        found += [code for code, count in counts.items() if count == 1]
        left = {code for code in left if counts[code[:length]] > 1}
    return sorted(found)


def is_code(text: object) -> bool:
    return isinstance(text, str) and SHORTEST <= len(text) <= _LONGEST and not text.strip(DIGITS)
