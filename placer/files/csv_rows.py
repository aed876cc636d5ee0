"""Finds a text table's header, and tells its rows from its comments."""

import csv
import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from placer.errors import InputError
from placer.files.text import PathLike
from placer.limits import MAX_CELL_CHARACTERS

if TYPE_CHECKING:
    from _csv import Reader

Columns = Mapping[str, Sequence[str]]  # each column's name, and its other accepted titles

COMMENTED_OUT = "was commented out"
ABOVE_HEADER = "stood above the header"
_FORMULA_STARTS = ("=", "+", "-", "@")
_SEPARATORS = (",", ";", "\t", "|", " ")
_HEADER_SEARCH_LINES = 200
_HEADER_SEARCH_CHARACTERS = 200_000
_ERROR_CELL = re.compile(r"#(?:N/A|[A-Z/0]{3,}[!?]|#+)")  # as a spreadsheet shows one
_RULE = re.compile(r"[\s|:+=-]*+")
_END_COMMENT = re.compile(r"(?:^|\s)#(?:\s|$)")


class Header(NamedTuple):
    line: int  # where it starts, from 0
    cells: list[str]
    separator: str

    @property
    def titles(self) -> list[str]:
        return [fold_title(_END_COMMENT.split(cell)[0]) for cell in self.cells]


def split_rows(lines: Iterable[str], separator: str, strict: bool = False) -> "Reader":
    """Return a CSV reader over the lines. A quoted cell may span lines."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    if separator == " ":
        lines = (line.replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def is_quoted(text: str, header: str, separator: str) -> bool:
    """Return whether Slurm's output, which quotes nothing, was quoted by a spreadsheet."""
    has_quotes = separator in ",;\t" and (f'{separator}"' in text or '\n"' in text)
    return len(separator) == 1 and (has_quotes or '"' in header)


def fold_title(title: str) -> str:
    return re.sub(r"[\s-]+", "_", title.strip().lower())


def names_by_title(columns: Columns) -> dict[str, str]:
    return {title: name for name, others in columns.items() for title in (name, *others)}


def find_header(text: str, required: Columns) -> Header | None:
    """Return the first of the top lines that names all these columns."""
    names = names_by_title(required)
    head = [f"{line}\n" for line in text[:_HEADER_SEARCH_CHARACTERS].split("\n")]
    head = head[:_HEADER_SEARCH_LINES]
    # NumPy writes the header as a comment; such a line counts only if there is no other.
    for at in sorted(range(len(head)), key=lambda at: head[at].lstrip().startswith("#")):
        for separator in _SEPARATORS:
            cells = next(split_rows([head[at].lstrip("# "), *head[at + 1 :]], separator))
            if separator == " ":
                cells = list(itertools.takewhile(lambda cell: cell not in ("#", ""), cells))
            header = Header(at, cells, separator)
            if set(required) <= set(map(names.get, header.titles)):
                return header
    return None


