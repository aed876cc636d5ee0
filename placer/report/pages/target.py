"""Where a report may be written. Commands ask before they start their work."""

import os
from pathlib import Path

from placer.errors import InputError
from placer.files.text import PathLike

# Every report starts like this.
OPENING = '<!doctype html>\n<html lang="en" data-generator="placer">'


def check_report_path(path: PathLike, flag: str) -> Path:
    """Refuses a path that cannot be written, or that holds anything but an earlier report."""
    target = Path(path)
    if target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{flag} {path} must end in .html.")
    if os.path.isdir(target):
        raise InputError(f"{path} is a folder; choose another {flag}.")
    nearest = next(parent for parent in target.absolute().parents if os.path.exists(parent))
    if not os.path.isdir(nearest):
        raise InputError(f"{nearest} is a file, not a folder; choose another {flag}.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write to {nearest}; choose another {flag}.")
    if os.path.lexists(target) and not _is_report(target):
        raise InputError(
            f"{path} is not an earlier report, and would be overwritten; move it, or choose "
            f"another {flag}."
        )
    return target


def _is_report(path: Path) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(len(OPENING)) == OPENING.encode()
