"""Where a report may be written. Commands ask before they start their work."""

from pathlib import Path

from placer.errors import InputError
from placer.files.saving import Output, one_file
from placer.files.text import PathLike

# Every report starts like this.
OPENING = '<!doctype html>\n<html lang="en" data-generator="placer">'


def report_output(path: PathLike, flag: str) -> Output:
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{flag} {path} must end in .html.")
    return one_file("report", path, OPENING.encode(), flag)
