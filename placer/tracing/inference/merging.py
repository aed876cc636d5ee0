"""Checks that recordings belong to one job, and leaves one for each rank."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from placer.errors import InputError, counted
from placer.tracing.records import POINT_TO_POINT, RecordedCall, Recording

ByRank = dict[int, Recording]


def one_per_rank(by_format: Mapping[str, Sequence[Recording]]) -> tuple[str, ByRank, list[str]]:
    """Return the most detailed format, its recordings with what the others add, and notes."""
    notes: list[str] = []
    everything = [each for recordings in by_format.values() for each in recordings]
    if not everything:
        raise InputError("The trace holds no rank's calls; check how it was recorded.")
    _check_one_job(everything)
    formats = {name: _by_rank(each, notes) for name, each in by_format.items() if each}
    for ranks, others in itertools.permutations(formats.values(), 2):
        for rank in ranks.keys() & others.keys():
            _borrow_groups(ranks[rank], others[rank])
    best = max(formats, key=lambda name: _level_of_detail(formats[name]))
    if others_used := [name for name in formats if name != best]:
        notes.append(
            f"Calls come from the {best}; the {' and '.join(others_used)} only named their groups."
        )
    return best, dict(sorted(formats[best].items())), notes


def _check_one_job(recordings: Sequence[Recording]) -> None:
    sized = {each.world: each for each in recordings if each.world}
    if len(sized) > 1:
        one, other = list(sized.values())[:2]
        raise _different_jobs(one, other, f"{one.world:,} and {other.world:,} ranks")
    for world, stating in sized.items():
        for each in recordings:
            if (each.rank or 0) >= world and each.world:
                raise InputError(
                    f"{each.source} is taken to be rank {each.rank:,}, but its job has "
                    f"{counted(world, 'rank')}; put the right rank in the file's name."
                )
            if (each.rank or 0) >= world:
                raise _different_jobs(
                    stating, each, f"{counted(world, 'rank')}, and a rank {each.rank:,}"
                )
    # Sibling groups may share a name, but then they share no rank.
    seen: dict[str, dict[tuple[int, ...], Recording]] = {}
    for each in recordings:
        for name, group in each.groups.items():
            if group.members:
                seen.setdefault(name, {}).setdefault(group.members, each)
    for name, versions in seen.items():
        if len(versions) == 1:
            continue
        owner: dict[int, Recording] = {}
        for members, each in versions.items():
            if shared := owner.keys() & set(members):
                raise _different_jobs(
                    owner[min(shared)], each, f"different ranks in group {name[:40]!r}"
                )
            owner |= dict.fromkeys(members, each)


def _different_jobs(one: Recording, other: Recording, difference: str) -> InputError:
    return InputError(
        f"{one.source} and {other.source} come from different jobs ({difference}); "
        "give the files of one job."
    )


def _by_rank(recordings: Sequence[Recording], notes: list[str]) -> ByRank:
    ranks: ByRank = {}
    # A repeating profiler schedule leaves an empty file for the cycle that the run cut off.
    busy = {each.rank for each in recordings if each.calls or each.skipped}
    kept = [each for each in recordings if each.calls or each.skipped or each.rank not in busy]
    if empty := len(recordings) - len(kept):
        notes.append(f"Left out {counted(empty, 'file')} with no call, of ranks that have another.")
    for each in kept:
        if each.rank is None and len(kept) > 1:
            raise InputError(
                f"{each.source} does not say which rank it is; put that in its name, as in rank3."
            )
        if each.rank is None:
            notes.append("The file does not say which rank it is, so it is taken as rank 0.")
        first = ranks.setdefault(each.rank or 0, each)
        if first is not each and (first.calls, first.groups) != (each.calls, each.groups):
            raise InputError(
                f"{first.source} and {each.source} both hold rank {each.rank:,}, with different "
                "calls; give one recording of each rank."
            )
    if copies := len(kept) - len(ranks):
        notes.append(f"Left out {counted(copies, 'duplicate file')}: the same rank and calls.")
    return ranks


def _level_of_detail(ranks: ByRank) -> tuple[bool, bool, bool, int, int]:
    calls = sum(len(each.calls) for each in ranks.values())
    names_groups = any(
        2 * sum(call.group is not None for call in each.calls) > len(each.calls)
        for each in ranks.values()
    )
    return calls > 0, names_groups, any(x.steps for x in ranks.values()), len(ranks), calls


def _borrow_groups(recording: Recording, other: Recording) -> None:
    """Fill in a recording's groups from another recorder's view of the same calls."""
    recording.world = recording.world or other.world
    for name, group in other.groups.items():
        mine = recording.groups.setdefault(name, group)
        recording.groups[name] = mine._replace(
            members=mine.members or group.members,
            description=mine.description or group.description,
        )
    places = [at for at, call in enumerate(recording.calls) if _is_collective(call)]
    if all(recording.calls[at].group is not None for at in places):
        return
    theirs = [call for call in other.calls if _is_collective(call)]
    codes: dict[tuple[str, int], int] = {}

    def encoded(calls: Sequence[RecordedCall]) -> bytes:
        # The top bit marks where each code starts, so that no match begins inside one.
        found = np.array([codes.setdefault(call[:2], len(codes)) for call in calls], dtype=np.int64)
        digits = found[:, None] >> np.arange(0, 28, 7) & 127 | np.array([128, 0, 0, 0])
        return bytes(digits.astype(np.uint8))

    at = encoded(theirs).rfind(encoded([recording.calls[place] for place in places]))
    if at < 0:
        return
    for place, call in zip(places, theirs[at // 4 :], strict=False):
        if recording.calls[place].group is None:
            recording.calls[place] = recording.calls[place]._replace(group=call.group)


def _is_collective(call: RecordedCall) -> bool:
    return call.operation not in POINT_TO_POINT
