"""The JSON that PyTorch's `ExecutionTraceObserver` writes.

It has no clock. Node ids rise as operators start, so they stand in for time.
"""

import math
import re
from collections.abc import Iterator
from typing import IO, Any, Generic, TypeVar

import msgspec

from placer.tracing.readers.json_stream import JsonStream, refusing_damage, within_limit
from placer.tracing.readers.pytorch.calls import CallFinder, Mark, check_event_count
from placer.tracing.readers.pytorch.events import (
    COMMUNICATION,
    RECORD,
    Argument,
    Count,
    Event,
    GroupFacts,
    Record,
    operator_event,
    shares_in,
)
from placer.tracing.readers.pytorch.groups import GroupConfig, Groups, rank_from_name
from placer.tracing.readers.pytorch.steps import LANDMARKS, Span, StepFinder
from placer.tracing.records import Format, Recording
from placer.tracing.spelling import element_bytes

T = TypeVar("T")

_GROUPS = "## process_group:init ##"
_WANTED = (_GROUPS, *COMMUNICATION, *LANDMARKS)
_NODES_KEY = re.compile(rb'"nodes"\s*:\s*\[')
_OWN_KEY = re.compile(rb'"schema"\s*:\s*"\d+\.\d+\.\d|"(?:ctrl_deps|rf_id)"')
_Tensor = tuple[Any, Any, Any, Count, Count, str]  # id, storage, offset, elements, width, device


class _Node(msgspec.Struct, gc=False):
    id: Count
    name: str
    ctrl_deps: Count = 0  # the parent; schema 1.0.1 has `parent` and `tid` instead
    parent: Count = 0
    tid: Count = 0
    inputs: msgspec.Raw = msgspec.Raw(b"[]")
    attrs: msgspec.Raw = msgspec.Raw(b"[]")


class _Inputs(msgspec.Struct, Generic[T]):
    values: list[T]


class _Attribute(msgspec.Struct):
    name: str
    value: Any = None


class _Attributes(msgspec.Struct):
    tid: Count = 0
    collective_name: str = ""
    in_msg_nelems: Count | None = None
    dtype: str = ""
    in_split_size: str | None = None
    pg_name: str = ""
    pg_desc: str = ""
    pg_size: int | None = None
    global_rank_start: int | None = None
    global_rank_stride: int | None = None


_decode_inputs = msgspec.json.Decoder(list[Any] | _Inputs[Any]).decode
_decode_texts = msgspec.json.Decoder(list[str] | _Inputs[str]).decode
_decode_attributes = msgspec.json.Decoder(list[_Attribute]).decode


class _Graph:
    """Collects the calls, groups and step marks among the nodes."""

    def __init__(self) -> None:
        self.configs: list[GroupConfig] = []
        self.steps = StepFinder()
        self.found: list[tuple[int, int, int, Event]] = []  # id, parent, thread, event
        self._known: dict[tuple[type, Event], Event] = {}
        self._newest = 0

    def see(self, nodes: list[_Node]) -> None:
        for node in nodes:
            if node.id > self._newest:
                self._newest = node.id
            if not node.name.startswith(_WANTED):
                continue
            if node.name.startswith(LANDMARKS):
                # A node is written when it ends, so after all that it holds.
                self.steps.see(node.name, node.id, self._newest + 0.5)
            elif node.name == _GROUPS:
                for text in _values(_decode_texts(node.inputs)):
                    self.configs += msgspec.json.decode(text, type=list[GroupConfig])
            else:
                self._see_call(node)

    def _see_call(self, node: _Node) -> None:
        values = _values(_decode_inputs(within_limit(node.inputs)))
        named = {item.name: item.value for item in _decode_attributes(within_limit(node.attrs))}
        attributes = msgspec.convert(named, _Attributes)
        if node.name == RECORD:
            event: Event | None = _record(attributes, values)
        else:
            event = operator_event(node.name, [_argument(value) for value in values])
        if event is not None:
            event = self._known.setdefault((type(event), event), event)
            parent, thread = node.ctrl_deps or node.parent, attributes.tid or node.tid
            self.found.append((node.id, parent, thread, event))

    def marks(self) -> list[Mark]:
        """Return the events as marks, each lasting until its last descendant starts."""
        ends: dict[int, float] = {}
        marks = []
        self.found.sort(key=lambda found: found[0])
        while self.found:
            start, parent, thread, event = self.found.pop()
            end = ends.pop(start, start + 0.5)
            ends[parent] = max(ends.get(parent, end), end)
            marks.append(Mark(start, end, thread, event))
        return marks

    def stretch_steps(self) -> None:
        """Extend each step to the next, if the file was sorted by id and so shows no step's end."""
        marked = self.steps.marked
        if marked and all(end - start < 1 for start, end in marked.values()):
            names = sorted(marked, key=marked.__getitem__)
            ends = [*(marked[name].start for name in names[1:]), math.inf]
            for name, end in zip(names, ends, strict=True):
                marked[name] = Span(marked[name].start, end)


