"""SimAI's text workloads: a header, a row count, and one training step of one pipeline stage."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from placer.errors import InputError, counted, located, quoted, suggest
from placer.files.text import content_lines
from placer.limits import MAX_GPUS, MAX_TRACE_CALLS
from placer.tracing.readers.aicb.stages import AicbStage, degrees_of, known_word, whole_number
from placer.tracing.records import Operation, Recording
from placer.tracing.spelling import OPERATIONS

HEADER = re.compile(
    r'^[ \t"]*+(?:HYBRID_TRANSFORMER(?:_FWD_IN_BCKWD)?(?=[ \t,;"]++\w++ ?:)'
    r'|(?:MICRO|DATA)(?=[\s,;"]++\d++[\s,;"]++\S++[ \t,;"]++-1\b))',
    re.IGNORECASE | re.MULTILINE,
)
_WORD = re.compile(r'[^\s,;:"]+')
_TP = "model_parallel_npu_group"
_DEGREES = (_TP, "ep", "pp", "vpp", "ga", "all_gpus")
_KEYS = (*_DEGREES, "pp_comm", "checkpoints", "checkpoint_initiates")
_SUFFIXES = {"": None, "_ep": "ep", "_dp_ep": "expert-dp"}
_SPELLINGS = {
    word + suffix: (OPERATIONS[word], axis)
    for word in ("allreduce", "allgather", "reducescatter", "alltoall", "broadcast")
    for suffix, axis in _SUFFIXES.items()
}
_COLUMNS = 12
# Where each pass has its time, operation and bytes, and the group that it uses by default.
_PASSES = ((2, "tp"), (5, "tp"), (8, "dp"))


class _Call(NamedTuple):
    operation: Operation
    size: int
    axis: str


def parse(text: str, source: str) -> list[Recording]:
    lines = _lines_from_header(text)
    number, words = next(lines, (1, []))
    where = f"{source}, line {number}"
    with located(where):
        header = _settings(words[1:])
    calls, nanoseconds = _rows(lines, source)
    with located(where):
        stages = _stages(header, calls, source)
    for stage in stages:
        for call in calls:
            stage.collective(*call)
        if pp_comm := header.get("pp_comm"):
            for operation in ("send", "recv"):
                for direction in (1, -1):
                    stage.transfer(operation, pp_comm, direction, header["ga"])
        recording = stage.recording
        recording.notes += _notes(header, calls)
        recording.steps, recording.step_calls = 1, range(len(recording.calls))
        recording.compute_seconds = nanoseconds / 1e9 or None
    return [stage.recording for stage in stages]


def _lines_from_header(text: str) -> Iterator[tuple[int, list[str]]]:
    header = HEADER.search(text)
    first = text.count("\n", 0, header.start()) + 1 if header else 1
    for number, line in content_lines(text):
        if number >= first and (words := _WORD.findall(line.lower())):
            yield number, words


def _settings(words: list[str]) -> dict[str, int]:
    settings: dict[str, int] = {}
    rest = iter(words)
    for key in rest:
        if key.isdigit() and settings.get("checkpoints"):  # one of the rows that it lists
            continue
        if known_word(key, _KEYS, "setting") in settings:
            raise InputError(f"{key} is given twice; remove one.")
        bounds = (1, MAX_GPUS) if key in _DEGREES else ()
        settings[key] = whole_number(next(rest, ""), key, *bounds)
    return settings


def _rows(lines: Iterator[tuple[int, list[str]]], source: str) -> tuple[list[_Call], int]:
    """Return the calls in the order written, and the compute time in nanoseconds."""
    number, words = next(lines, (0, []))
    if not words:
        raise InputError(f"{source} is truncated, as it ends after its header; copy it again.")
    with located(f"{source}, line {number}"):
        declared = whole_number(" ".join(words), "the row count", 1, MAX_TRACE_CALLS)
    calls, nanoseconds, rows = [], 0, 0
    for number, words in lines:
        rows += 1
        with located(f"{source}, line {number}"):
            if len(words) != _COLUMNS:
                raise InputError(
                    f"the row has {counted(len(words), 'column')}, not {_COLUMNS}; correct it, "
                    "or copy the file again if it is truncated."
                )
            for at, axis in _PASSES:
                time = whole_number(words[at], f"the time in column {at + 1}")
                nanoseconds += time if time > 1 else 0  # 1 stands for a time not measured
                if words[at + 1] != "none":
                    calls.append(_call(words[at + 1], words[at + 2], axis))
    if rows != declared:
        raise InputError(
            f"{source} declares {counted(declared, 'row')} and holds {rows:,}; correct the count "
            "under its header, or copy the file again if it is truncated."
        )
    return calls, nanoseconds


def _call(word: str, size: str, default_axis: str) -> _Call:
    if word not in _SPELLINGS:
        advice = suggest(word, [*_SPELLINGS, "none"])
        raise InputError(f"{quoted(word.upper())} is not a known operation; {advice}")
    operation, axis = _SPELLINGS[word]
    return _Call(operation, whole_number(size, f"the size of {word.upper()}"), axis or default_axis)


def _stages(header: dict[str, int], calls: list[_Call], source: str) -> list[AicbStage]:
    tp, pp, ep = (header.get(key, 1) for key in (_TP, "pp", "ep"))
    if "all_gpus" not in header:
        if pp > 1 or ep > 1 or header.get("pp_comm"):
            raise InputError("ep, pp and pp_comm need the job's size; add all_gpus to the header.")
        return [AicbStage(source, 0, tp, None)]
    has_experts = any(call.size and call.axis in ("ep", "expert-dp") for call in calls)
    degrees = degrees_of(header["all_gpus"], tp, pp, ep, has_experts)
    if header.get("pp_comm") and "ga" not in header:
        raise InputError("pp_comm is sent once per micro batch; add their number, ga.")
    if (total := pp * len(calls) + 4 * (pp - 1) * header.get("ga", 1)) > MAX_TRACE_CALLS:
        raise InputError(
            f"the {pp:,} stages would make {total:,} calls, past the limit of "
            f"{MAX_TRACE_CALLS:,}; lower ga."
        )
    return [AicbStage(source, index, tp, degrees) for index in range(pp)]


def _notes(header: dict[str, int], calls: list[_Call]) -> Iterator[str]:
    if header.get("pp", 1) > 1:
        yield "A SimAI workload describes one pipeline stage, and every stage is taken to be alike."
        if header.get("pp_comm"):
            yield (
                "Each micro batch is taken to send pp_comm bytes once in each direction between "
                "stages; vpp is not read as interleaving, since AICB writes a stage's layers there."
            )
        else:
            yield "The header gives no pp_comm, so the workload holds no pipeline traffic."
    if header.get("checkpoints"):
        yield "Forward passes that the header's checkpoints repeat are counted once."
    if empty := sum(call.size == 0 for call in calls):
        yield f"The workload gives {counted(empty, 'call')} of each stage a size of 0."
