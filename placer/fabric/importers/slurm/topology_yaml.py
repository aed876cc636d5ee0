"""Slurm's topology.yaml: a list of named topologies."""

import re
from pathlib import Path
from typing import Any

from placer.errors import InputError, counted, located, quoted, some, suggest
from placer.fabric.importers.slurm.blocks import read_blocks
from placer.fabric.importers.slurm.conf import Record, not_a_tree
from placer.fabric.importers.slurm.tree import read_switches
from placer.fabric.state.hostlist import expand_hosts
from placer.fabric.wiring.tree import SwitchTree
from placer.files.documents import fold_keys
from placer.files.yaml_documents import field, mappings, parse_documents

_OPENING = re.compile(r"""^[ \t\[{-]*+["']?topology["']?[ \t]*+:[ \t]*+\S""", re.I | re.MULTILINE)
_PARTS = {"tree": "switches", "block": "blocks", "ring": "rings", "torus3d": "toruses", "flat": ""}
_CONF_KEYS = {
    "switch": "switchname",
    "children": "switches",
    "block": "blockname",
    "nodes": "nodes",
}


def is_slurm_yaml(text: str) -> bool:
    return _OPENING.search(text) is not None and "apiVersion" not in text


def read_slurm_yaml(text: str, path: Path, wanted: str | None) -> SwitchTree:
    """Read the topology named `wanted`, or else the cluster's default."""
    topologies = _topologies(text, path)
    defaults = (name for name, entry in topologies.items() if _is_set(entry, "cluster_default"))
    name = wanted or next(defaults, next(iter(topologies)))
    if name not in topologies:
        raise InputError(f"{path} has no topology {quoted(name)}; {suggest(name, topologies)}")
    entry, where = topologies[name], f"{path}, topology {quoted(name)}"
    shapes = [shape for shape in _PARTS if _is_set(entry, shape)]
    if len(shapes) != 1:
        raise InputError(f"{where} needs exactly one of {', '.join(_PARTS)}; correct it.")
    if shapes == ["tree"]:
        tree = read_switches(_records(entry, "tree", "switch", where))
    elif shapes == ["block"]:
        sizes = _text(field(entry, "block", "block_sizes"))
        given = [(where, {"blocksizes": sizes})] if sizes else []
        tree = read_blocks([*_records(entry, "block", "block", where), *given])
    else:
        with located(where):
            if shapes != ["flat"]:
                raise not_a_tree(shapes[0])
            tree = _flat(name, list(topologies.values()))
    if not wanted and len(topologies) > 1:
        others = some([other for other in topologies if other != name], 6)
        tree.notes.insert(0, f"The topology is {name}; --topology chooses another: {others}.")
    return tree


def _topologies(text: str, path: Path) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for document in fold_keys(parse_documents(text, path), path):
        for entry in document if isinstance(document, list) else [document]:
            name = _text(field(entry, "topology"))
            if not name or name in found:
                raise InputError(
                    f"{path}: entry {len(found) + 1} needs a `topology` name of its own; add one."
                )
            found[name] = entry
    if not found:
        raise InputError(f"{path} lists no topology; check that the file is complete.")
    return found


def _is_set(entry: dict[str, Any], key: str) -> bool:
    return entry.get(key) not in (None, False, "no", "off")


def _text(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value or "").strip()


def _records(entry: dict[str, Any], shape: str, name: str, where: str) -> list[Record]:
    """Convert the entries to the lines of topology.conf that they stand for."""
    records = []
    for at, item in enumerate(mappings(entry, shape, _PARTS[shape]), start=1):
        if name not in item or not item.keys() <= _CONF_KEYS.keys():
            members = "`nodes` or `children`" if shape == "tree" else "`nodes`"
            raise InputError(
                f"{where}, {name} {at}: the keys are {some([quoted(key) for key in item])}; give "
                f"`{name}` with {members}."
            )
        fields = {_CONF_KEYS[key]: _text(value) for key, value in item.items()}
        records.append((f"{where}, {name} {at}", fields))
    return records


def _flat(name: str, entries: list[dict[str, Any]]) -> SwitchTree:
    lists = (
        _text(item.get("nodes"))
        for entry in entries
        for shape, part in _PARTS.items()
        for item in mappings(entry, shape, part)
    )
    hosts = list(dict.fromkeys(expand_hosts(",".join(lists))))
    if not hosts:
        raise InputError(
            "a flat topology names no hosts; give a file with the line `SwitchName=all "
            "Nodes=HOSTLIST`."
        )
    note = (
        f"{name} is flat and names no hosts; the {counted(len(hosts), 'host')} of the file's other "
        "topologies are put on one leaf."
    )
    return SwitchTree({"flat": hosts}, {}, notes=[note])
