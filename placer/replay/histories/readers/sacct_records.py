"""Splits sacct's output into records. It quotes nothing, so free text can hold anything."""

import io
import itertools
import operator
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from placer.errors import InputError
from placer.files.csv_rows import COMMENTED_OUT, Header, Rows, is_quoted, split_rows
from placer.files.tables import ADDED_UP, TOTALS, Table
from placer.files.text import PathLike
from placer.replay.histories.readers.listing import check_job_count

EXPORT = "sacct -aXDP -o JobID,Submit,Start,End,Elapsed,AllocTRES,NodeList,Account,Priority"
# What Open XDMoD asks of sacct, without a header.
_XDMOD = (
    "jobid jobidraw cluster partition qos account group gid user uid submit eligible start end "
    "elapsed exitcode state nnodes ncpus reqcpus reqmem reqtres alloctres timelimit nodelist "
    "jobname"
)
_FREE_TEXT = "jobname constraints submitline comment admincomment systemcomment workdir extra"
_TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d"
_ID = r"\d+(?:[_+.].*)?"
_TRES = r"(?:[\w/:.-]++=[^,|]*+,?)*+"
# The fields that are read, and what they look like.
_SHAPES = {
    **dict.fromkeys(("jobid", "jobidraw"), _ID),
    **dict.fromkeys(("submit", "start", "end"), rf"{_TIME}|\d{{9,10}}|Unknown|None"),
    **dict.fromkeys(("alloctres", "reqtres"), _TRES),
    "elapsed": r"[\d:.-]+",
    "priority": r"\d*",
    "nodelist": r"[\w\[\],.-]*|None assigned",
    **dict.fromkeys(("allocgres", "account", "qos"), r"\S*"),
}
_HEADER = re.compile(r'^[ "]*+[A-Za-z]\w*+"?([^\w\n"]++)(?=["\w]).*', re.MULTILINE)
_BETWEEN_TIMES = re.compile(rf"{_TIME}([^\w\n]{{1,8}})(?:{_TIME}|Unknown|None)")
# Between commas: a list of resources, or anything else with the commas in its brackets.
_CELL_WITH_COMMAS = re.compile(r"([^,=]++=[^,]*+(?:,[^,=]++=[^,]*+)*+|(?:\[[\d,-]*+\]|[^,])*+),")
_RULE = re.compile(r"-++(?: ++-++)++ *")


@dataclass(frozen=True)
class SacctColumns:
    titles: list[str]
    delimiter: str
    header: str  # blank if there is none
    first_line: int  # of the records, from 0


def find_layout(head: str) -> SacctColumns | None:
    """Find sacct's columns, or None if the text is not sacct's. Unknown titles are left empty."""
    lines = head.split("\n", 200)[:200]
    for number, line in enumerate(lines):
        if "jobid" in line.lower() and (found := _HEADER.match(line)):
            delimiter = found[1].strip(" ") or " "
            cells = line.split() if delimiter == " " else line.split(delimiter)
            titles = [cell.strip(' "').lower() for cell in cells]
            known = set(titles) & {*_SHAPES, "state", "jobname"}
            if len(known) > 1 and known & {"jobid", "jobidraw"}:
                return SacctColumns(titles, delimiter, line, number + 1)
    for number, line in enumerate(lines):
        if line[:1].isdigit() and (found := _BETWEEN_TIMES.search(line)):
            cells, titles = line.split(found[1]), _XDMOD.split()
            fits = len(cells) >= len(titles) and _is_aligned(cells, titles)
            return SacctColumns(titles if fits else [], found[1], "", number)
    return None


