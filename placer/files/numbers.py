"""Numbers as people and spreadsheets spell them."""

import math
import re
from collections.abc import Sequence

# Either a decimal mark or a thousands separator.
AMBIGUOUS = r"^[1-9]\d{0,2}[.,]\d{3}$"
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?:([,.' _\u2009\u2019])\d{3})(?:\1\d{3})*(?:(?!\1)[.,]\d+)?"
)


def read_numbers(cells: Sequence[str], is_whole: bool) -> list[float | None]:
    """Parse a column's cells, giving NaN for what is no number and None for an ambiguous one."""
    ambiguous = set(filter(re.compile(AMBIGUOUS).match, cells))
    clear = (cell for cell in cells if cell not in ambiguous) if ambiguous else ()
    marks = {_decimal_mark(cell) for cell in clear if not math.isnan(read_number(cell))} - {""}
    return [
        _read_ambiguous(cell, marks, is_whole) if cell in ambiguous else read_number(cell)
        for cell in cells
    ]


def read_number(cell: str) -> float:
    """Parse a cell, giving NaN if it is no number. `1,500` is read as 1500."""
    if grouped := _GROUPED.fullmatch(cell := cell.replace("\u2212", "-")):
        cell = cell.replace(grouped[1], "")
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def _decimal_mark(cell: str) -> str:
    """Return the decimal mark that a cell shows its column to use, or ""."""
    if (grouped := _GROUPED.fullmatch(cell)) and grouped[1] in ".,":
        return "." if grouped[1] == "," else ","
    return next((mark for mark in ".," if mark in cell), "")


def _read_ambiguous(cell: str, marks: set[str], is_whole: bool) -> float | None:
    decimal = float(cell.replace(",", "."))
    if len(marks) == 1:
        return decimal if cell[-4] in marks else read_number(cell)
    return read_number(cell) if is_whole and not decimal.is_integer() else None
