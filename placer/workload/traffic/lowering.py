"""Lowers collectives to a traffic matrix, laying out rings as NCCL does."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from placer.arrays import BLOCK, Bools, Floats, Ints, blocks, occurrence, relabel, starts
from placer.errors import InputError
from placer.limits import MAX_MATRIX_ENTRIES
from placer.workload.traffic.collectives import RING_OPERATIONS, Collective, bytes_sent
from placer.workload.traffic.matrix import KINDS, Traffic, merged_traffic

Entries = tuple[Ints, Ints, Floats]  # source, destination, bytes


def lower(
    collectives: Sequence[Collective], domain: Ints, rail: Ints, leaf_rail: Ints | None = None
) -> Traffic:
    """The matrix of these collectives, given each rank's NVLink domain and rail.

    `leaf_rail` is the rail of each rank's leaf, where a leaf takes several NICs of a host.
    """
    rails = [rail] if leaf_rail is None else [rail, leaf_rail]
    check_entries(sum(_most_entries(call) for call in _distinct(collectives)))
    phases = tuple(dict.fromkeys(collective.phase for collective in collectives))
    parts = (
        (*entries, KINDS.index(kind), phases.index(phase))
        for kind, phase, entries in _all_entries(collectives, domain, rails)
    )
    return merged_traffic(len(domain), parts, phases)


def _all_entries(
    collectives: Sequence[Collective], domain: Ints, rails: list[Ints]
) -> Iterator[tuple[str, str, Entries]]:
    regular, rail = [], rails[0]
    for call in collectives:
        if call.shares is not None:
            yield call.kind, call.phase, _uneven(call, call.shares)
        elif call.rings is not None and (logged := _logged_rings(call, call.rings, domain, rail)):
            yield from ((call.kind, call.phase, entries) for entries in logged)
        else:
            regular.append(call)
    for (pattern, kind, phase, _), (members, sent) in _batch(regular).items():
        yield from ((kind, phase, each) for each in _entries(pattern, members, sent, domain, rails))


_Batches = dict[tuple[str, str, str, int], tuple[Ints, Floats]]


def _batch(collectives: Sequence[Collective]) -> _Batches:
    """Stack groups of one pattern, kind, phase and size, with the bytes a member of each sends."""
    sent: dict[tuple[str, str, str, int], dict[bytes, float]] = defaultdict(dict)
    for call in collectives:
        size = call.members.shape[1]
        pattern = "ring" if call.operation in RING_OPERATIONS else call.operation
        by_members = sent[pattern, call.kind, call.phase, size]
        members = call.members.astype(np.int64).tobytes()
        volume = call.count * bytes_sent(call.operation, size, call.bytes)
        by_members[members] = by_members.get(members, 0) + volume
    batches: _Batches = {}
    for key, by_members in sent.items():
        blocks = [np.frombuffer(members, np.int64).reshape(-1, key[3]) for members in by_members]
        volumes = np.repeat(list(by_members.values()), [len(block) for block in blocks])
        batches[key] = np.concatenate(blocks), volumes.astype(np.float64)
    return batches


def _distinct(collectives: Sequence[Collective]) -> Iterable[Collective]:
    """Calls on the same members share their connections."""
    return {
        (call.members.tobytes(), call.operation == "all_to_all"): call for call in collectives
    }.values()


def _most_entries(call: Collective) -> int:
    return call.members.size * (call.members.shape[1] - 1 if call.operation == "all_to_all" else 1)


def check_entries(entries: int) -> None:
    if entries > MAX_MATRIX_ENTRIES:
        raise InputError(
            f"This job has {entries:,} rank-to-rank connections, past the limit of "
            f"{MAX_MATRIX_ENTRIES:,}; lower --ep or --gpus."
        )


def _entries(
    pattern: str, members: Ints, sent: Floats, domain: Ints, rails: list[Ints]
) -> Iterator[Entries]:
    size = members.shape[1]
    if pattern == "ring":
        yield from _ring(members, sent, domain, rails)
    elif pattern == "send":
        yield members[:, 0], members[:, 1], sent
    else:
        peers = size - 1 if pattern == "all_to_all" else 1
        receivers = np.sort((np.arange(size)[:, None] + np.arange(1, peers + 1)) % size)
        for rows in blocks(len(members), BLOCK // receivers.size + 1):
            each = np.repeat(sent[rows] / peers, receivers.size)
            yield (
                np.repeat(members[rows], peers),
                members[rows][:, receivers].ravel(),
                each,
            )


def _uneven(call: Collective, shares: Floats) -> Entries:
    sender, receiver = np.nonzero(shares)
    size = np.tile(shares[sender, receiver] * call.bytes * call.count, len(call.members))
    return call.members[:, sender].ravel(), call.members[:, receiver].ravel(), size


def _logged_rings(call: Collective, rings: Ints, domain: Ints, rail: Ints) -> list[Entries]:
    """Nothing if NCCL would not build these rings here, as when the hosts have another size."""
    src = call.members[:, rings]
    dst = np.roll(src, -1, axis=2)
    leaves = domain[src] != domain[dst]
    stops = np.count_nonzero(np.diff(np.sort(domain[src]), axis=2), axis=2) + 1
    if (leaves.sum(axis=2) > stops).any():
        return []
    # Between rails a sender relays through its domain's member on the receiver's rail (PXN).
    rails, rows = rail.max() + 1, np.arange(len(src))[:, None]
    places = (
        (rows * (domain.max() + 1) + domain[call.members]) * rails + rail[call.members]
    ).ravel()
    wanted = (rows[..., None] * (domain.max() + 1) + domain[src]) * rails + rail[dst]
    order = np.argsort(places)
    found = order[np.searchsorted(places[order], wanted).clip(max=len(order) - 1)]
    relays = leaves & (rail[src] != rail[dst])
    if (relays & (places[found] != wanted)).any():
        return []
    sender = np.where(relays, call.members.ravel()[found], src).ravel()
    sent = call.count * bytes_sent(call.operation, rings.shape[1], call.bytes) / len(rings)
    size = np.full(src.size, sent)
    return [(src.ravel(), sender, size), (sender, dst.ravel(), size)]


def _ring(members: Ints, sent: Floats, domain: Ints, rails: list[Ints]) -> Iterator[Entries]:
    """Each channel visits a ring's domains in order of their first member, once each."""
    ring = np.repeat(np.arange(len(members)), members.shape[1])
    ranks = members.ravel()
    visit = relabel(ring * (domain.max() + 1) + domain[ranks])
    order = np.argsort(visit, kind="stable")
    ranks, visit = ranks[order], visit[order]
    local = np.bincount(visit)
    ring_of_visit = ring[starts(local)]
    stops = np.bincount(ring_of_visit)
    leaves_domain = stops[ring] > 1

    # Of a visit's k hops, k - 1 are over NVLink; the channels rotate which one is not.
    share = np.where(leaves_domain, 1 - 1 / local[visit], 1)
    yield ranks, ranks[_next_in_run(visit)], sent[ring] * share

    carries, lane = _carriers(ring, visit, [rail[ranks] for rail in rails], stops)
    chosen = np.flatnonzero(carries & leaves_domain)
    chosen = chosen[np.lexsort((lane[chosen], visit[chosen]))]
    channels = np.bincount(visit[chosen], minlength=len(local))
    here = visit[chosen]
    receiver = starts(channels)[_next_in_run(ring_of_visit)[here]] + occurrence(here)
    yield ranks[chosen], ranks[chosen[receiver]], sent[ring[chosen]] / channels[here]


