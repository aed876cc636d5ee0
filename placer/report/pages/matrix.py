"""The traffic matrix as a heat map for each kind. A cell may stand for a block of ranks."""

import json
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from placer.arrays import Floats, sum_by
from placer.report.pages.drawing.cells import per_cell, ramp, tip_gigabytes
from placer.report.pages.drawing.svg import Frame, add, drawing, markup
from placer.workload.traffic.matrix import KINDS, Traffic

MOST_BLOCKS = 64
_LEVELS, _DECADES = 8, 4  # the colours, and the powers of ten that they span
# More bytes stand out more, on either page.
_COLOURS = [f"light-dark({x},{y})" for x, y in zip(ramp(_LEVELS)[::-1], ramp(_LEVELS), strict=True)]
_FRAME = Frame(left=62, top=8, right=262, bottom=208)


class View(NamedTuple):
    """The first `ranks` ranks, `block` to a cell. All kinds share one scale."""

    ranks: int
    block: int
    maps: dict[str, Markup]
    colours: list[str]
    most_bytes: float
    least_bytes: float  # the first colour also takes all that is less


def block_bytes(traffic: Traffic, ranks: int, block: int) -> dict[str, Floats]:
    """Sum the bytes of each kind of traffic by sending block, then receiving block."""
    side = -(-ranks // block)
    shown = (traffic.src < ranks) & (traffic.dst < ranks)
    cell = (traffic.kind * side + traffic.src // block) * side + traffic.dst // block
    table = sum_by(cell[shown], traffic.bytes[shown], len(KINDS) * side * side)
    by_kind = table.reshape(-1, side, side)
    return {KINDS[code]: by_kind[code] for code in np.unique(traffic.kind)}


def matrix_views(traffic: Traffic) -> list[View]:
    """Draw the whole job and, if that takes blocks, also its first ranks one by one."""
    block = per_cell(traffic.ranks, MOST_BLOCKS)
    sizes = [(traffic.ranks, block)]
    if block > 1:
        sizes.append((MOST_BLOCKS, 1))
    views = [_view(traffic, *size) for size in sizes]
    return [view for view in views if view.most_bytes]


def _view(traffic: Traffic, ranks: int, block: int) -> View:
    tables = block_bytes(traffic, ranks, block)
    most = max((float(table.max()) for table in tables.values()), default=0)
    maps = {kind: _heat_map(kind, table, most, ranks, block) for kind, table in tables.items()}
    return View(ranks, block, maps, _COLOURS, most, most / 10**_DECADES)


def _heat_map(kind: str, table: Floats, most: float, ranks: int, block: int) -> Markup:
    frame, side = _FRAME, len(table)
    size = frame.right - frame.left
    root = drawing(frame.bottom + 24, f"Bytes of {kind} traffic from rank to rank", frame.right + 4)
    src, dst = np.nonzero(table)
    sent = table[src, dst]
    below = np.log10(most / sent) * _LEVELS / _DECADES
    level = _LEVELS - 1 - np.minimum(below.astype(np.int64), _LEVELS - 1)
    cells = {int(at): tip_gigabytes(x) for at, x in zip(src * side + dst, sent, strict=True)}
    facts = {"kind": kind, "ranks": ranks, "block": block, "side": side, "gigabytes": cells}
    plot = add(
        root,
        "g",
        kind="heat",
        transform=f"translate({frame.left} {frame.top}) scale({size / side:.6g})",
        data_matrix=json.dumps(facts, separators=(",", ":")),
    )
    add(plot, "rect", kind="paper", width=side, height=side)
    for at, colour in enumerate(_COLOURS):
        if (mine := level == at).any():
            squares = (f"M{x} {y}h1v1h-1z" for x, y in zip(dst[mine], src[mine], strict=True))
            add(plot, "path", style=f"fill:{colour}", d="".join(squares))
    below_plot, beside = frame.bottom + 15, frame.left - 5
    add(root, "text", "0", kind="tick", x=frame.left, y=below_plot)
    add(root, "text", f"{ranks - 1:,}", kind="tick end", x=frame.right, y=below_plot)
    add(root, "text", "0", kind="tick end", x=beside, y=frame.top + 9)
    add(root, "text", f"{ranks - 1:,}", kind="tick end", x=beside, y=frame.bottom)
    add(root, "text", "to rank", kind="axis middle", x=frame.left + size / 2, y=below_plot + 2)
    turned = f"translate({frame.left - 9} {frame.top + size / 2}) rotate(-90)"
    add(root, "text", "from rank", kind="axis middle", transform=turned)
    return markup(root)