class Rows:
    """Iterates over a table's rows, giving each one's line number and one cell for each title.

    `#` is text, except where it opens a line or follows a row and cannot be part of a cell.
    """

    def __init__(
        self, lines: Iterator[str], path: PathLike, header: Header, free_text: Collection[int]
    ) -> None:
        self.passed_over: dict[str, list[int]] = defaultdict(list)  # lines that look like rows
        self.last_line = ""
        self._lines, self._path, self._header, self._free_text = lines, path, header, free_text
        self._titles = header.titles
        self._row: list[str] = []  # the lines of the row being read
        self._first = self._short_rows = 0

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        titles, row = self._titles, self._row
        width, first_title = len(titles), self._header.cells[0].strip().lower()
        reader = split_rows(self._without_comments(), self._header.separator)
        try:
            next(reader)
            row.clear()
            for cells in reader:
                is_plain = len(cells) == width and len(row) == 1 and "#" not in row[0]
                if is_plain and cells[0][:1].isalnum() and cells[0].lower() != first_title:
                    yield self._first, cells
                elif fitted := self._fitted(cells):
                    yield self._first, fitted
                row.clear()
        except csv.Error:
            raise self._open_quote() from None

    def _without_comments(self) -> Iterator[str]:
        row, header, line = self._row, self._header, ""
        for number, line in enumerate(itertools.islice(self._lines, header.line), start=1):
            if header.separator != " " and not line.startswith("#") and self._is_full(line):
                self.passed_over[ABOVE_HEADER].append(number)
        self._first = header.line + 1
        row.append(next(self._lines).lstrip("# "))
        yield row[0]
        for number, line in enumerate(self._lines, start=header.line + 2):
            if not row:
                self._first = number
                if "#" in line and self._is_comment(line):
                    continue
            row.append(line)
            yield line
        self.last_line = line
        if row:
            raise self._open_quote()

    def _is_full(self, line: str) -> bool:
        """Return whether a line has a cell for each title, and a number in one of them."""
        cells = next(split_rows([line], self._header.separator))
        return len(cells) == len(self._titles) and any(cell.strip().isdigit() for cell in cells)

    def _is_comment(self, line: str) -> bool:
        if not line.lstrip(" ").startswith("#"):
            return False
        first, *others = next(split_rows([line], self._header.separator))
        is_spaced, width = self._header.separator == " ", len(self._titles)
        if not "".join(others).strip() and "\n" not in "".join(others):
            return True
        if _ERROR_CELL.fullmatch(first) and not is_spaced and first != "##":
            return False
        fits = len(others) + 1 >= width or "\n" in others[-1]
        fits = fits and not "".join(others[width - 1 :]).strip()
        if fits and 0 in self._free_text and first.lstrip("#")[:1].strip():
            return False
        has_number = any(cell.strip().isdigit() for cell in others)
        is_row = (has_number and len(others) >= width - 1) if is_spaced else (has_number or fits)
        if is_row:
            self.passed_over[COMMENTED_OUT].append(self._first)
        return True

    def _fitted(self, cells: list[str]) -> list[str] | None:
        """Fit a row to the header's width, or give None for a blank, rule, comment or header."""
        if len(self._row) > 1:
            # A stray quote would swallow the rows up to the next one; strictness shows that.
            list(split_rows(self._row, self._header.separator, strict=True))
        filled = [cell for cell in cells if cell.strip()]
        if _RULE.fullmatch("".join(filled)) or (len(filled) == 1 and filled[0].startswith("#")):
            return None
        width = len(self._titles)
        if [fold_title(cell) for cell in cells[:width]] == self._titles:
            return None
        cells = self._before_comment(cells)
        if "".join(cells[width:]).strip():
            raise self._refuse(
                f"{len(cells)} cells under {width} column titles; quote any cell that holds the "
                "separator."
            )
        if len(cells) < width:
            is_last = not self._row[-1].endswith("\n") and "#" not in self._row[-1]
            if is_last and not self._short_rows and self._first > _HEADER_SEARCH_LINES:
                raise self._refuse("the file ends in the middle of this row; copy it again.")
            self._short_rows += 1
        return (cells + [""] * width)[:width]

    def _before_comment(self, cells: list[str]) -> list[str]:
        width, is_spaced = len(self._titles), self._header.separator == " "
        for at, cell in enumerate(cells):
            if cell.startswith("#") and (at >= width or (is_spaced and cell == "#")):
                return cells[:at]
            is_last = at >= min(width, len(cells)) - 1
            if is_last and at not in self._free_text and (found := _END_COMMENT.search(cell)):
                return [*cells[:at], cell[: found.start()]]
        return cells

    def _open_quote(self) -> InputError:
        return self._refuse(
            "a quote opens a cell and is not closed at its end; close it, or copy the file again "
            "if it is cut short."
        )

    def _refuse(self, problem: str) -> InputError:
        return InputError(f"{self._path}, line {self._first}: {problem}")


def as_text_cell(name: str) -> str:
    """Escape a name so that a spreadsheet will not run it as a formula."""
    return f"'{name}" if name.startswith(_FORMULA_STARTS) else name


def from_text_cell(cell: str) -> str:
    """Undo `as_text_cell`."""
    return cell.removeprefix("'") if cell[1:].startswith(_FORMULA_STARTS) else cell
