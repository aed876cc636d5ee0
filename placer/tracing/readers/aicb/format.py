"""Workloads that AICB generates: text for the SimAI simulator, or CSV for real clusters."""

from collections.abc import Sequence
from typing import IO

from placer.errors import InputError
from placer.files.text import decode
from placer.limits import MAX_DUMP_BYTES
from placer.tracing.readers.aicb import csv_workload, text_workload
from placer.tracing.readers.whole import head_text, read_whole
from placer.tracing.records import Format, Recording


def recognises(head: bytes) -> bool:
    text = head_text(head)
    return bool(text_workload.HEADER.search(text) or csv_workload.HEADER.search(text))


def read(stream: IO[bytes], source: str) -> list[Recording]:
    """Return a recording for the first rank of each pipeline stage."""
    text = decode(read_whole(stream, source, MAX_DUMP_BYTES), source)
    for syntax in (text_workload, csv_workload):
        if syntax.HEADER.search(text):
            recordings: list[Recording] = syntax.parse(text, source)
            return recordings
    raise InputError(f"{source} lacks the header line of an AICB workload; generate it again.")


def join(parts: Sequence[list[Recording]]) -> list[Recording]:
    if len(parts) > 1:
        raise InputError(
            f"{parts[0][0].source} and {parts[1][0].source} each describe a whole job; "
            "give one AICB workload."
        )
    return [recording for part in parts for recording in part]


FORMAT = Format("AICB workload", recognises, read, join)
