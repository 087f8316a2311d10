"""Dates as version 1 of the schema has them. Its models were trained on this reading.

Jan-21 is a day of 2000, GMT+0300 lies west, and two-digit years run from 1976 to 2075.
"""

import contextlib
import datetime
import re
import warnings

from dateutil import parser

from tflite_client.tables.dates import EPOCH, NOT_A_DATE, ORDER_IN_DOUBT, ORDERS, Fault

_NUMERIC = re.compile(r"(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d)(?!\d)")


class _Spellings(parser.parserinfo):
    def convertyear(self, year: int, century_specified: bool = False) -> int:
        return year if century_specified or year > 99 else 1976 + (year - 76) % 100


_SPELLINGS = _Spellings()


def days_of(cell: str, order: str | None, fault: Fault) -> float:
    parts, moment = _NUMERIC.match(text := cell.strip()), None
    if parts and not order and int(parts[1]) != int(parts[3]):
        raise fault(cell, ORDER_IN_DOUBT)
    with contextlib.suppress(ValueError, OverflowError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of a zone's name, which then counts as none.
        is_day_first = bool(parts) and order == ORDERS[0]
        if re.search(r"\d\d\D+\d|\d\D+\d\d|[a-z]{3}\D*\d\d", text, re.I):  # No bare number.
            moment = parser.parse(text, _SPELLINGS, default=EPOCH, dayfirst=is_day_first)
    # dateutil swaps a day and a month that fit only the other way round.
    if moment is None or (parts and moment.day != int(parts[1 if order == ORDERS[0] else 3])):
        raise fault(cell, NOT_A_DATE)
    elapsed = moment.replace(tzinfo=None) - (moment.utcoffset() or datetime.timedelta()) - EPOCH
    return elapsed.total_seconds() / 86400