def _values(inputs: list[T] | _Inputs[T]) -> list[T]:
    """Return a node's input values, which schema 1.0.1 gives as a bare list."""
    return inputs.values if isinstance(inputs, _Inputs) else inputs


def _tensors(value: Any) -> Iterator[tuple[int, int]]:
    """Yield the element count and the bytes per element of each tensor in nested lists."""
    if not isinstance(value, list):
        return
    if len(value) == 6 and isinstance(value[5], str) and isinstance(value[0], int):
        yield msgspec.convert(value, _Tensor)[3:5]
    else:
        for item in value:
            yield from _tensors(item)


def _argument(value: Any) -> Argument:
    if tensors := list(_tensors(value)):
        return Argument(tuple(elements for elements, _ in tensors), tensors[0][1])
    numbers = value if isinstance(value, list) else [value]
    whole = all(type(number) is int for number in numbers)
    return Argument(numbers=tuple(numbers) if whole else None)


def _record(attributes: _Attributes, values: list[Any]) -> Record | None:
    """Read a `record_param_comms` node.

    Positions shift between versions, but not around the operation, which is the first string.
    Before it come the group and a rank; after it two lists of splits, start, stride and size.
    """
    at = next((i for i, value in enumerate(values) if isinstance(value, str)), len(values))
    padded: list[Any] = [None, None, *values, *[None] * 6]
    group, index, name, splits, _, start, stride, size = padded[at : at + 8]
    name = attributes.collective_name or name
    inputs = _argument(padded[2])
    elements = attributes.in_msg_nelems
    if not name or (elements is None and not inputs.elements and "barrier" not in name):
        return None
    if attributes.pg_name:
        group = [attributes.pg_name, attributes.pg_desc]
    named = isinstance(group, list) and [type(part) for part in group] == [str, str]
    size = attributes.pg_size or _whole_number(size)
    group_name, description = group if named else ("", "")
    first_rank = attributes.global_rank_start
    facts = GroupFacts(
        group_name,
        description,
        size=size if size and size > 0 else None,
        start=_whole_number(start) if first_rank is None else first_rank,
        stride=attributes.global_rank_stride or _whole_number(stride),
    )
    shares = None if attributes.in_split_size is None else shares_in(attributes.in_split_size)
    return Record(
        name,
        sum(inputs.elements) if elements is None else elements,
        element_bytes(attributes.dtype) or inputs.width,
        facts,
        _argument(splits).numbers if shares is None else shares,
        _whole_number(index),
    )


def _whole_number(value: Any) -> int | None:
    return value if type(value) is int and value >= 0 else None


def _recognises(head: bytes) -> bool:
    is_object = head.lstrip().startswith(b"{")
    return is_object and bool(_NODES_KEY.search(head) and _OWN_KEY.search(head))


def _read(stream: IO[bytes], source: str) -> Recording:
    graph = _Graph()
    with refusing_damage(source):
        for nodes in JsonStream(stream, source).batches("nodes", _Node):
            graph.see(nodes)
            check_event_count(len(graph.found) + len(graph.steps) + len(graph.configs), source)

    recording = Recording(source)
    finder = CallFinder(recording, Groups(recording, graph.configs))
    call_times = finder.add_calls(graph.marks())
    callers = finder.callers
    recording.rank = callers.pop() if len(callers) == 1 else rank_from_name(recording)
    graph.stretch_steps()
    graph.steps.mark_steps(recording, call_times)
    return recording


FORMAT = Format("PyTorch execution trace", _recognises, _read)
