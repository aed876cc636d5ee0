"""AICB's CSV workloads: for each pipeline stage, a list of its ranks and a table of calls."""

import csv
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from placer.errors import InputError, located
from placer.files.text import content_lines
from placer.limits import MAX_GPUS
from placer.tracing.readers.aicb.stages import AicbStage, degrees_of, known_word, whole_number
from placer.tracing.records import POINT_TO_POINT, Operation, Recording
from placer.workload.parallelism import Parallelism

HEADER = re.compile(
    r"^(?=.{0,200}\bcomm[_ -]type\b)(?=.{0,200}\bmsg[_ -]size\b)[\w \t\",;|-]++(?:#|$)",
    re.IGNORECASE | re.MULTILINE,
)
_RANKS = re.compile(r'[",;\s]*+\[.{0,40}?rank ?\d', re.IGNORECASE)
_RANK_RUN = re.compile(r"rank ?(\d{1,7})(?: ?~ ?rank ?(\d{1,7}))?", re.IGNORECASE)
_TIME = re.compile(r"\d{1,18}(?:\.\d+)?")
_OPERATIONS: dict[str, Operation] = {
    "all_reduce": "all_reduce",
    "all_gather": "all_gather",
    "all_gather_into_tensor": "all_gather",
    "reduce_scatter": "reduce_scatter",
    "reduce_scatter_tensor": "reduce_scatter",
    "all_to_all": "all_to_all",
    "broadcast": "broadcast",
    "reduce": "reduce",
    "isend": "send",
    "irecv": "recv",
}
_AXES = {
    "tp_group": "tp",
    "dp_group": "dp",
    "pp_group": "pp",
    "ep_group": "ep",
    "ep_dp_group": "expert-dp",
    "ep_tp_group": "expert-tp-ep",
    "embedding_group": "embedding",
    "all": "all",
    "all_nodes": "all",
}
_DIRECTIONS = {"send_next": 1, "send_prev": -1, "recv_next": 1, "recv_prev": -1}


class _Row(NamedTuple):
    line: int
    operation: Operation
    size: int
    axis: str
    group_size: int | None
    direction: int  # to or from the next stage (1) or the previous (-1); 0 for a collective


@dataclass
class _Section:
    ranks: range | None = None
    rows: list[_Row] = field(default_factory=list)
    # How many rows come before each epoch_end. The first closes the initialisation.
    ends: list[int] = field(default_factory=list)
    nanoseconds: float = 0


def parse(text: str, source: str) -> list[Recording]:
    sections = _sections(text, source)
    sizes: dict[str, int] = {}
    for section in sections:
        if len(section.ends) < 2 or section.ends[-1] < len(section.rows):
            raise InputError(
                f"{source} is truncated, as a stage lacks the epoch_end row that closes its "
                "initialisation or a step; copy it again, or add the row."
            )
        for row in section.rows:
            if row.group_size and not row.direction:  # sends give a group size of 1
                sizes.setdefault(row.axis, row.group_size)
    with located(source):
        degrees = _degrees(sections, sizes)
    return [
        _record(section, AicbStage(source, index, sizes.get("tp", 1), degrees))
        for index, section in enumerate(sections)
    ]


def _sections(text: str, source: str) -> list[_Section]:
    sections: list[_Section] = []
    titles: list[str] = []
    separator = ","
    for number, line in content_lines(text):
        with located(f"{source}, line {number}"):
            if _RANKS.match(line):
                sections.append(_Section(_ranks(line)))
            elif HEADER.match(line):
                separator = max(",;\t|", key=line.count)
                titles = [re.sub("[ -]", "_", x).strip("_") for x in _cells(line, separator)]
                sections = sections or [_Section()]
            elif titles and any(cells := _cells(line, separator)):
                _add_row(sections[-1], dict(zip(titles, cells, strict=False)), number)
    if not sections:
        raise InputError(f"{source} has no table of calls; generate it again.")
    return sections


