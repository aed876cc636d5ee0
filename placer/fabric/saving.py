"""Writes a fabric as TOML that people can read and edit."""

from pathlib import Path

import tomli_w

from placer.errors import InputError
from placer.fabric.description import FORMAT, VERSION, Description
from placer.fabric.sources import FIRST_LINE, LAST_LINE, parse_description
from placer.files.atomic import write_files
from placer.files.text import PathLike, exists, read_text
from placer.limits import MAX_TEXT_BYTES


def fabric_toml(description: Description) -> str:
    data = description.model_dump(mode="json", exclude_defaults=True)
    # What was given stays given, even at its default; the rest stays an assumption.
    for part in ("host", "network"):
        record = getattr(description, part)
        data[part] = record.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    given = {key: value for key, value in data.items() if value != {}}
    body = tomli_w.dumps({"format": FORMAT, "version": VERSION} | given)
    return f"{FIRST_LINE}\n{body}\n{LAST_LINE}\n"


def save_fabric(description: Description, out: PathLike) -> None:
    """Write the file whole or not at all. It may replace only another fabric file."""
    path = Path(out)
    if exists(path) and not _is_fabric_file(path):
        raise InputError(f"{path} exists and is not a placer fabric; choose another --out.")
    content = fabric_toml(description).encode(errors="replace")
    if len(content) > MAX_TEXT_BYTES:
        raise InputError(
            f"{path} would be past the {MAX_TEXT_BYTES // 2**20} MiB that placer reads; "
            "describe a part of the fabric."
        )
    write_files(path.parent, {path.name: content})


def _is_fabric_file(path: Path) -> bool:
    try:
        return path.is_file() and parse_description(read_text(path), path) is not None
    except InputError:
        return False
