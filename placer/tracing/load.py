"""`load_trace`."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from placer.errors import InputError
from placer.files.documents import validate
from placer.files.text import PathLike
from placer.tracing.input.reading import read_recordings
from placer.tracing.overrides import Overrides
from placer.tracing.samples import resolve
from placer.tracing.saved import is_parquet, read_saved
from placer.tracing.summarising import summarise
from placer.tracing.trace import build_workload
from placer.workload.workload import Workload


def load_trace(
    paths: PathLike | Iterable[PathLike],
    gpus: int | None = None,
    *,
    steps: float | None = None,
    tp: int | None = None,
    pp: int | None = None,
    dp: int | None = None,
    cp: int | None = None,
    ep: int | None = None,
    etp: int | None = None,
    vpp: int | None = None,
    order: str | None = None,
    element_bytes: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Workload:
    """What a job sent, from files, folders, globs and archives. `gpus` scales its DP size.

    `progress` is called with the bytes read so far and in all.
    """
    arguments = locals()
    given = {
        name: arguments[name] for name in Overrides.model_fields if arguments[name] is not None
    }
    overrides = validate(Overrides, given, None)
    sources = list(map(resolve, [paths] if isinstance(paths, str | os.PathLike) else paths))
    if not sources:
        raise InputError("--trace needs a file, folder or glob; give one.")
    if len(sources) == 1 and is_parquet(sources[0]):
        saved = read_saved(sources[0])
        earlier = saved.overrides.model_dump()
        summary, overrides = saved.summary, validate(Overrides, earlier | given, None)
    else:
        found = read_recordings(sources, scheduler=scheduler, progress=progress)
        summary = summarise(found.by_format, found.notes, overrides)
    named = sources[0] if len(sources) == 1 else os.path.commonpath(map(os.path.abspath, sources))
    path = Path(os.path.abspath(named))
    name = next((each.name for each in (path, *path.parents) if each.exists()), "")
    return build_workload(name or "trace", summary, overrides)
