"""The lines of Slurm's topology.conf, and of what `scontrol show topology` prints."""

import re
from collections.abc import Iterator
from pathlib import Path

from placer.errors import InputError, located, quoted
from placer.files.text import content_lines, read_text
from placer.limits import MAX_INCLUDES, MAX_NAME_LENGTH, MAX_SLURM_LINE_LENGTH, MAX_SLURM_LINES

Record = tuple[str, dict[str, str]]  # where a line is, and its values by lower-case key

_BLOCK_KEYS = ("nodes", "blockindex", "blocksize")
# The key that a line is known by, and the others that it may have.
_KEYS = {
    "switchname": ("nodes", "switches", "linkspeed", "level"),
    "blockname": _BLOCK_KEYS,
    "aggregatedblock": _BLOCK_KEYS,
    "blocksizes": (),
}
_KEY = re.compile(r"(?:^|(?<=\s))([A-Za-z]++)\s*+=")
_OPENING = re.compile(
    r"^[ \t]*+(?:(?:switch|block|ring|torus)name[ \t]*+=|include[ \t]++[^=\s])", re.I | re.MULTILINE
)
_INCLUDE = re.compile(r"include\s+(.+)", re.IGNORECASE)
_MOST_TITLE_LINES = 200


def is_slurm_conf(text: str) -> bool:
    return _OPENING.search(text) is not None


def read_records(text: str, path: Path) -> list[Record]:
    """Parse every line that describes a switch or a block."""
    records: list[Record] = []
    for at, (where, line) in enumerate(_lines(text, path, {})):
        # Titles and shell prompts come along when output is pasted.
        if "=" not in line and not records and at < _MOST_TITLE_LINES:
            continue
        with located(where):
            records.append((where, _fields(line)))
    return records


def check_name(name: str) -> str:
    """Return a switch's or block's name, or refuse it if it is not one plain word."""
    if len(name.split()) != 1 or len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise InputError(f"{quoted(name)} is not one switch name; correct it.")
    return name


def _lines(text: str, path: Path, opened: dict[Path, int]) -> Iterator[tuple[str, str]]:
    """Yield each line's location and text, with continuations joined and included files read."""
    opened[path.resolve()] = text.count("\n")
    if sum(opened.values()) > MAX_SLURM_LINES:
        raise InputError(
            f"{path} takes the topology past {MAX_SLURM_LINES:,} lines; describe a part of it."
        )
    pending, first = "", 0
    for number, line in content_lines(text):
        first = first if pending else number
        # Lines arrive without their indent, which may be all that sets a key apart.
        if pending and _KEY.match(line):
            pending += " "
        pending += line.removesuffix("\\")
        if line.endswith("\\"):
            continue
        whole, pending, where = pending, "", f"{path}, line {first}"
        if not (include := _INCLUDE.fullmatch(whole)):
            yield where, whole
            continue
        target = path.parent / include[1].strip('"')
        with located(where):
            if target.resolve() in opened or len(opened) > MAX_INCLUDES:
                raise InputError(f"{target} is included twice, or is one too many; remove it.")
            included = read_text(target)
        yield from _lines(included, target, opened)
    if pending:
        raise InputError(f"{path}, line {first}: the file ends after a backslash; complete it.")


def _fields(line: str) -> dict[str, str]:
    if len(line) > MAX_SLURM_LINE_LENGTH:
        raise InputError(f"the line has {len(line):,} characters; write its hosts as ranges.")
    before, *parts = _KEY.split(line, maxsplit=8)
    keys = [key.lower() for key in parts[::2]]
    if shape := next((key for key in keys if key in ("ringname", "torusname")), None):
        raise not_a_tree(shape.removesuffix("name"))
    kind = next((key for key in keys if key in _KEYS), None)
    if before or not kind:
        raise InputError(
            f"{quoted(line)} does not start with SwitchName=NAME or BlockName=NAME; correct it."
        )
    fields: dict[str, str] = {}
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        if key.lower() not in (kind, *_KEYS[kind]) or key.lower() in fields:
            raise InputError(
                f"{quoted(key)} is repeated or unknown; a line takes SwitchName, then Nodes or "
                "Switches, and LinkSpeed, or else BlockName and Nodes, or BlockSizes."
            )
        value = value.strip().strip("\"'\u201c\u201d").replace("\\#", "#")
        fields[key.lower()] = value.replace("(null)", "")
    return fields


def not_a_tree(shape: str) -> InputError:
    return InputError(
        f"placer models switched fabrics, not a {shape}; give a tree, block or flat topology."
    )
