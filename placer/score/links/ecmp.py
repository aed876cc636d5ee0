"""Samples what ECMP does: every switch hashes every flow onto one of its equal cables."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from placer.arrays import Bools, Floats, Ints, ranges, starts, sum_by
from placer.fabric.routing.router import Hop
from placer.fabric.switches import Switches
from placer.progress import announce
from placer.score.links.loads import ROUNDING, PhaseLoad, cable_rates, directed_links
from placer.score.links.sharing import Sharing
from placer.score.records import Ecmp

# The default effort in flow-hops. Large jobs get several times that, to reach a dozen samples.
_WORK = 1_000_000
_FEWEST_SAMPLES, _MOST_SAMPLES = 4, 20_000
_BATCH = 30_000  # flows at once, which stay in the processor's cache
# Sharing is followed in as many hashings as have this many flows together, within these counts.
_SHARED_WORK, _FEWEST_SHARED, _MOST_SHARED = 16_000, 3, 8
# In a Gumbel distribution, the limit law of a maximum, p99 is this many deviations above the mean.
GUMBEL_P99 = 3.137


def _flow_hops(loads: Sequence[PhaseLoad]) -> int:
    return sum(len(load.flow_bytes) * load.flows_per_row * len(load.hops) for load in loads)


def usual_samples(loads: Sequence[PhaseLoad]) -> int:
    work = max(_flow_hops(loads), 1)
    fewest = np.clip(8 * _WORK // work, _FEWEST_SAMPLES, 3 * _FEWEST_SAMPLES)
    return int(np.clip(_WORK // work, fewest, _MOST_SAMPLES))


def sample_phases(loads: Sequence[PhaseLoad], samples: int | None, seed: int) -> Floats:
    """Sample the seconds on the busiest link, by hashing (rows) and phase (columns)."""
    if loads[0].fabric.network.routing != "ecmp" or not _flow_hops(loads):
        return np.array([[load.seconds for load in loads]])
    count, random = samples or usual_samples(loads), np.random.default_rng(seed)
    columns = [_Hasher(load).busiest_cable(count, random) for load in loads]
    return np.maximum(np.array(columns).T, [load.host_seconds for load in loads])


def hashed_cables(load: PhaseLoad, seed: int) -> Ints:
    """Return the paths behind `sample_phases([load], 1, seed)`, by row of `load`, flow and hop.

    Each is a physical cable's number, plus the number of cables if it is crossed downwards; -1
    after the last hop.
    """
    return _Hasher(load).paths(np.random.default_rng(seed))


def hashed_stretches(load: PhaseLoad, sharing: Sharing, samples: int | None, seed: int) -> Floats:
    """Return the stretch under a few hashings, the first being `hashed_cables(load, seed)`."""
    hasher, random = _Hasher(load), np.random.default_rng(seed)
    affordable = _SHARED_WORK // (len(load.flow_bytes) * load.flows_per_row)
    count = min(samples or _MOST_SHARED, max(affordable, _FEWEST_SHARED), _MOST_SHARED)
    return np.array([sharing.on_cables(hasher.paths(random)) for _ in range(count)])


class SampledTimes(NamedTuple):
    """Sampled times of a step's phases. The last axis of each array is the phase."""

    busiest: Floats  # seconds on the busiest link, by sample
    stretch: Floats  # what sharing multiplies those by
    stretch_error: Floats
    even: Floats  # seconds under an even spread, sharing included

    @property
    def seconds(self) -> Floats:
        return self.busiest * self.stretch


def _networked(loads: Sequence[PhaseLoad]) -> Bools:
    return np.array([load.nic_seconds > 0 for load in loads], dtype=np.bool_)


def slowdowns(loads: Sequence[PhaseLoad], times: SampledTimes) -> Floats:
    """Return each sample's time over an even spread's, in the phases that use the network.

    Empty if nothing leaves a leaf.
    """
    networked = _networked(loads)
    if not networked.any() or not any(load.hops for load in loads):
        return np.zeros(0)
    found: Floats = times.seconds[:, networked].sum(axis=1) / times.even[networked].sum()
    return found


def summarise(loads: Sequence[PhaseLoad], times: SampledTimes) -> Ecmp:
    """Compare the samples with an even spread."""
    slowdown, networked = slowdowns(loads, times), _networked(loads)
    if not len(slowdown):
        return Ecmp(collision_probability=0, slowdown_mean=1, slowdown_p99=1)
    times = SampledTimes(*(part[..., networked] for part in times))
    even, samples = times.even.sum(), len(times.busiest)
    if loads[0].fabric.network.routing != "ecmp":
        # Nothing is left to chance, so the one row is exact.
        return Ecmp(collision_probability=0, slowdown_mean=slowdown[0], slowdown_p99=slowdown[0])
    evenly_busiest = np.array([load.seconds for load in loads])[networked]
    collisions = int((times.busiest > evenly_busiest * ROUNDING).any(axis=1).sum())
    deviation = float(slowdown.std(ddof=1))
    p99 = float(np.quantile(slowdown, 0.99, method="higher"))
    if samples < 100:
        p99 = max(p99, slowdown.mean() + GUMBEL_P99 * deviation)
    from_sharing = times.busiest.mean(axis=0) * times.stretch_error / even
    error = math.hypot(deviation / math.sqrt(samples), *from_sharing)
    # Agresti and Coull's adjustment keeps the error above 0 when every sample agrees.
    adjusted = (collisions + 2) / (samples + 4)
    return Ecmp(
        collision_probability=collisions / samples,
        slowdown_mean=slowdown.mean(),
        slowdown_p99=p99,
        samples=samples,
        collision_probability_error=math.sqrt(adjusted * (1 - adjusted) / (samples + 4)),
        slowdown_mean_error=error,
        comm_seconds_error=error * even,
    )


