"""Finds the column that says whose row it is, where a person or a thing has several rows."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from tflite_client.tables import kinds
from tflite_client.tables.cells import Coded
from tflite_client.tables.options import header_key
from tflite_client.tables.sheets import Sheets

LEAST_GROUPS = 10
_NUMBERED = r"[ _.-]?(id|no\.?|nr|nbr|num|number|code|name|#)?"
_STUDIED = "patient|subject|participant|person|respondent|speaker|individual"
_PEOPLE = re.compile(
    rf"({_STUDIED}|customer|employee|student|member|user){_NUMBERED}|(full[ _.-]?)?name|mrn|ssn|pid"
)
_MOST_DISTINCT, _LARGEST_SHARE, _NEARLY_ALL = 0.98, 0.25, 0.9
ALIKE, _UNRELATED = 0.85, 0.5
_MOST_ROWS, _MOST_TRAITS = 20_000, 50


def names_a_person(name: str) -> bool:
    return bool(_PEOPLE.fullmatch(header_key(name)))


def names_a_studied_person(name: str) -> bool:
    """As opposed to a user, for whom the model is."""
    return bool(re.fullmatch(f"({_STUDIED}){_NUMBERED}|mrn", header_key(name)))


def _codes(values: np.ndarray) -> np.ndarray:
    """In the values' own order."""
    if values.dtype != object:
        return np.unique(values, return_inverse=True)[1]
    coded = Coded.of(values.tolist())
    return np.argsort(np.argsort(coded.values))[coded.codes]


def _lie_within(codes: np.ndarray, owners: np.ndarray) -> bool:
    pairs = len(np.unique(codes * (owners.max() + 1) + owners))
    return bool(_NEARLY_ALL * pairs <= codes.max() + 1)


def by_name(keys: Mapping[str, np.ndarray], owners: np.ndarray | None) -> str | None:
    """A person's, or else the id of a thing that belongs to one client. Of several, the finest."""
    found = []
    for name, own in keys.items():
        if not (known := own != "").any():
            continue
        sizes, is_person = np.bincount(codes := _codes(own[known])), names_a_person(name)
        least = 2 if is_person and kinds.names_people(name, own[known]) else LEAST_GROUPS
        is_thing = kinds.names_ids(name) and bool(sizes.max() <= _LARGEST_SHARE * sizes.sum())
        is_thing = is_thing and (owners is None or _lie_within(codes, owners[known]))
        if least <= len(sizes) <= _MOST_DISTINCT * sizes.sum() and (is_person or is_thing):
            found.append((is_person, len(sizes), name))
    return max(found)[2] if found else None


