"""Timestamps in any spelling. Which of day and month comes first is settled for a whole table."""

import contextlib
import functools
import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime, time

from placer.errors import InputError

UNKNOWN = ("", "Unknown", "None", "NaT", "N/A")
SERIAL_DAYS = (36_526, 55_153)  # how a spreadsheet stores the years 2000 to 2050
SERIAL = "it looks like a spreadsheet's serial date; format the column as dates and save it again"

_TIME = re.compile(
    r"(?:(?<=\d)t|\b)(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([ap]m)? ?(?:z|utc|gmt)? ?"
    r"([+-]\d\d(?::?\d\d)?)?"
)
_FILLER = re.compile(r"\b(?:mon|tue|wed|thu|fri|sat|sun|at)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b")
_CLEAR = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")
_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST = "%d %m", "%m %d", "%y %m"
_ORDERS = {
    _DAY_FIRST: ("%d %m %Y", "%d %m %y"),
    _MONTH_FIRST: ("%m %d %Y", "%m %d %y"),
    _YEAR_FIRST: ("%y %m %d",),
}
_EXAMPLE = "write it with the year first, as in 2024-03-01 14:30:00."

Orders = tuple[str, ...]


def possible_orders(cells: Iterable[str]) -> Orders:
    """Return the orders of day, month and year that most of these cells' dates allow."""
    dates = {_TIME.sub(" ", cell.lower()).strip() for cell in cells if cell not in UNKNOWN}
    days = {order: [day for x in dates if (day := _day(x, order))] for order in _ORDERS}
    most = max(map(len, days.values()))
    orders = [order for order, found in days.items() if len(found) == most]
    if _DAY_FIRST in orders and _MONTH_FIRST in orders and all("." in x for x in dates):
        orders.remove(_MONTH_FIRST)  # where dates have dots, the day comes first
    # Read in the wrong order, the days of 14/03/24 and 28/03/24 become decades.
    years = {order: [day.year for day in days[order]] or [0] for order in orders}
    near = [order for order in orders if max(years[order]) - min(years[order]) <= 1]
    return tuple(near or orders)


def moment(cell: str, orders: Orders = ()) -> float:
    """Read a timestamp as seconds since 1970, or NaN if unknown. Without a zone it is UTC."""
    if cell in UNKNOWN:
        return math.nan
    date = _TIME.sub(" ", cell.lower()).strip()
    orders = orders or possible_orders([date])
    days = sorted({day for order in orders if (day := _day(date, order))})
    if len(days) > 1:
        raise InputError(
            f"it is ambiguous, {days[0]:%d %b %Y} or {days[1]:%d %b %Y}, and no other date "
            f"settles it; {_EXAMPLE}"
        )
    if re.fullmatch(r"[345]\d{4}([.,]\d+)?", cell):
        raise InputError(f"{SERIAL}.")
    with contextlib.suppress(ValueError):
        (day,), (clock,) = days, _TIME.findall(cell.lower()) or [("0", ":00", "", "")]
        hour, rest, half, zone = clock
        hour = int(hour) % 12 + (12 if half == "pm" else 0) if half else int(hour)
        found = time.fromisoformat(f"{hour:02}{rest}{zone or 'Z'}")
        return datetime.combine(day, found).timestamp()
    raise InputError(f"it is no date, or has another order than the table's others; {_EXAMPLE}")


@functools.lru_cache(maxsize=2**14)
def _day(date: str, order: str) -> datetime | None:
    words = re.findall(r"[a-z]+|\d+", _FILLER.sub("", date[:100]))
    text = " ".join(word[:3] if word.isalpha() else word for word in words)
    for layout in (*_CLEAR, *_ORDERS[order]):
        with contextlib.suppress(ValueError):
            return datetime.strptime(text, layout).replace(tzinfo=UTC)
    return None
