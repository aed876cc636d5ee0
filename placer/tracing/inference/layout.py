"""Settles a trace's parallel degrees, and with them the kind of each call."""

import contextlib
import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np

from placer.arrays import Ints
from placer.errors import InputError
from placer.tracing.inference.boxes import Digit, digits_of
from placer.tracing.inference.evidence import Evidence, find_axes
from placer.tracing.overrides import TraceOptions
from placer.tracing.summary import Members, Summary, Total
from placer.workload.parallelism import AXES, DEFAULT_ORDER, Parallelism, full_order

_DENSE = ("tp", "pp", "cp")
_ORDERS = (
    DEFAULT_ORDER,
    "tp-cp-ep-pp-dp",
    *(full_order("-".join(axes)) for axes in itertools.permutations(("tp", "dp", "pp"))),
    *("-".join(axes) for axes in itertools.permutations(AXES)),
)
_KIND_OF_ROLE = {"etp": "tp", "expert-dp": "dp", "embedding": "other"}
# For each sort of call, the rank groups that may hold it, most likely first, and their kinds.
_CANDIDATE_GROUPS = {
    "pair": (("pp", "pp"), ("cp", "cp"), ("ep", "ep"), ("tp", "tp")),
    "all_to_all": (("ep", "ep"), ("cp", "cp"), ("tp", "tp"), ("expert-tp-ep", "ep")),
    "ring": (
        ("tp", "tp"),
        ("expert-tp", "tp"),
        ("dp-cp", "dp"),
        ("expert-dp", "dp"),
        ("expert-tp-ep", "ep"),
    ),
}


@dataclass(frozen=True, eq=False)
class TraceLayout:
    world: int
    degrees: Parallelism | None
    stages: Digit
    note: str
    trusts_descriptions: bool

    @functools.cached_property
    def _labels(self) -> dict[str, Ints]:
        """For each family of rank groups, the number of the group that each rank is in."""
        if not self.degrees:
            return {}
        found = {}
        for name in {name for pairs in _CANDIDATE_GROUPS.values() for name, _ in pairs}:
            if self.degrees.ep > 1 or not name.startswith("expert"):
                groups = self.degrees.groups(name)
                found[name] = np.argsort(groups.ravel()) // groups.shape[1]
        return found

    def are_together(self, name: str, ranks: Ints) -> bool:
        """Return whether one of the rank groups called `name` holds all these ranks."""
        return name in self._labels and not np.ptp(self._labels[name][ranks])

    def is_column(self, ranks: Ints) -> bool:
        """Return whether these ranks differ only in their pipeline stage."""
        return not np.ptp(ranks - self.stages.of(ranks) * self.stages.stride)

    def kind_of(self, rank: int, total: Total, group: Members) -> str:
        if group.is_assumed:
            return "other"
        is_pair = total.peer is not None
        if self.trusts_descriptions and group.role and (is_pair or group.role != "pp"):
            return _KIND_OF_ROLE.get(group.role, group.role)
        ranks = np.array([rank, total.peer]) if is_pair else group.array
        sort = "pair" if is_pair else "all_to_all" if total.operation == "all_to_all" else "ring"
        for name, kind in _CANDIDATE_GROUPS[sort]:
            if self.are_together(name, ranks):
                return kind
        if is_pair and self.is_column(ranks):
            return "pp"
        return "ep" if sort == "all_to_all" and not self.degrees else "other"


def find_layout(summary: Summary, overrides: TraceOptions) -> TraceLayout:
    evidence, world = find_axes(summary), summary.world
    seen = {axis: digit.size for axis, digit in evidence.axes.items()} | summary.stated
    sizes = seen | overrides.sizes
    if overrides.names_groups:
        sizes = _agreeing_with_flags(sizes, overrides, world)
    # What a flag changes no longer says where its axis lies.
    axes = {x: digit for x, digit in evidence.axes.items() if digit.size == sizes.get(x) != 1}
    degrees = _fitting_degrees(sizes, axes, overrides.order, world)
    if overrides.names_groups:
        degrees = degrees or _degrees(sizes, overrides.order or DEFAULT_ORDER, world)
    elif not (axes or evidence.is_described or _looks_data_parallel(summary)):
        degrees = None
    stages = axes.get("pp", Digit(world, 1))
    if degrees:
        stages = Digit(degrees.stride("pp"), degrees.pp)
    trusts = all(seen.get(axis, 1) == sizes.get(axis, 1) for axis in (*_DENSE, "ep"))
    note = _explain(degrees, evidence, summary, overrides)
    return TraceLayout(world, degrees, stages, note, trusts and not overrides.order)


