"""Up-then-down routes between leaves, over the lowest tier that joins them."""

import numpy as np

from placer.arrays import Bools, Ints, labels_of, ranges, starts
from placer.errors import InputError
from placer.fabric.routing.router import NO_ROUTE, Hop
from placer.fabric.switches import Switches
from placer.limits import MAX_ROUTE_TABLE


class UpDownRouter:
    """The `Router` of a fabric whose switches form tiers."""

    def __init__(self, switches: Switches) -> None:
        switches, self._link_numbers = switches.connected()
        self.switches = switches
        count = len(switches.names)
        self._by_ends = np.argsort(switches.lower * count + switches.upper)
        self._ends = (switches.lower * count + switches.upper)[self._by_ends]
        self._parents = np.bincount(switches.lower, minlength=count)
        inner = np.flatnonzero(switches.tier[switches.lower] > 0)
        self._inner_by_upper = inner[np.argsort(switches.upper[inner], kind="stable")]
        self._inner_children = np.bincount(switches.upper[inner], minlength=count)
        self._family = self._families()
        self._above, self._top = self._tables()

    def _families(self) -> Ints:
        """Label leaves by their parents. Until the last hop, one label's routes are the same."""
        parents = np.split(self.switches.upper[self._by_ends], np.cumsum(self._parents)[:-1])
        family, leaves = np.zeros_like(self.switches.tier), np.flatnonzero(self.switches.tier == 0)
        family[leaves] = labels_of(parents[leaf].tobytes() for leaf in leaves)
        return family

    def _tables(self) -> tuple[Bools, np.typing.NDArray[np.int8]]:
        """Tabulate whether each switch is above each family, and what tier it must climb to."""
        switches = self.switches
        shape = len(switches.names), int(self._family.max()) + 1
        if shape[0] * shape[1] > MAX_ROUTE_TABLE:
            raise InputError(
                f"{shape[0]:,} switches times {shape[1]:,} differently wired leaves is past the "
                f"limit of {MAX_ROUTE_TABLE:,}; describe a part of the fabric."
            )
        above = np.zeros(shape, dtype=np.bool_)
        from_leaf = switches.tier[switches.lower] == 0
        above[switches.upper[from_leaf], self._family[switches.lower[from_leaf]]] = True
        rising = np.argsort(switches.tier[switches.lower], kind="stable")
        for link in rising[~from_leaf[rising]]:
            above[switches.upper[link]] |= above[switches.lower[link]]
        top = np.where(above, switches.tier[:, None].astype(np.int8), np.int8(NO_ROUTE))
        for link in rising[::-1]:
            row = top[switches.lower[link]]
            np.minimum(row, top[switches.upper[link]], out=row)
        return above, top

    def climb(self, src: Ints, dst: Ints) -> Ints:
        return np.where(src == dst, 0, self._top[src, self._family[dst]]).astype(np.int64)

    def hops(self, src: Ints, dst: Ints) -> tuple[Ints, list[Hop]]:
        switches, count = self.switches, len(self.switches.names)
        keys, first_state = np.unique(src * count + dst, return_inverse=True)
        hops = []
        while len(keys):
            at, to = np.divmod(keys, count)
            state, link, upward = self._options(at, to)
            reached = np.where(upward, switches.upper[link], switches.lower[link])
            onward = reached != to[state]
            next_state = np.full(len(state), -1)
            keys, next_state[onward] = np.unique(
                (reached * count + to[state])[onward], return_inverse=True
            )
            hops.append(Hop(state, self._link_numbers[link], upward, next_state))
        return first_state, hops

    def _options(self, at: Ints, to: Ints) -> tuple[Ints, Ints, Bools]:
        """Return the links that each state may take next: the state, link and direction of each."""
        count = len(self.switches.names)
        last = np.minimum(np.searchsorted(self._ends, to * count + at), len(self._ends) - 1)
        arrives = self._ends[last] == to * count + at
        others = np.flatnonzero(~arrives)
        keys, shared = np.unique(at[others] * count + self._family[to[others]], return_inverse=True)
        owner, link, upward = self._family_options(*np.divmod(keys, count))
        choices = np.bincount(owner, minlength=len(keys))
        copied = ranges(starts(choices)[shared], choices[shared])
        state = np.concatenate([np.flatnonzero(arrives), np.repeat(others, choices[shared])])
        link = np.concatenate([self._by_ends[last[arrives]], link[copied]])
        upward = np.concatenate([np.zeros(arrives.sum(), dtype=np.bool_), upward[copied]])
        order = np.argsort(state, kind="stable")
        return state[order], link[order], upward[order]

    def _family_options(self, at: Ints, family: Ints) -> tuple[Ints, Ints, Bools]:
        """Return the links that lead from each switch toward a family, as `_options` does."""
        switches = self.switches
        rises = ~self._above[at, family]
        links = np.concatenate([self._by_ends, self._inner_by_upper])
        first_down = len(self._by_ends) + starts(self._inner_children)[at]
        counts = np.where(rises, self._parents[at], self._inner_children[at])
        link = links[ranges(np.where(rises, starts(self._parents)[at], first_down), counts)]
        owner = np.repeat(np.arange(len(at)), counts)
        at, family, rises = at[owner], family[owner], rises[owner]
        leads_there = np.where(
            rises,
            self._top[switches.upper[link], family] == self._top[at, family],
            self._above[switches.lower[link], family],
        )
        return owner[leads_there], link[leads_there], rises[leads_there]
