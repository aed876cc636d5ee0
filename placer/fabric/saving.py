"""Writes a fabric as TOML that people can read and edit."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from placer.errors import InputError
from placer.fabric.description import FORMAT, VERSION, Description
from placer.fabric.sources import parse_description
from placer.files.atomic import write_files
from placer.files.text import PathLike, exists, read_text
from placer.limits import MAX_TEXT_BYTES


def fabric_toml(description: Description) -> str:
    """A line for each switch and link, and a table for each set of like hosts."""
    data = description.model_dump(mode="json", exclude_defaults=True)
    # What was given stays given, even at its default; the rest stays an assumption.
    for part in ("host", "network"):
        record = getattr(description, part)
        data[part] = record.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    titles = "host", "network", "calibration", "scheduler", "listed"
    tables = {key: data.pop(key, None) for key in titles}
    lists = {key: data.pop(key, []) for key in ("switches", "links")}
    hosts = data.pop("hosts")
    parts = [tomli_w.dumps({"format": FORMAT, "version": VERSION} | data)]
    for key, items in lists.items():
        rows = "".join(f"    {{{', '.join(_pairs(item))}}},\n" for item in items)
        parts.append(f"{key} = [\n{rows}]\n")
    sections = [(f"[{key}]", table) for key, table in tables.items() if table]
    for title, table in [*sections, *(("[[hosts]]", entry) for entry in hosts)]:
        parts.append("\n".join([title, *_pairs(table), ""]))
    return "\n".join(parts)


def _pairs(table: Mapping[str, Any]) -> list[str]:
    return [f"{key} = {_value(value)}" for key, value in table.items()]


def _value(value: Any) -> str:
    """On one line, where tomli-w would give each item of a list its own."""
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return tomli_w.dumps({"x": value}).removeprefix("x = ").strip()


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