def _agreeing_with_flags(sizes: dict[str, int], flags: TraceOptions, world: int) -> dict[str, int]:
    """Drop inferred degrees until the rest fit the flags and the job's size."""
    sizes = dict(sizes)
    if flags.dp and not flags.tp:
        others = flags.dp * sizes.get("pp", 1) * sizes.get("cp", 1)
        sizes["tp"] = max((flags.gpus or world) // others, 1)
    for axis in ("cp", "tp", "pp"):
        if world % _replica_size(sizes) and axis not in flags.sizes:
            sizes.pop(axis, None)
    product = " x ".join(f"{axis} {sizes.get(axis, 1):,}" for axis in _DENSE)
    replica = _replica_size(sizes)
    if world % replica:
        raise InputError(
            f"{product} is {replica:,}, which does not divide the {world:,} ranks of the "
            "trace; change a degree."
        )
    if flags.dp and replica * flags.dp != (flags.gpus or world):
        raise InputError(
            f"{product} x dp {flags.dp:,} is {replica * flags.dp:,}, but the job has "
            f"{flags.gpus or world:,} GPUs; change a degree or --gpus."
        )
    return sizes


def _replica_size(sizes: dict[str, int]) -> int:
    return math.prod(sizes.get(axis, 1) for axis in _DENSE)


def _degrees(sizes: dict[str, int], order: str, world: int) -> Parallelism:
    tp, pp, cp, ep = (sizes.get(axis, 1) for axis in (*_DENSE, "ep"))
    etp = sizes.get("etp", 1 if ep > 1 else tp)
    return Parallelism(tp, pp, world // _replica_size(sizes), cp, ep, etp, order=order)


def _fitting_degrees(
    sizes: dict[str, int], axes: dict[str, Digit], order: str | None, world: int
) -> Parallelism | None:
    """Return the degrees in the first rank order that has the strides seen, Megatron's first."""
    if world % _replica_size(sizes):
        return None
    if "ep" in axes and "etp" not in sizes and sizes.get("tp", 1) % axes["ep"].stride == 0:
        sizes = sizes | {"etp": axes["ep"].stride}
    for each in [order] if order else _ORDERS:
        with contextlib.suppress(InputError):
            degrees = _degrees(sizes, each, world)
            strides = {x: degrees.stride("ep-tp" if x == "etp" else x) for x in axes}
            if all(strides[axis] == digit.stride for axis, digit in axes.items()):
                return degrees
    return None


def _looks_data_parallel(summary: Summary) -> bool:
    """Return whether ranks reduce on regular groups only, as in plain data parallelism."""
    reducing = {x.group for each in summary.ranks for x in each.whole if x.is_large_reduction}
    groups = [summary.groups[number] for number in reducing]
    return bool(groups) and all(
        not group.is_assumed and digits_of(group.array, summary.world) for group in groups
    )


def _explain(
    degrees: Parallelism | None, evidence: Evidence, summary: Summary, overrides: TraceOptions
) -> str:
    if not degrees:
        return (
            "The groups show no TP, PP and DP grid, so the hard rules bind only groups that the "
            "trace describes; --tp, --pp, --cp and --ep name one."
        )
    shown = ["tp", "pp", "dp", *(axis for axis in ("cp", "ep") if getattr(degrees, axis) > 1)]
    words = ", ".join(f"{axis} {getattr(degrees, axis):,}" for axis in shown)
    if degrees.order != DEFAULT_ORDER:
        words += f" in order {degrees.order}"
    if summary.stated:
        source = "its header"
    elif not evidence.is_described:
        source = "what each group carries"
    elif evidence.inferred:
        source = "the groups' descriptions and what the others carry"
    else:
        source = "the groups' descriptions"
    if overrides.names_groups:
        return f"The recorded job has {words}, by your flags and {source}."
    is_odd = "tp" in evidence.inferred and degrees.stride("tp") > 1
    opening = "Warning: TP rarely skips ranks, so check this. Inferred" if is_odd else "Inferred"
    return f"{opening} {words} from {source}; --tp, --pp, --cp, --ep and --order override that."
