"""Groups InfiniBand adapters into hosts, and works out which rail each is on."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from placer.errors import InputError, counted, located, quoted, some
from placer.fabric.description import Hosts, HostType
from placer.fabric.importers.infiniband.dump import Dump, Port
from placer.fabric.state.hostlist import check_host_name, compress, natural_key
from placer.files.csv_rows import find_header, names_by_title
from placer.files.text import PathLike, content_lines, read_text
from placer.limits import MAX_DUMP_LINES

T = TypeVar("T")
GuidMap = Mapping[int, tuple[str, str]]  # a host, and its name for the adapter or ""

_HOST_AND_DEVICE = re.compile(r"(\w[\w.-]{0,252})\s+([A-Za-z][\w-]{0,30}\d\w{0,9})", re.ASCII)
_NO_HOST = re.compile(r"localhost(\..*)?|MT\d+|Mellanox|NVIDIA", re.IGNORECASE)
_GUID = re.compile(r"(?:0x|H-)([0-9a-f]{1,16})|([0-9a-f]{12,16})", re.IGNORECASE)
_MAP_COLUMNS = {"guid": ("node_guid", "port_guid"), "host": ("hostname", "host_name", "node")}
_MAP_DEVICE = {"device": ("dev", "hca", "nic", "adapter", "ca")}


@dataclass(frozen=True)
class Adapter:
    """One cabled port of a host."""

    port: Port
    leaf: str
    gbps: float | None
    host: str
    device: str


@dataclass(frozen=True)
class HostWiring:
    host: HostType
    entries: tuple[Hosts, ...]
    rail_of_leaf: dict[str, int]
    notes: list[str]


def read_guid_map(path: PathLike) -> GuidMap:
    """Read lines of a GUID and a host, in either order, with an optional device such as mlx5_0."""
    names: dict[int, tuple[str, str]] = {}
    text = read_text(path)
    if text.count("\n") > MAX_DUMP_LINES:
        raise InputError(f"{path} has more than {MAX_DUMP_LINES:,} lines; check the file.")
    for number, cells in _map_rows(text, path):
        guids = [(_GUID.fullmatch(cell.replace(":", "")), cell) for cell in cells[:2]]
        guid, cell = next((pair for pair in guids if pair[0]), (None, ""))
        # Titles may come before the first GUID.
        if not cells or not (guid or names):
            continue
        with located(f"{path}, line {number}"):
            if not guid or len(cells) < 2:
                raise InputError(f"{quoted(' '.join(cells))} is not a GUID and a host; correct it.")
            cells.remove(cell)
            name = check_host_name(cells[0]), "".join(cells[1:2])[:64]
            if names.setdefault(int(guid[1] or guid[2], 16), name) != name:
                raise InputError(f"{cell} is named a second time; keep one name.")
    if not names:
        raise InputError(f"{path} has no GUIDs; write lines such as `0x0002c90300080e84 node01`.")
    return names


def _map_rows(text: str, path: PathLike) -> Iterator[tuple[int, list[str]]]:
    """Yield each line's number and cells, from a table with extra columns or a plain list."""
    header = find_header(re.sub(r"#.*", "", text[:20_000]), _MAP_COLUMNS)
    if header and set(header.titles) - {"", *names_by_title(_MAP_COLUMNS | _MAP_DEVICE)}:
        from placer.files.tables import parse_table

        table = parse_table(text.encode(), path, _MAP_COLUMNS, _MAP_DEVICE)
        columns = [table.texts(x) for x in (*_MAP_COLUMNS, *_MAP_DEVICE) if x in table.columns]
        for number, *cells in zip(table.row_numbers.tolist(), *columns, strict=True):
            yield number, cells
        return
    for number, line in content_lines(text):
        yield number, re.findall(r"""[^\s,;|"']+""", line[:1000])


def name_adapter(dump: Dump, port: Port, guid_map: GuidMap) -> tuple[str, str]:
    """Return the host and device of an adapter's port, with "" for what is not known."""
    described = _HOST_AND_DEVICE.fullmatch(dump.adapters[port[0]])
    host, device = described.groups() if described else ("", "")
    if mapped := guid_map.get(dump.port_guids.get(port, -1)) or guid_map.get(port[0]):
        return mapped[0], mapped[1] or device
    return "" if _NO_HOST.fullmatch(host) else host, device


