"""Process groups, pieced together from PyTorch's list of them and from each call's record."""

import zlib

import msgspec

from placer.limits import MAX_GPUS, MAX_TRACE_MEMBERS
from placer.tracing.readers.json_stream import damaged
from placer.tracing.readers.pytorch.events import GroupFacts, PrintedList, parse_list
from placer.tracing.records import RecordedGroup, Recording
from placer.tracing.spelling import rank_in_name

_SPACING_NOTE = (
    "The trace abbreviates some groups' ranks; the missing ones are assumed to be spaced like "
    "those that it prints."
)


class GroupConfig(msgspec.Struct):
    """An item of the profiler's `pg_config`, or of an execution trace's list of groups."""

    ranks: str | list[int]
    pg_name: str | int = ""
    pg_desc: str | None = None
    pg_size: int | None = None
    group_size: int | None = None


class Groups:
    """Fills a recording's `groups`, and its `world` if that is still unknown."""

    def __init__(self, recording: Recording, configs: list[GroupConfig]) -> None:
        self._recording = recording
        self._names: dict[GroupFacts, str | None] = {}
        self._spaced: dict[range, tuple[int, ...]] = {}
        self._members_made = 0
        for config in configs:
            size = config.pg_size or config.group_size
            ranks = parse_list(config.ranks)
            facts = GroupFacts(str(config.pg_name), config.pg_desc or "", size, ranks)
            if config.ranks == []:  # the whole world
                recording.world = recording.world or size
                facts = facts._replace(size=size or recording.world, start=0, stride=1)
            self.name_of(facts)

    def name_of(self, facts: GroupFacts) -> str | None:
        if facts not in self._names:
            self._names[facts] = self._learn(facts)
        return self._names[facts]

    def _learn(self, facts: GroupFacts) -> str | None:
        recording = self._recording
        if facts.size is not None and not 1 <= facts.size <= MAX_GPUS:
            raise damaged(recording.source, f"a group's size is not 1 to {MAX_GPUS:,}")
        known = recording.groups.get(facts.name, RecordedGroup())
        members = known.members or self._members(facts)
        if not facts.name and not members:
            return None
        name = facts.name or _name_from(members or ())
        description = known.description or facts.description
        size = len(members) if members else facts.size or known.size
        recording.groups[name] = RecordedGroup(members, description, None if members else size)
        if description == "default_pg":
            recording.world = recording.world or size
        return name

    def _members(self, facts: GroupFacts) -> tuple[int, ...] | None:
        ranks = facts.ranks
        members = ranks.first if ranks.first and not ranks.cut else self._evenly_spaced(facts)
        if members and (
            min(members) < 0
            or max(members) >= min(self._recording.world or MAX_GPUS, MAX_GPUS)
            or len(set(members)) != (facts.size or len(members))
            or len(set(members)) != len(members)
        ):
            raise damaged(self._recording.source, "a group's ranks do not fit its size or the job")
        return members

    def _evenly_spaced(self, facts: GroupFacts) -> tuple[int, ...] | None:
        start, stride, printed = facts.start, facts.stride, facts.ranks
        # A start without a stride is PyTorch's way to say that the spacing is uneven.
        assumed = start is None and len(printed.first) > 1
        if assumed:
            start, stride = printed.first[0], printed.first[1] - printed.first[0]
        if start is None or start < 0 or stride is None or stride < 1 or not facts.size:
            return None
        spaced = range(start, start + stride * facts.size, stride)
        if not _agrees(spaced, printed):
            return None
        if assumed and stride > 1:
            self._recording.note(_SPACING_NOTE)
        self._members_made += len(spaced)
        if self._members_made > MAX_TRACE_MEMBERS:
            fault = f"its groups have over {MAX_TRACE_MEMBERS:,} members in all, the limit"
            raise damaged(self._recording.source, fault)
        return self._spaced.setdefault(spaced, tuple(spaced))


def _name_from(members: tuple[int, ...]) -> str:
    """Name a group from its members, so that all of them agree, where old records name none."""
    return f"ranks {members[0]} to {members[-1]} ({zlib.crc32(repr(members).encode()):08x})"


def _agrees(spaced: range, printed: PrintedList) -> bool:
    return (
        tuple(spaced[: len(printed.first)]) == printed.first
        and tuple(spaced[len(spaced) - len(printed.last) :]) == printed.last
    )


def rank_from_name(recording: Recording) -> int | None:
    """Return the number in the file's name, unless the groups show that it is not the rank."""
    rank = rank_in_name(recording.source)
    if rank is None or rank >= (recording.world or MAX_GPUS):
        return None
    groups = recording.groups.values()
    return rank if all(rank in group.members for group in groups if group.members) else None