class _Choices:
    """The cables that one switch of each state may pick in a hop."""

    def __init__(self, hop: Hop, switches: Switches, first_cable: Ints) -> None:
        lower, upper = switches.lower[hop.link], switches.upper[hop.link]
        cables = switches.cables[hop.link]
        self.here = cables // switches.copies[np.where(hop.upward, lower, upper)]
        self.there = cables // switches.copies[np.where(hop.upward, upper, lower)]
        self.first_cable, self.next_state = first_cable, hop.next_state
        self.is_single = len(hop.state) == hop.state[-1] + 1
        self.is_by_cable = self.here.max() == 1
        self.option_start = starts(self.here)
        self.state_cables = np.add.reduceat(self.here, starts(np.bincount(hop.state)))
        self.state_start = starts(self.state_cables)

    def pick(self, state: Ints, flows: int, random: np.random.Generator) -> tuple[Ints, Ints]:
        """Draw the option that each row takes, and each flow's cable among its switch's there.

        `state` is a column. Where there are several options, a row must be a single flow.
        """
        if self.state_cables.max() == 1:
            return state, np.zeros_like(state)
        cable = (random.random((len(state), flows)) * self.state_cables[state]).astype(np.int64)
        if self.is_single:
            return state, cable
        cable += self.state_start[state]
        if self.is_by_cable:
            return cable, np.zeros_like(cable)
        option = np.searchsorted(self.option_start, cable, side="right") - 1
        return option, cable - self.option_start[option]


class _Hasher:
    """Numbers the cables that one phase can use, and throws its flows at them."""

    def __init__(self, load: PhaseLoad) -> None:
        switches, flows = load.switches, load.flows_per_row
        self.load, self.flows = load, flows
        used = load.link.ravel() > 0
        cables = np.tile(switches.cables, 2) * used
        self.rate = np.repeat(cable_rates(load.fabric).ravel(), cables)
        self.choices = [
            _Choices(hop, switches, starts(cables)[directed_links(hop, switches)])
            for hop in load.hops
        ]
        self.used_cables = cables
        step = max(_BATCH, len(self.rate)) // flows + 1
        self.batches = [slice(at, at + step) for at in range(0, len(load.flow_bytes), step)]

    def busiest_cable(self, samples: int, random: np.random.Generator) -> Floats:
        """Return the seconds on the busiest cable in each sample."""
        entries, cables = len(self.load.flow_bytes), len(self.rate)
        if not entries:
            return np.zeros(samples)
        together = max(1, _BATCH // max(entries * self.flows, cables))
        found, is_long = [], samples * _flow_hops([self.load]) > 4 * _WORK
        for done in range(0, samples, together):
            count = min(together, samples - done)
            carried = np.zeros(count * cables)
            for batch in self.batches:
                if is_long:
                    share = (done + count * batch.start / entries) / samples
                    announce(f"Hashing the {self.load.name} phase {samples:,} times: {share:.1%}")
                carried += self._throw(batch, count, random)
            found.append((carried.reshape(count, cables) / self.rate).max(axis=1))
        return np.concatenate(found)

    def paths(self, random: np.random.Generator) -> Ints:
        """Draw every flow's directed cables in one sample."""
        physical = ranges(starts(np.tile(self.load.switches.cables, 2)), self.used_cables)
        found = np.full((len(self.load.flow_bytes), self.flows, len(self.choices)), -1)
        for batch in self.batches:
            by_flow = found[batch].reshape(-1, len(self.choices))
            moving = np.arange(len(by_flow))
            for hop, (cable, _, goes_on) in enumerate(self._walk(batch, 1, random)):
                by_flow[moving, hop] = physical[cable.ravel()]
                moving = moving[np.broadcast_to(goes_on, cable.shape).ravel()]
        return found

    def _throw(self, entries: slice, samples: int, random: np.random.Generator) -> Floats:
        carried = np.zeros(samples * len(self.rate))
        for cable, size, _ in self._walk(entries, samples, random):
            carried += sum_by(cable.ravel(), size.ravel(), len(carried))
        return carried

    def _walk(
        self, entries: slice, samples: int, random: np.random.Generator
    ) -> Iterator[tuple[Ints, Floats, Bools]]:
        """Yield, for each hop, the cables and bytes of the flows under way, and which rows go on.

        A row holds all flows of an entry, in all samples, for as long as they share links.
        """
        state = self.load.flow_state[entries, None]
        shape = len(state), samples * self.flows
        size = np.broadcast_to(self.load.flow_bytes[entries, None] / self.flows, shape).copy()
        first_of_sample = np.repeat(np.arange(samples) * len(self.rate), self.flows)
        copy, offset = np.zeros_like(state), np.broadcast_to(first_of_sample, shape)
        for choices in self.choices:
            if not choices.is_single and size.shape[1] > 1:
                state, copy = (np.broadcast_to(x, size.shape).reshape(-1, 1) for x in (state, copy))
                size, offset = size.reshape(-1, 1), offset.reshape(-1, 1)
            option, cable = choices.pick(state, size.shape[1], random)
            cable = cable + copy * choices.here[option]
            state = choices.next_state[option]
            goes_on = state >= 0
            yield offset + (cable + choices.first_cable[option]), size, goes_on
            onward = np.flatnonzero(goes_on)
            if len(onward) < len(state):
                state, size, offset = state[onward], size[onward], offset[onward]
                cable, option = cable[onward], option[onward]
            copy = cable if choices.there.max() == 1 else cable // choices.there[option]