def wire_hosts(adapters: Sequence[Adapter], wanted_nics: int | None) -> HostWiring:
    """Describe the hosts that have about the usual adapter count. A missing one is a down NIC."""
    by_host, notes = _group(adapters)
    sizes = Counter(map(len, by_host.values()))
    # Storage and login hosts may outnumber GPU hosts, but have fewer adapters in all.
    nics = wanted_nics or max(sizes, key=lambda size: (size * sizes[size], size))
    if nics not in sizes or nics > 64:
        raise InputError(
            f"its hosts have {some([str(size) for size in sorted(sizes)], 8)} adapters; set "
            "--nics-per-host to one of those, up to 64."
        )
    fewest = min(nics - 1, nics // 2 + 1)
    if few := [host for host, own in by_host.items() if len(own) < fewest]:
        notes.append(
            f"Left out {counted(len(few), 'host')} with too few of the usual {nics} adapters to "
            f"be GPU hosts: {some(few)}."
        )
    if many := [host for host, own in by_host.items() if len(own) > nics]:
        notes.append(f"Only {counted(nics, 'adapter')} of each host count; {some(many)} had more.")
    whole = [own for own in by_host.values() if len(own) == nics]
    usual = _commonest_positions(
        (a.device, at) for own in whole for at, a in enumerate(own) if a.device
    )
    by_leaf = _commonest_positions((a.leaf, at) for own in whole for at, a in enumerate(own))
    rows = {
        host: _in_position(own, nics, usual, by_leaf)
        for host, own in by_host.items()
        if len(own) >= fewest
    }
    if any(len(own) > 1 and not all(a.device for a in own) for own in by_host.values()):
        notes.append("Adapters with no device name are numbered in the order of their leaves.")
    host = _host_type(whole, nics)
    entries = _entries(rows, host)
    if short := [name for name, row in rows.items() if None in row]:
        notes.append(f"NICs with no cable count as down, on {counted(len(short), 'host')}.")
    if any(entry.nic_gbps for entry in entries):
        notes.append(f"All NICs are scored at {host.nic_gbps:g} Gb/s, though some are slower.")
    return HostWiring(host, entries, _rails(rows.values()) if nics > 1 else {}, notes)


def _group(adapters: Sequence[Adapter]) -> tuple[dict[str, list[Adapter]], list[str]]:
    """Return each host's adapters in order, with hosts in name order, and notes."""
    seen = Counter((a.host, a.device, a.port[1]) for a in adapters if a.device)
    # Hosts that were never given a name of their own all answer to the same one.
    unusable = {"", *(host for (host, _, _), count in seen.items() if count > 1)}
    by_host = defaultdict(list)
    for adapter in adapters:
        if adapter.host not in unusable:
            by_host[adapter.host].append(adapter)
    if not by_host:
        raise InputError(
            f"none of its {counted(len(adapters), 'adapter')} carries a usable host name; give "
            "--guid-map a file of `GUID host` lines."
        )
    for own in by_host.values():
        named = all(adapter.device for adapter in own)
        own.sort(key=lambda a: (natural_key(a.device if named else a.leaf), a.port[::-1]))
    unnamed = [f"0x{a.port[0]:016x}" for a in adapters if a.host in unusable]
    note = (
        f"Left out {counted(len(unnamed), 'adapter')} with no usable host name, which --guid-map "
        f"can supply: {some(unnamed, 2)}."
    )
    in_order = sorted(sorted(by_host), key=natural_key)
    return {host: by_host[host] for host in in_order}, [note] if unnamed else []


def _commonest_positions(votes: Iterable[tuple[T, int]]) -> dict[T, int]:
    """Return the commonest position of each thing."""
    return dict(vote for vote, _ in reversed(Counter(votes).most_common()))


def _in_position(
    own: list[Adapter], nics: int, by_device: dict[str, int], by_leaf: dict[str, int]
) -> list[Adapter | None]:
    """Order a host's adapters by NIC number. If it has too few or many, follow the other hosts."""
    if len(own) == nics:
        return list(own)
    row: list[Adapter | None] = [None] * nics
    waiting = []
    for adapter in sorted(own, key=lambda adapter: adapter.device not in by_device):
        at = by_device.get(adapter.device, by_leaf.get(adapter.leaf))
        if at is None or row[at]:
            waiting.append(adapter)
        else:
            row[at] = adapter
    rest = iter(waiting)
    return [adapter or next(rest, None) for adapter in row]


def _host_type(whole: list[list[Adapter]], nics: int) -> HostType:
    known: dict[str, object] = {"nics": nics}
    if speeds := Counter(a.gbps for own in whole for a in own if a.gbps):
        known["nic_gbps"] = speeds.most_common(1)[0][0]
    # HCA-1 and the like are labels, not names that NCCL knows.
    devices, *others = {tuple(a.device for a in own) for own in whole}
    are_device_names = all(re.fullmatch(r"mlx\w+", x, re.ASCII) for x in devices)
    if are_device_names and not others and len(set(devices)) == nics:
        known["nic_names"] = devices
    return HostType.model_validate(known)


def _rails(rows: Iterable[list[Adapter | None]]) -> dict[str, int]:
    """Return the rail of each leaf that most of its hosts reach with just one NIC."""
    votes = []
    for row in rows:
        shared = Counter(a.leaf for a in row if a)
        votes += [(a.leaf, at if shared[a.leaf] == 1 else -1) for at, a in enumerate(row) if a]
    return {leaf: rail for leaf, rail in _commonest_positions(votes).items() if rail >= 0}


def _entries(rows: dict[str, list[Adapter | None]], host: HostType) -> tuple[Hosts, ...]:
    alike = defaultdict(list)
    for name, row in rows.items():
        speeds = tuple((a and a.gbps) or host.nic_gbps for a in row)
        is_slow = min(speeds) < host.nic_gbps
        alike[tuple(a.leaf if a else "" for a in row), speeds if is_slow else ()].append(name)
    entries = []
    for (leaves, speeds), names in alike.items():
        # A NIC with no cable still needs a leaf in the list; nothing is sent to it.
        stand_in = next(filter(None, leaves))
        entries.append(
            Hosts(
                names=compress(names),
                leaves=tuple(leaf or stand_in for leaf in leaves),
                down_nics=tuple(at for at, leaf in enumerate(leaves) if not leaf),
                nic_gbps=speeds,
            )
        )
    return tuple(entries)
