"""Reads dates however they are spelled. A cell means the same on every device and in every year.

DateCells.java has the same grammar, which is why no library's guesses are used.
"""

import contextlib
import datetime
import re
from collections.abc import Callable, Mapping, Sequence

from tflite_client.tables.options import header_key

EPOCH = datetime.datetime(2000, 1, 1)
ORDERS = ("day_first", "month_first")
ORDER_IN_DOUBT = "is ambiguous; give --date_order=day_first or month_first"
NOT_A_DATE = "is not a date (see --date_order, --missing_values or --ignore_columns)"
Fault = Callable[[str, str], Exception]
"""From a cell and its problem to an error that names its place."""

_FIRST_YEAR = 1940
"""Of the hundred that two digits stand for."""
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<year>\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_THEN_A_TIME = r"(?:[ ,t]+(?P<time>\d\d?:.*))?"
_SPELLINGS = [
    re.compile(spelling, re.ASCII)
    for spelling in (
        rf"{_WEEKDAY}(?P<year>\d{{4}})[/.-](?P<month>\d\d?)[/.-](?P<day>\d\d?){_THEN_A_TIME}",
        rf"{_WEEKDAY}(?P<day>\d\d?)(?P<mark>[/.-])(?P<month>\d\d?)(?P=mark){_YEAR}{_THEN_A_TIME}",
        rf"{_WEEKDAY}{_DAY}[ .-]*{_MONTH}[ ,-]*{_YEAR}{_THEN_A_TIME}",
        rf"{_WEEKDAY}{_MONTH}[ -]*{_DAY}[ ,-]+{_YEAR}{_THEN_A_TIME}",
        rf"{_MONTH}[ -]*{_YEAR}",
        r"(?P<year>\d{4})-(?P<month>\d\d)",
    )
]
_PACKED = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:t?(\d\d)(\d\d)(\d\d)?z?|\.0+)?", re.ASCII)
_DAY_NUMBER = re.compile(r"[1-6]\d{4}([.,]\d+)?", re.ASCII)
_DAY_NUMBER_OF_EPOCH = 36526
_DATE_NAME = re.compile(
    r"(?<![a-z])(?<!to )(dates?|datetime|timestamp|day|month|dob|born|birthday|birthdate"
    r"|datum|fecha)(?![a-z])| (at|on)$"
)
_TIME = re.compile(
    r"(\d\d?):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)? ?"
    r"(?:(?:utc|gmt)? ?([+-])(1[0-4]|0?\d)(?::?([0-5]\d))?(?: [a-z]+)?|([a-z]+))?(?: ?\(.*\))?",
    re.ASCII,
)
_ZONES = {"z": 0, "ut": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2}
_ZONES |= {"eest": 3, "msk": 3, "jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}
_ZONES |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
"""Hours ahead of UTC. The American ones are as in RFC 5322; IST and BST each stand for several."""


def _parts(cell: str) -> dict[str, str] | None:
    text = header_key(cell)
    found = next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)), None)
    return found.groupdict("") if found else None


def looks_like_date(cell: str) -> bool:
    return _parts(cell) is not None


def _packed(cell: str) -> datetime.datetime | None:
    with contextlib.suppress(ValueError):
        if parts := _PACKED.fullmatch(cell.strip().lower()):
            return datetime.datetime(*map(int, parts.groups("0")))  # type: ignore[arg-type]
    return None


def names_dates(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_.-]", " ", name)
    return bool(_DATE_NAME.search(header_key(words)))


def is_date_in_digits(cell: str, is_named: bool) -> bool:
    """20240105; or a spreadsheet's 45296, which only the column's name can tell from a quantity."""
    return bool(_packed(cell) or (is_named and _DAY_NUMBER.fullmatch(cell.strip())))


def order_in(cells: Sequence[str], fault: Fault) -> str | None:
    """What the cells themselves show. Dates with points have the day first, if that fits."""
    shown: dict[str, str] = {}
    for cell in cells:
        if not cell[:4].isdecimal() and (parts := _parts(cell)) and "mark" in parts:
            first, second = int(parts["day"]), int(parts["month"])
            if first > 12 or second > 12 or parts["mark"] == ".":
                shown.setdefault(ORDERS[second > 12], cell)
    if len(shown) > 1:
        earlier, later = shown.values()
        raise fault(later, f"has its day and month in another order than '{earlier}'")
    return next(iter(shown), None)


def _seconds(cell: str, time: str, fault: Fault) -> float:
    """Since midnight in UTC."""
    if not (parts := _TIME.fullmatch(time)) or int(parts[1]) > (12 if parts[4] else 23):
        raise fault(cell, "has a time that does not exist")
    hour, minute, second, half, sign, hours, minutes, zone = parts.groups("")
    if zone and zone not in _ZONES:
        raise fault(cell, "has a time zone that is unknown or ambiguous; write it as in +05:30")
    ahead = int(f"{sign}1") * (60 * int(hours or 0) + int(minutes or 0)) + 60 * _ZONES.get(zone, 0)
    hour_of_day = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
    return 60 * (60 * hour_of_day + int(minute) - ahead) + float(second.replace(",", ".") or 0)


def _days(moment: datetime.datetime, seconds: float = 0) -> float:
    return ((moment - EPOCH).total_seconds() + seconds) / 86400


def days_of(cell: str, order: str | None, fault: Fault) -> float:
    """Since 2000 began. A time with a zone counts in UTC."""
    text = cell.strip()
    with contextlib.suppress(ValueError):
        if re.fullmatch(r"\d{4}-\d\d-\d\d([ T]([01]\d|2[0-3]):\d\d(:\d\d)?)?", text):
            return _days(datetime.datetime.fromisoformat(text))  # It is faster.
    if moment := _packed(text):
        return _days(moment)
    if _DAY_NUMBER.fullmatch(text):
        return float(text.replace(",", ".")) - _DAY_NUMBER_OF_EPOCH
    if not (parts := _parts(text)):
        raise fault(cell, NOT_A_DATE)
    year, day, name = int(parts["year"]), int(parts.get("day", 1)), parts["month"]
    month = int(name) if name.isdecimal() else _MONTHS.index(name[:3]) + 1
    if "mark" in parts and day != month:
        if not order:
            raise fault(cell, ORDER_IN_DOUBT)
        day, month = (day, month) if order == ORDERS[0] else (month, day)
    if len(parts["year"]) == 2:
        year = _FIRST_YEAR + (year - _FIRST_YEAR) % 100
    seconds = _seconds(cell, parts["time"], fault) if parts.get("time") else 0
    try:
        return _days(datetime.datetime(year, month, day), seconds)
    except ValueError:
        raise fault(cell, NOT_A_DATE) from None


def check_centuries(days: Mapping[str, float], mean: float, fault: Fault) -> None:
    """Among births 38 is no 2038, and among this century's dates 41 is no 1941."""
    first = _FIRST_YEAR + 90 if mean < 0 else _FIRST_YEAR
    start, end = (_days(datetime.datetime(year, 1, 1)) for year in (first, first + 10))
    for cell, day in days.items():
        if start <= day < end and len((_parts(cell) or {}).get("year", "")) == 2:
            raise fault(cell, "may be of either century; write the years with four digits")
