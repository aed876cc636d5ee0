"""What a routing scheme must answer, whatever the shape of its network."""

from dataclasses import dataclass
from typing import Protocol

from placer.arrays import Bools, Ints

NO_ROUTE = 127


@dataclass(frozen=True, eq=False)
class Hop:
    """One step of every route. A state is a switch entry and a destination leaf.

    The links that a state may take next are its options, and options are sorted by state.
    """

    state: Ints
    link: Ints
    upward: Bools
    next_state: Ints  # in the following hop; -1 on arrival


class Router(Protocol):
    """Routes many pairs of leaves at once, over switch entries. `Routes` adds single cables."""

    def climb(self, src: Ints, dst: Ints) -> Ints:
        """Return the highest tier on the route of each pair of leaves, or NO_ROUTE."""

    def hops(self, src: Ints, dst: Ints) -> tuple[Ints, list[Hop]]:
        """Return each pair's first state, and the hops. Pairs are distinct, connected leaves."""
