"""`load_trace`."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Unpack

from placer.errors import InputError
from placer.files.documents import validate
from placer.files.text import PathLike
from placer.keywords import given_keywords, options_from
from placer.tracing.input.reading import read_recordings
from placer.tracing.overrides import TraceOptions
from placer.tracing.samples import resolve
from placer.tracing.saved import is_parquet, read_saved
from placer.tracing.summarising import summarise
from placer.tracing.trace import build_workload
from placer.workload.settings import DegreeKeywords
from placer.workload.workload import Workload


def load_trace(
    paths: PathLike | Iterable[PathLike],
    gpus: int | None = None,
    *,
    steps: float | None = None,
    element_bytes: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[int, int], None] | None = None,
    **keywords: Unpack[DegreeKeywords],
) -> Workload:
    """What a job sent, from files, folders, globs and archives. `gpus` scales its DP size.

    `progress` is called with the bytes read so far and in all.
    """
    numbers = {"gpus": gpus, "steps": steps, "element_bytes": element_bytes}
    overrides = options_from(TraceOptions, given_keywords(keywords, DegreeKeywords) | numbers)
    sources = list(map(resolve, [paths] if isinstance(paths, str | os.PathLike) else paths))
    if not sources:
        raise InputError("--trace needs a file, folder or glob; give one.")
    if len(sources) == 1 and is_parquet(sources[0]):
        saved = read_saved(sources[0])
        earlier, given = saved.overrides.model_dump(), overrides.model_dump(exclude_unset=True)
        summary, overrides = saved.summary, validate(TraceOptions, earlier | given, None)
    else:
        found = read_recordings(sources, scheduler=scheduler, progress=progress)
        summary = summarise(found.by_format, found.notes, overrides)
    named = sources[0] if len(sources) == 1 else os.path.commonpath(map(os.path.abspath, sources))
    path = Path(os.path.abspath(named))
    name = next((each.name for each in (path, *path.parents) if each.exists()), "")
    return build_workload(name or "trace", summary, overrides)
