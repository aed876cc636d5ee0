"""Reads what nccl-tests prints: where each rank ran, and the time of a call at each size."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from placer.errors import InputError, counted, quoted
from placer.files.text import PathLike, read_text, refuse_if_empty
from placer.limits import MAX_BENCHMARK_ROWS
from placer.workload.traffic.collectives import Operation, bytes_sent

OPERATIONS: dict[str, Operation] = {
    "all_reduce": "all_reduce",
    "all_gather": "all_gather",
    "reduce_scatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "sendrecv": "shift",
}

_LONGEST_LINE = 1000
# Open MPI's tag can land anywhere. Slurm's label and a log's time stamp start a line.
_TAG = re.compile(r"\[\d+,\d+\]<std(?:out|err)>:|^\s*\d+: |^\d{4}-\d\d-\d\dt\S+ ", re.I)
_NCCL_LOG = re.compile(
    r"(?:[a-z][\w.-]{0,252})?:\d+:\d+ \[\d+\] (?:\S+ ){0,2}NCCL (?:INFO|WARN).*|NCCL version \d.*",
    re.I,
)
_NAME = re.compile(r"collective\s+test\s+starting\s*:\s*(?:\S*/)?(\w+?)(?:_perf\w*)?\b", re.I)
_SETTINGS = re.compile(r"#\s*nthread\s+\d", re.I)
_RANK = re.compile(
    r"#\s*rank\s+(\d{1,9})\s+(?:group\s+(\d{1,9})\s+)?pid\s+\d+\s+on\s+(\S+)\s+"
    r"device\s+(\d{1,4})\s+\[[^\]]*\]\s*(.*)",
    re.I,
)
_TITLES = re.compile(r"#\s*size\s+count\s+type\s", re.I)
_ROW = re.compile(r"[\d.,+-]+\s+[\d.,+-]+\s+(?:u?int|b?float|half|double|f8|fp8|char)", re.I)
_FAILURE = re.compile(
    r"test\s+(?:(?:nccl|cuda)\s+)?(?:failure|timeout)|out\s+of\s+bounds.*failed", re.I
)
_AVERAGE = re.compile(r"#\s*avg\s+bus\s+bandwidth\s*:\s*(\d+(?:\.\d*)?(?:e[+-]\d\d)?)", re.I)


class Rank(NamedTuple):
    host: str
    device: int
    group: int  # NCCL_TESTS_SPLIT runs several communicators at once
    gpu: str


class SizeResult(NamedTuple):
    """The out-of-place figures. `size` is the whole buffer, and bandwidths are in GB/s."""

    size: int
    seconds: float
    algbw: float
    busbw: float


@dataclass(frozen=True)
class NcclTest:
    where: str
    name: str  # the program without `_perf`; if the output leaves it open, "a or b"
    ranks: tuple[Rank, ...]
    rows: tuple[SizeResult, ...]
    average_busbw: float

    @property
    def operation(self) -> Operation | None:
        return OPERATIONS.get(self.name)

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(rank.host for rank in self.ranks))


class _Line(NamedTuple):
    number: int
    row: SizeResult
    reduces: bool
    has_root: bool
    checks_in_place: bool | None  # None if the output does not tell
    time_rounding: float  # relative

    def agrees_with(self, name: str, members: int) -> bool:
        """Return whether the printed busbw matches this collective's bytes over the time."""
        expected = bytes_sent(OPERATIONS[name], members, self.row.size) / self.row.seconds / 1e9
        slack = 0.006 + expected * (self.time_rounding + 1e-4)
        return abs(self.row.busbw - expected) <= slack


@dataclass
class _Draft:
    start: int
    hint: str  # what came before the test, which may hold its command
    name: str = ""
    has_settings: bool = False
    titles: list[str] = field(default_factory=list)
    ranks: dict[int, Rank] = field(default_factory=dict)
    lines: list[_Line] = field(default_factory=list)