def split_records(text: str, path: PathLike, layout: SacctColumns) -> Table:
    """Split the text into a table of the fields that placer reads."""
    lines = text.split("\n")
    check_job_count(len(lines), path)
    wanted = {title: at for at, title in enumerate(layout.titles) if title in _SHAPES}
    pick = operator.itemgetter(*wanted.values())
    passed_over: dict[str, list[int]] = defaultdict(list)
    rows: Iterable[tuple[int, list[str]]]
    if layout.delimiter == " ":
        rows = _aligned_records(lines, path, layout)
    elif layout.header and is_quoted(text, layout.header, layout.delimiter):
        cells = next(split_rows([layout.header], layout.delimiter))
        header = Header(layout.first_line - 1, cells, layout.delimiter)
        rows = Rows(io.StringIO(text), path, header, range(1, len(cells)))
        passed_over = rows.passed_over
    else:
        rows = _delimited_records(lines, path, layout, passed_over)
    numbers, records = [], []
    for number, cells in rows:
        numbers.append(number)
        records.append(pick(cells))
    if records and records[-1][0].lower() in TOTALS:
        passed_over[ADDED_UP].append(numbers.pop())
        records.pop()
    if not records:
        raise InputError(f"{path} has a header but no rows; check sacct's --starttime.")
    columns = {
        title: pa.array([record[at] for record in records], pa.string())
        for at, title in enumerate(wanted)
    }
    return Table(path, columns, np.array(numbers), "line", passed_over, lines[-1])


def _body(lines: list[str], layout: SacctColumns) -> Iterator[tuple[int, str]]:
    return itertools.islice(enumerate(lines, start=1), layout.first_line, None)


def _aligned_records(
    lines: list[str], path: PathLike, layout: SacctColumns
) -> Iterator[tuple[int, list[str]]]:
    """Split sacct's output for the screen, where a row of dashes marks the columns."""
    rule = "".join(lines[layout.first_line : layout.first_line + 1])
    spans = [dashes.span() for dashes in re.finditer("-+", rule)]
    if not _RULE.fullmatch(rule) or len(spans) != len(layout.titles):
        raise InputError(f"{path} has no clear columns; export it with: {EXPORT}")
    for number, line in _body(lines, layout):
        if line.strip() and line not in (rule, layout.header):
            cells = [line[start:end].strip() for start, end in spans]
            for title, cell in zip(layout.titles, cells, strict=True):
                if cell.endswith("+") and title in _SHAPES and "." not in cells[0]:
                    raise InputError(
                        f"{path}, line {number}: sacct cut {title} short; export it with -P."
                    )
            yield number, cells


def _delimited_records(
    lines: list[str], path: PathLike, layout: SacctColumns, passed_over: dict[str, list[int]]
) -> Iterator[tuple[int, list[str]]]:
    titles, delimiter, width = layout.titles, layout.delimiter, len(layout.titles)
    free = [titles.index(title) for title in _FREE_TEXT.split() if title in titles]
    first, pending = 0, list[str]()
    for number, line in _body(lines, layout):
        cells = _CELL_WITH_COMMAS.findall(f"{line},") if delimiter == "," else line.split(delimiter)
        if pending:
            if len(cells) >= width:
                break
            pending += cells[1:]
            cells = pending
        else:
            first = number
            if line == layout.header or not any(cells) or line.isspace():
                continue
            if len(cells) >= width and titles[0].startswith("jobid") and line.startswith("#"):
                passed_over[COMMENTED_OUT].append(number)
                continue
            # A comment, or more of the last record's last field.
            if len(cells) == 1 and (line.lstrip().startswith("#") or {0, width - 1} & set(free)):
                continue
        pending = []
        if len(cells) < width:
            pending = cells
            if len(cells) - 1 not in free:
                break
        elif len(cells) == width:
            yield first, cells
        elif rejoined := _rejoined(cells, titles, free):
            yield first, rejoined
        else:
            pending = cells
            break
    if pending:
        raise InputError(
            f"{path}, line {first}: {len(pending):,} fields where {width} belong; "
            f"export it again with: {EXPORT}"
        )


def _rejoined(cells: list[str], titles: list[str], free: list[int]) -> list[str] | None:
    """Drop the cells that a delimiter inside a free-text field split off, if that aligns them."""
    extra = len(cells) - len(titles)
    if not any(cells[-extra:]) and _is_aligned(cells, titles):
        return cells
    tries = (cells[:at] + cells[at + extra :] for at in free)
    return next((record for record in tries if _is_aligned(record, titles)), None)


def _is_aligned(cells: list[str], titles: list[str]) -> bool:
    return all(
        re.fullmatch(_SHAPES[title], cell)
        for title, cell in zip(titles, cells, strict=False)
        if title in _SHAPES
    )
