"""paths.csv: the switches and cables that each flow is pinned to."""

import csv
import io
import json
from collections.abc import Iterator

import numpy as np

from placer.arrays import occurrence, starts
from placer.errors import InputError
from placer.fabric.placement import Placement
from placer.files.csv_rows import as_text_cell, from_text_cell
from placer.limits import MAX_SAVED_PATHS
from placer.score.links.loads import PhaseLoad, phase_loads
from placer.score.links.paths import Paths, find_paths
from placer.workload.traffic.matrix import KINDS
from placer.workload.workload import Workload

PATHS = "paths.csv"
_TITLES = "phase,kind,src,dst,sending_gpu,sending_host,receiving_gpu,receiving_host,flow,bytes"
_LINES_AT_ONCE = 65_536


class PathsTable:
    """A line for each flow that leaves its leaf."""

    def __init__(self, workload: Workload, placement: Placement) -> None:
        if (routing := placement.fabric.network.routing) != "pinned":
            raise InputError(
                f"This plan's routing is {routing}, so the switches choose its paths; plan again "
                "with --routing pinned."
            )
        self._paths = find_paths(workload, placement)
        self._loads = [load for load in phase_loads(self._paths) if load.hops]
        self.flows = sum(len(load.flow_bytes) * load.flows_per_row for load in self._loads)

    @property
    def is_saved(self) -> bool:
        return self.flows <= MAX_SAVED_PATHS

    def text(self) -> Iterator[str]:
        """Yield the CSV in pieces, so that a large one need not fit in memory."""
        hops = max((len(load.hops) for load in self._loads), default=0)
        route = [f"{title}_{hop}" for hop in range(hops + 1) for title in ("cable", "switch")][1:]
        yield ",".join([_TITLES, *route]) + "\n"
        for load in self._loads:
            yield from _lines(self._paths, load, hops)

    def json_text(self) -> Iterator[str]:
        """Yield the table as a JSON list, in pieces. A path's unused hops are left out."""
        rows = csv.DictReader(line for piece in self.text() for line in io.StringIO(piece))
        yield "["
        for at, row in enumerate(rows):
            yield (", " if at else "") + json.dumps({k: _value(k, x) for k, x in row.items() if x})
        yield "]\n"


def _value(title: str, cell: str) -> object:
    is_name = title.startswith(("phase", "kind", "switch")) or title.endswith("host")
    return from_text_cell(cell) if is_name else json.loads(cell)


def _lines(paths: Paths, load: PhaseLoad, hops: int) -> Iterator[str]:
    from placer.score.links.pinned import pin  # loads Numba

    cables, flows, traffic = pin(load).cables, load.flows_per_row, paths.traffic
    entries, wires, entry = load.fabric.switches, load.switches, load.flow_entry
    names, phase = [_csv_cell(name) for name in wires.names], _csv_cell(load.name)
    numbers = np.arange(len(wires.cables)) - starts(entries.cables)[entries.link_of_cable]
    ends = zip(np.tile(numbers, 2).tolist(), np.append(wires.upper, wires.lower), strict=True)
    # The last step is that of cable -1, past the end of a path.
    steps = np.array([*(f",{number},{names[end]}" for number, end in ends), ",,"], dtype=object)
    ending = ",," * (hops - cables.shape[2]) + "\n"
    hosts = [_csv_cell(name) for name in load.fabric.hosts]
    used, which = np.unique([paths.sender[entry], paths.receiver[entry]], return_inverse=True)
    places = (divmod(gpu, load.fabric.gpus_per_host) for gpu in used.tolist())
    gpus = np.array([f"{gpu},{hosts[host]}" for host, gpu in places], dtype=object)
    sender, receiver = gpus[which.reshape(2, -1)]
    columns = (
        traffic.kind[entry],
        traffic.src[entry],
        traffic.dst[entry],
        sender + "," + receiver,
        occurrence(entry) * flows,
        load.flow_bytes / flows,
        wires.lower[cables[:, 0, 0]],
    )
    at_once = _LINES_AT_ONCE // flows + 1
    for first in range(0, len(entry), at_once):
        rows, lines = slice(first, first + at_once), list[str]()
        values = (column[rows].tolist() for column in columns)
        routes = steps[cables[rows]].sum(axis=2).repeat(flows // cables.shape[1], axis=1).tolist()
        for kind, src, dst, nics, flow, size, leaf, ways in zip(*values, routes, strict=True):
            head, tail = f"{phase},{KINDS[kind]},{src},{dst},{nics}", f"{size},{names[leaf]}"
            lines += [f"{head},{nth},{tail}{way}{ending}" for nth, way in enumerate(ways, flow)]
        yield "".join(lines)


def _csv_cell(name: str) -> str:
    text = io.StringIO()
    csv.writer(text).writerow([as_text_cell(name)])
    return text.getvalue().removesuffix("\r\n")