def read_nccl_tests(path: PathLike) -> list[NcclTest]:
    """Return every test in the file, refusing one that failed or was cut short."""
    text = read_text(path)
    refuse_if_empty(text, path)
    tests: list[NcclTest] = []
    draft, hint, rows = None, Path(path).name, 0
    for number, line in _lines(text):
        where = f"{path}, line {number}"
        if _FAILURE.search(line):
            raise InputError(
                f"{where}: the test failed with {quoted(line)}; mend the cause and run it again."
            )
        named, settings, rank = _NAME.search(line), _SETTINGS.match(line), _RANK.match(line)
        if draft and (named or (settings and draft.has_settings)):
            raise _cut_short(draft, path)
        if not draft:
            if not (named or settings or rank or _TITLES.match(line)):
                hint = line if "_perf" in line.lower() and not line.startswith("#") else hint
                continue
            draft = _Draft(number, hint, named[1].lower() if named else "")
        if settings:
            draft.has_settings = True
        elif rank:
            found = Rank(rank[3], int(rank[4]), int(rank[2] or 0), rank[5])
            if draft.ranks.setdefault(int(rank[1]), found) != found:
                raise InputError(f"{where}: rank {rank[1]} is listed twice; give each run a file.")
        elif _TITLES.match(line):
            draft.titles = line.lower().split()
        elif _ROW.match(line):
            if (rows := rows + 1) > MAX_BENCHMARK_ROWS:
                raise InputError(f"{path} has over {MAX_BENCHMARK_ROWS:,} results; give fewer.")
            draft.lines.append(_result(line, draft.titles, number, where))
        elif average := _AVERAGE.match(line):
            tests.append(_finished(draft, float(average[1]), path))
            draft, hint = None, Path(path).name
    if draft:
        raise _cut_short(draft, path)
    if not tests:
        raise InputError(
            f"{path} is not nccl-tests output; give all that a program such as all_reduce_perf "
            "prints, with its # lines."
        )
    return tests


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield numbered lines without launchers' tags, rejoined where NCCL's log cut into them."""
    begun = ""
    for number, whole in enumerate(text.split("\n"), 1):
        line = _TAG.sub("", whole[:_LONGEST_LINE])
        if "nccl " in line.lower() and (logged := _NCCL_LOG.search(line)):
            before = line[: logged.start()]
            begun = before + " " if _ROW.match(before.strip()) else begun
        elif line := (begun + line).strip():
            begun = ""
            yield number, line


def _cut_short(draft: _Draft, path: PathLike) -> InputError:
    return InputError(
        f"{path}, line {draft.start}: the test that starts here stops after "
        f"{counted(len(draft.lines), 'size')}, with no `Avg bus bandwidth` line; run it to the "
        "end, or remove it from the file."
    )


def _result(line: str, titles: list[str], number: int, where: str) -> _Line:
    if "time" not in titles:
        raise InputError(
            f"{where}: no `# size count type ... time` line comes before this result; keep the "
            "# lines, and run the test without -C."
        )
    size, _, _, *cells = line.lower().split()
    reduction = cells.pop(0) if cells and cells[0].isalpha() else "none"
    root = cells.pop(0) if cells and "root" in titles else "-1"
    half = 8 if "i_min" in titles else 4
    try:
        wrong = [0 if cell == "n/a" else float(cell) for cell in (cells[3], cells[half + 3])]
        row = SizeResult(int(size), float(cells[0]) / 1e6, float(cells[1]), float(cells[2]))
        if not (0 <= row.size < 2**60 and row.seconds >= 1e-9 and math.isfinite(sum(row))):
            raise ValueError
    except (ValueError, IndexError):
        raise InputError(
            f"{where}: {quoted(' '.join(line.split()), 90)} is not a whole result with a size, "
            "times and bandwidths; copy the output again, or remove the line."
        ) from None
    # The old `error` column is a rounding difference, not a count.
    if "#wrong" in titles and any(wrong):
        raise InputError(
            f"{where}: the test got {max(wrong):,.0f} wrong values at {row.size:,} bytes, so data "
            "was corrupted; find the faulty GPU or link and run it again."
        )
    digits, _, exponent = cells[0].partition("e")
    last_digit = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
    rounding = min(last_digit / float(cells[0]), 0.05)
    tells = cells[3] != "n/a" and "#wrong" in titles
    checks_in_place = cells[half + 3] != "n/a" if tells else None
    return _Line(number, row, reduction != "none", root != "-1", checks_in_place, rounding)


def _finished(draft: _Draft, average: float, path: PathLike) -> NcclTest:
    where, count = f"{path}, line {draft.start}", len(draft.ranks)
    missing = next(rank for rank in range(count + 1) if rank not in draft.ranks)
    if missing < count or not count or not draft.lines:
        lacks = f"`# Rank {missing}` line" if draft.lines else "results"
        raise InputError(f"{where}: the test that starts here has no {lacks}; give all its output.")
    ranks = tuple(draft.ranks[rank] for rank in range(count))
    members, *others = set(Counter(rank.group for rank in ranks).values())
    if others:
        raise InputError(f"{where}: the test's groups differ in size; split the ranks evenly.")
    name = draft.name or _inferred_name(draft, members)
    can_check = name in OPERATIONS and members > 1
    for line in draft.lines:
        if can_check and not line.agrees_with(name, members):
            raise InputError(
                f"{path}, line {line.number}: {line.row.size:,} bytes in "
                f"{line.row.seconds * 1e6:,.2f} us is not a busbw of {line.row.busbw:g} for {name} "
                f"on {members:,} ranks; give the output unedited, with every `# Rank` line."
            )
    return NcclTest(where, name, ranks, tuple(line.row for line in draft.lines), average)


def _inferred_name(draft: _Draft, members: int) -> str:
    """Infer the collective from the columns and busbw, for versions that print no name."""
    line = max(draft.lines, key=lambda line: line.row.busbw)
    if line.has_root:
        return "a collective with a root"
    names = ["all_reduce", "reduce_scatter"] if line.reduces else ["all_gather", "alltoall"]
    names = [name for name in (*names, "sendrecv") if line.agrees_with(name, members)]
    if "redop" not in draft.titles:
        names = [name for name in names if name != "alltoall"]
    if len(names) > 1 and line.checks_in_place is not None:
        # These two have no in-place form to check.
        names = [x for x in names if (x in ("alltoall", "sendrecv")) != line.checks_in_place]
    hint = re.sub(r"[-_]", "", draft.hint.lower())
    hinted = [name for name in names if name.replace("_", "") in hint]
    return " or ".join(hinted or names) or "an unknown collective"