def _cells(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line.lower()], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        raise InputError("the row is not CSV; correct it.") from None
    return [cell.strip() for cell in cells]


def _ranks(line: str) -> range:
    """Parse a stage's ranks: `[rank0 ~ rank127]` or `[ pp_stage1: [rank16, rank17] ]`."""
    runs = [(int(first), int(last or first)) for first, last in _RANK_RUN.findall(line)]
    ranks = range(runs[0][0], runs[-1][1] + 1)
    if not ranks or [last + 1 for _, last in runs[:-1]] != [first for first, _ in runs[1:]]:
        raise InputError("the ranks of a stage must be consecutive; correct the list.")
    return ranks


def _add_row(section: _Section, cells: dict[str, str], line: int) -> None:
    kind = cells.get("comm_type", "").removeprefix("commtype.")
    if kind == "epoch_end":
        section.ends.append(len(section.rows))
    elif kind == "computation":
        if section.ends and _TIME.fullmatch(time := cells.get("elapsed_time", "")):
            section.nanoseconds += float(time)
    elif kind != "barrier":
        if "msg_size" not in cells:
            raise InputError("the row is cut short; copy the file again if it is truncated.")
        operation = _OPERATIONS[known_word(kind, _OPERATIONS, "comm_type value")]
        group = cells.get("comm_group", "").removeprefix("commgroup.")
        axis = _AXES[known_word(group, _AXES, "comm_group value")]
        members, direction = cells.get("comm_group_size", ""), 0
        if operation in POINT_TO_POINT:
            word = known_word(cells.get("additional", ""), _DIRECTIONS, "additional value")
            direction = _DIRECTIONS[word]
        stated = members not in ("", "none")
        group_size = whole_number(members, "comm_group_size", 1, MAX_GPUS) if stated else None
        size = whole_number(cells["msg_size"], "msg_size")
        section.rows.append(_Row(line, operation, size, axis, group_size, direction))


def _degrees(sections: list[_Section], sizes: dict[str, int]) -> Parallelism | None:
    tp, pp = sizes.get("tp", 1), len(sections)
    if sections[0].ranks:
        width = len(sections[0].ranks)
    elif "dp" in sizes:
        width = tp * sizes["dp"]
    elif pp == 1:
        return None
    else:
        width = 0
    for index, section in enumerate(sections):
        expected = range(index * width, (index + 1) * width)
        if section.ranks != expected and (section.ranks or pp > 1):
            raise InputError(
                f"stage {index} does not list the ranks that follow the last stage's; give "
                "stages of equal size, in order from rank 0."
            )
    ep = sizes.get("ep") or max(1, sizes.get("expert-tp-ep", 1) // tp)
    has_experts = any(axis.startswith("expert") for axis in sizes)
    return degrees_of(width * pp, tp, pp, ep, has_experts)


def _record(section: _Section, stage: AicbStage) -> Recording:
    recording = stage.recording
    for row in section.rows:
        with located(f"{recording.source}, line {row.line}"):
            if row.direction:
                if not stage.transfer(row.operation, row.size, row.direction):
                    raise _no_such_stage()
                continue
            members = stage.members(row.axis)
            if members and stage.rank not in members:
                raise InputError("only the first and last stage share embeddings; remove the row.")
            if members and row.group_size not in (None, len(members)):
                if row.axis == "pp":
                    raise _no_such_stage()
                raise InputError(
                    f"comm_group_size is {row.group_size:,}, but the rest of the file makes the "
                    f"{row.axis} group {len(members):,} ranks; correct it."
                )
            stage.collective(row.operation, row.size, row.axis)
    recording.steps = len(section.ends) - 1
    recording.step_calls = range(section.ends[0], section.ends[-1])
    recording.compute_seconds = section.nanoseconds / 1e9 or None
    return recording


def _no_such_stage() -> InputError:
    return InputError(
        "the row does not fit the pipeline stages in the file, which may be truncated; give "
        "every stage's table, each under a line such as [rank0 ~ rank15]."
    )
