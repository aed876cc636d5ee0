"""The sample traces that come with placer, named as `sample:moe`."""

import os
from importlib import resources

from placer.errors import InputError, quoted, suggest
from placer.files.text import PathLike

_PREFIX = "sample:"


def resolve(path: PathLike) -> PathLike:
    """Return the installed folder that `sample:NAME` means, or any other path unchanged."""
    text = os.fspath(path)
    name = text.lower()
    if not name.startswith(_PREFIX) or os.path.lexists(text):
        return path
    folders = {
        _PREFIX + each.name: str(each)
        for each in resources.files("placer.traces").iterdir()
        if each.is_dir() and not each.name.startswith(("_", "."))
    }
    if name not in folders:
        raise InputError(f"There is no trace {quoted(text)}; {suggest(name, sorted(folders))}")
    return folders[name]
