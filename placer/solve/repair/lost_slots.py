"""Proposes repairs for a plan that has lost any of its slots, or says why there is none."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from placer.arrays import Bools, Ints
from placer.errors import DoesNotFitError, UndecidedError, counted, some
from placer.fabric.graph import Fabric
from placer.fabric.placement import Placement
from placer.score.links.paths import find_paths
from placer.score.rules import TP_RULE
from placer.solve.baselines.rival import NAME_ORDER
from placer.solve.candidates import Proposal
from placer.solve.control import SearchControl
from placer.solve.effort import SolveOptions
from placer.solve.problem import weightings
from placer.solve.problem.fitting import UNDECIDED, pool_of
from placer.solve.problem.slots import Rules, tp_groups
from placer.solve.repair.in_place import (
    RepairProblem,
    in_place,
    move_healthy_slots,
    place_lost_slots,
)
from placer.workload.workload import Workload

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class LostSlots:
    workload: Workload
    rules: Rules
    old: Placement
    fabric: Fabric  # the job's healthy GPUs are free in it, and so are the possible replacements
    lost: Bools  # for each slot
    max_moves: int  # healthy ranks that may change host
    only_spares: bool  # whether the user named no hosts besides the plan's spares

    @property
    def free(self) -> Bools:
        return self.fabric.free

    def proposals(self, options: SolveOptions) -> Iterator[Proposal]:
        """Partition around the slots that stay, and then search exactly. Raises if both fail."""
        from placer.solve.exact.feasibility import ExactSearch

        faults: dict[str, str] = {}
        partner_ranks = 0
        for around in in_place(self.workload, self.old, self.fabric, self.lost):
            unit = tp_groups(self.workload, around.pool.slots)
            with_tp_partners = np.isin(unit, unit[self.lost])
            partner_ranks = int(around.pool.slots.sizes[with_tp_partners & ~self.lost].sum())
            slot_sets = [self.lost]
            # Where a rack has no replacement, the whole TP group has to go elsewhere.
            if 0 < partner_ranks <= self.max_moves:
                slot_sets.append(with_tp_partners)
            for slots in slot_sets:
                placements = self._placements(around, slots, options)
                yield Proposal(around.pool, placements)
                faults = self.rules.broken_by(find_paths(self.workload, placements[-1][1]))
        _log.debug("No quick repair keeps the hard rules; falling back to the exact fit search")
        search = ExactSearch(self.workload, self.fabric, self.rules, options.seed)
        answer = search.around(self.old, self.lost, self.max_moves)
        if found := answer.placement:
            yield Proposal(pool_of(self.workload, found), [("repair", found)])
        why = self._refusal(faults, partner_ranks if partner_ranks > self.max_moves else 0)
        raise DoesNotFitError(why) if answer.is_proved else UndecidedError(f"{UNDECIDED} {why}")

    def _placements(
        self, around: RepairProblem, slots: Bools, options: SolveOptions
    ) -> list[tuple[str, Placement]]:
        """Move these slots to the first hosts by name, and to the best under each weighting."""
        pool, control = around.pool, SearchControl(options.seed)
        problems = [weightings.for_repair(pool)]
        if options.objective == "time":
            problems.append(weightings.for_repair(pool, for_time=True))
        found = [(NAME_ORDER, around.by_name())]
        for problem in problems if slots.any() else ():
            assignment = place_lost_slots(problem, np.where(slots, -1, around.home), control)
            found.append(("repair", assignment))
            if self.max_moves >= pool.slots.sizes.min():
                moved = move_healthy_slots(
                    problem, around.home, assignment, self.max_moves, control
                )
                found.append(("repair", moved))
        distinct: dict[bytes, tuple[str, Ints]] = {}
        for origin, assignment in found:
            distinct.setdefault(assignment.tobytes(), (origin, assignment))
        return [(origin, around.placement(assignment)) for origin, assignment in distinct.values()]

    def _refusal(self, faults: dict[str, str], partners_needed: int) -> str:
        """Say why there is no repair. `partners_needed` are TP ranks beyond --max-moves."""
        old, fabric, lost = self.old, self.fabric, self.lost
        names = [host for host, is_lost in zip(old.hosts, lost, strict=True) if is_lost]
        replacing = f"Replacing {counted(len(names), 'host')} ({some(names)})"
        more = "name more hosts with --available"
        if self.only_spares:
            more = "say which hosts are free now with --available, as in `--available slurm`"
        if TP_RULE in faults and partners_needed:
            return (
                f"{replacing} would split a TP group between NVLink domains; give --max-moves "
                f"{partners_needed} so that the whole group can move, or to use one in the same "
                f"rack, {more}."
            )
        afresh = f"{more}, or start afresh with `placer plan --from`."
        if faults:
            return f"{replacing} breaks a hard rule: {next(iter(faults.values()))[:-1]}; {afresh}"
        size = max(len(gpus) for (_, gpus), is_lost in zip(old.slots, lost, strict=True) if is_lost)
        free = fabric.free.sum(axis=1) * ~np.isin(np.arange(len(fabric.hosts)), old.host)
        is_near = np.isin(fabric.host_groups[-1], fabric.host_groups[-1][old.host])
        counts = {
            "fit": (free >= size) & is_near,
            "have too few GPUs free": (free > 0) & (free < size),
            "are on another island": (free >= size) & ~is_near,
        }
        words = ", ".join(
            f"{x.sum():,} {why}" for why, x in counts.items() if why == "fit" or x.any()
        )
        has = f"of the {'spares' if self.only_spares else 'other free hosts'} {words}"
        if self.only_spares and not free.any():
            has = "the plan has no spare left"
        return f"{replacing} needs as many with {counted(size, 'free GPU')}, but {has}; {afresh}"