def _carriers(ring: Ints, visit: Ints, rails: list[Ints], stops: Ints) -> tuple[Bools, Ints]:
    """The members whose NICs carry a ring between domains, and a key that pairs them up.

    A ring uses the rails on which every stop has a member, by the first labelling that has any.
    If there is none it has to cross rails, and uses the first members of each stop.
    """
    key = occurrence(visit)
    fewest = np.full(len(stops), len(ring))
    np.minimum.at(fewest, ring, np.bincount(visit)[visit])
    carries = key < fewest[ring]
    for rail in reversed(rails):
        count = rail.max() + 1
        lane = occurrence(visit * count + rail) * count + rail
        _, same_lane, stops_on_lane = np.unique(
            ring * (lane.max() + 1) + lane, return_inverse=True, return_counts=True
        )
        on_common_rail = stops_on_lane[same_lane] == stops[ring]
        has_common_rail = (np.bincount(ring, on_common_rail) > 0)[ring]
        carries = np.where(has_common_rail, on_common_rail, carries)
        key = np.where(has_common_rail, lane, key)
    return carries, key


def _next_in_run(labels: Ints) -> Ints:
    """For sorted labels, the index of each element's successor, wrapping round its run."""
    counts = np.bincount(labels)
    first = starts(counts)[labels]
    after = np.arange(1, len(labels) + 1)
    return np.where(after == first + counts[labels], first, after)