def _between(codes: np.ndarray, trait: np.ndarray) -> float:
    """The intraclass correlation. Whole numbers are classes, which count as one-hot."""
    sizes, count = np.bincount(codes), len(codes)
    if trait.dtype.kind == "f":
        total = np.square(centred := trait - trait.mean()).sum()
        within = total - (np.bincount(codes, centred) ** 2 / sizes).sum()
    else:
        pairs, counts = np.unique(codes * (trait.max() + 1) + trait, return_counts=True)
        within = count - (counts**2 / sizes[pairs // (trait.max() + 1)]).sum()
        total = count - np.square(np.bincount(trait)).sum() / count
    return float(1 - within / (count - len(sizes)) / (total / (count - 1)))


def _difference(trait: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """Between pairs of rows: 0 if none, and 1 if as much as between any two."""
    if trait.dtype.kind == "f":
        return float(np.square(trait[first] - trait[second]).mean() / (2 * trait.var()))
    chance = np.square(np.bincount(trait) / len(trait)).sum()
    return float((trait[first] != trait[second]).mean() / (1 - chance))


def _as_traits(columns: Collection[np.ndarray], rows: int = _MOST_ROWS) -> list[np.ndarray]:
    traits = []
    for values in (column[:rows] for column in list(columns)[:_MOST_TRAITS]):
        if values.dtype == object:
            traits.append(_codes(values))
        elif (known := np.isfinite(values)).any():
            traits.append(np.where(known, values, values[known].mean()).astype(float))
    return [trait for trait in traits if np.ptp(trait)]


def _label_columns(labels: np.ndarray | None) -> list[np.ndarray]:
    return [] if labels is None else list(labels.reshape(len(labels), -1).T)


def _is_whole(values: np.ndarray) -> bool:
    return values.dtype == object or bool((values[:100] % 1 == 0).all())


def by_content(
    candidates: Mapping[str, np.ndarray],
    features: Mapping[str, np.ndarray],
    labels: np.ndarray | None,
    owners: np.ndarray | None,
) -> str | None:
    """Whatever its name: rows that share its value are alike in ways that the value does not
    explain, as it would if it were a measure such as age."""
    found, traits = [], dict[str, list[np.ndarray]]()
    targets = _as_traits(_label_columns(labels))
    for name, values in list(candidates.items())[:_MOST_TRAITS]:
        if not _is_whole(values):
            continue
        count = (codes := _codes(values[:_MOST_ROWS])).max() + 1
        if not LEAST_GROUPS <= count <= len(codes) / 2:
            continue
        traits = traits or {n: _as_traits([v]) for n, v in list(features.items())[:_MOST_TRAITS]}
        others = [trait for other, own in traits.items() if other != name for trait in own]
        firsts = np.unique(codes, return_index=True)[1]
        fixed = [
            _difference(trait, firsts[:-1], firsts[1:]) > _UNRELATED
            and _between(codes, trait) > ALIKE
            for trait in (*targets, *others)
        ]
        has_label, share = any(fixed[: len(targets)]), sum(fixed) / max(len(fixed), 1)
        is_together = _NEARLY_ALL * np.count_nonzero(np.diff(codes)) < count
        if owners is not None and np.ptp(own := owners[:_MOST_ROWS]):
            is_together = is_together or _lie_within(codes, own)
        if sum(fixed) >= 2 and (
            (has_label or share >= 1 / 3) if is_together else (has_label and share >= 1 / 2)
        ):
            found.append((sum(fixed), count, name))
    return max(found)[2] if found else None


def find(
    rows: Sheets,
    unused: Collection[str],
    features: Mapping[str, np.ndarray],
    free: Collection[str],
    labels: np.ndarray | None,
) -> str | None:
    """Among the `unused` columns, and those `features` that are `free` to be given up."""
    coded = rows.coded_owners(strict=False)
    owners = coded.codes if coded else None
    named = (n for n in (*unused, *free) if names_a_person(n) or kinds.names_ids(n))
    keys = {n: rows.coded_keys(n).each() for n in named if n in unused or _is_whole(features[n])}
    if found := by_name(keys, owners):
        return found
    candidates = {name: features[name] for name in free}
    for name in list(unused)[:_MOST_TRAITS]:
        candidates[name] = keys[name] if name in keys else rows.coded_keys(name).each()
    return by_content(candidates, features, labels, owners)


def likeness(keys: np.ndarray, labels: np.ndarray | None) -> float:
    """The share of the labels' variance that lies between groups."""
    codes, targets = _codes(keys), _as_traits(_label_columns(labels), len(keys))
    if not targets or codes.max() + 1 == len(codes):
        return 0.0
    return max(float(np.mean([_between(codes, target) for target in targets])), 0.0)


def effective_rows(keys: np.ndarray, labels: np.ndarray | None) -> float:
    """How many independent rows these are worth to a model of new groups.

    It is Kish's formula with the correlation squared, since what varies within a group is still
    learned from every row.
    """
    if not (known := keys != "").any() or labels is None:
        return float(len(keys))
    size = known.sum() / len(set(keys[known].tolist()))
    return float(len(keys) / (1 + (size - 1) * likeness(keys[known], labels[known]) ** 2))
