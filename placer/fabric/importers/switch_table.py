"""A table with a row per host and a column per tier of switches."""

from collections.abc import Sequence
from pathlib import Path

from placer.errors import InputError, located
from placer.fabric.state.hostlist import expand_hosts
from placer.fabric.wiring.tree import SwitchTree, tree_from_paths
from placer.files.csv_rows import Columns, fold_title
from placer.files.tables import has_header, parse_table
from placer.limits import MAX_LEAVES, MAX_NAMES

_HOST = {"host": ("hostname", "host_name", "hosts", "node", "nodes", "nodename", "ip", "host_ip")}
_TIERS = {
    "core": ("core_switch", "dsw", "superspine", "super_spine"),
    "spine": ("spine_switch", "psw", "pod", "agg", "aggregation"),
    "leaf": ("leaf_switch", "asw", "tor", "switch"),
}
_DOMAIN = {"domain": ("nvlink_domain", "clique")}


def is_switch_table(text: str, levels: Sequence[str]) -> bool:
    return has_header(text, _HOST if levels else _HOST | {"leaf": _TIERS["leaf"]})


def read_switch_table(text: str, path: Path, levels: Sequence[str]) -> SwitchTree:
    """Read the table as a tree. `levels` titles its switch columns, widest first, if given."""
    if text.count("\n") > MAX_LEAVES + 1:
        raise InputError(f"{path} has more than {MAX_LEAVES:,} rows; describe a part of it.")
    named: Columns = {fold_title(level): () for level in levels}
    required = {**_HOST, **(named or {"leaf": _TIERS["leaf"]})}
    if not has_header(text, required):
        raise InputError(f"{path} lacks a column of --levels {','.join(levels)}; check the titles.")
    optional = {} if named else _TIERS
    names = [*named, *_TIERS, *_DOMAIN]
    table = parse_table(text.encode(), path, required, {**optional, **_DOMAIN}, names)
    tiers = [name for name in named or _TIERS if name in table.columns]
    cells = {}
    for name in table.columns:
        words, index = table.labels(name)
        cells[name] = [words[at] for at in index.tolist()]
        if name != "domain" and "" in words:
            raise table.refuse(cells[name].index(""), f"{name} is empty; fill it in.")
    paths: dict[str, tuple[str, ...]] = {}
    domains, names_left = {}, MAX_NAMES
    for row, above in enumerate(zip(*(cells[name] for name in tiers), strict=True)):
        with located(f"{path}, line {table.row_numbers[row]}"):
            hosts = expand_hosts(cells["host"][row], names_left)
        names_left -= len(hosts)
        for host in hosts:
            if paths.setdefault(host, above) != above:
                raise table.refuse(row, f"{host} is listed again under other switches; keep one.")
            if "domain" in cells and cells["domain"][row]:
                domains[host] = cells["domain"][row]
    tree = tree_from_paths(paths)
    tree.domains.update(domains)
    tree.notes += table.notes
    tree.notes.append(
        f"The columns for {', '.join(tiers)} are the tiers, widest first; a name that recurs "
        "under another parent is another switch."
    )
    return tree
