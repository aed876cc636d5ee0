"""The three events that PyTorch may write for one call, in the same words for both recorders.

A `c10d::` operator is the request. Inside it, NCCL writes a `record_param_comms` record, and every
backend an annotation such as `nccl:all_reduce`.
"""

import re
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import msgspec

from placer.tracing.records import Operation
from placer.tracing.spelling import operation_of

Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]

RECORD = "record_param_comms"
REQUEST = "c10d::"
ANNOTATIONS = ("nccl:", "ncclx:", "rccl:", "xccl:", "hccl:", "gloo:", "mpi:", "ucc:")
COMMUNICATION = (RECORD, REQUEST, *ANNOTATIONS)

# Positions among a `c10d::` operator's arguments.
_PEER_AT = {"send": 2, "recv": 2, "broadcast": 2, "reduce": 3, "gather": 3, "scatter": 3}
_OUTPUT_FIRST = ("all_gather", "reduce_scatter", "all_to_all", "gather", "scatter")
_SPLITS_AT = 4
_PEER_IN_TITLE = re.compile(r"\d(?:->|<-)(\d{1,7})$")
_NUMBER = re.compile(r"-?\d{1,18}")


class Argument(NamedTuple):
    elements: tuple[int, ...] = ()  # of each tensor in it
    width: int | None = None  # bytes per element
    numbers: tuple[int, ...] | None = None  # if it is an integer or a list of them


class PrintedList(NamedTuple):
    """A list that may have been printed with its middle or its end left out."""

    first: tuple[int, ...] = ()
    cut: bool = False
    last: tuple[int, ...] = ()


class GroupFacts(NamedTuple):
    name: str = ""
    description: str = ""
    size: int | None = None
    ranks: PrintedList = PrintedList()
    start: int | None = None
    stride: int | None = None


class CallRequest(NamedTuple):
    operation: Operation
    elements: int | None = None  # what gloo's annotation will show
    peer_index: int | None = None
    shares: tuple[int, ...] | None = None  # of an all-to-all; empty if even, None if unknown
    group_size: int | None = None


class Record(NamedTuple):
    name: str
    elements: int
    width: int | None
    group: GroupFacts
    shares: tuple[int, ...] | None = ()
    place: int | None = None  # in the group: of the peer or root if there is one, else the caller
    peer: int | None = None


class Annotation(NamedTuple):
    name: str
    operation: Operation
    elements: int | None
    bytes: int | None
    peer_index: int | None


class Barrier(NamedTuple):
    """A barrier operator. The calls that run inside it are not traffic."""


Event = CallRequest | Record | Annotation | Barrier


def parse_list(text: str | Sequence[int]) -> PrintedList:
    """Parse a list, or text such as "[0, 8, ..., 504]"."""
    if not isinstance(text, str):
        return PrintedList(tuple(text))
    first, dots, last = text.partition("...")
    return PrintedList(_numbers(first), bool(dots), _numbers(last))


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, _NUMBER.findall(text)))


def shares_in(text: str | Sequence[int]) -> tuple[int, ...] | None:
    splits = parse_list(text)
    return None if splits.cut else splits.first


def operator_event(name: str, arguments: Sequence[Argument]) -> Event | None:
    """Return the event for an operator. `arguments` is empty if shapes were not recorded."""
    if "barrier" in name:
        return Barrier() if name.startswith(REQUEST) else None
    if (operation := operation_of(name)) is None:
        return _unknown(name, arguments)
    if name.startswith(REQUEST):
        return _request(name, operation, [*arguments, *[Argument()] * (_SPLITS_AT + 1)])
    tensors = [argument for argument in arguments if argument.elements]
    sizes = [sum(tensor.elements) * tensor.width for tensor in tensors if tensor.width]
    peer = _PEER_IN_TITLE.search(name)
    return Annotation(
        name,
        operation,
        sum(sum(tensor.elements) for tensor in tensors) if tensors else None,
        sum(sizes) if tensors and len(sizes) == len(tensors) else None,
        int(peer[1]) if peer else None,
    )


def _unknown(name: str, arguments: Sequence[Argument]) -> Record | None:
    """Return a record for a backend's unknown work on tensors, so that it counts as skipped."""
    elements = sum(sum(argument.elements) for argument in arguments)
    if name.startswith(REQUEST) or not elements:
        return None
    return Record(name.partition(":")[2], elements, None, GroupFacts())


def _request(name: str, operation: Operation, arguments: Sequence[Argument]) -> CallRequest:
    outputs = arguments[0].elements
    inputs = arguments[1].elements if operation in _OUTPUT_FIRST else outputs
    request = CallRequest(operation, sum(inputs) if inputs else None)
    if operation == "all_to_all":
        shares = arguments[_SPLITS_AT].numbers if "base" in name else inputs or None
        return request._replace(shares=shares, group_size=len(shares or ()) or None)
    if operation == "all_gather":
        return request._replace(group_size=_ratio(outputs, inputs))
    if operation == "reduce_scatter":
        # gloo all-reduces each input tensor apart. In a list, those are of the output's size.
        first = (inputs or outputs or (None,))[0]
        return CallRequest(operation, first, group_size=_ratio(inputs, outputs))
    if operation in _PEER_AT and "any_source" not in name:
        peer = arguments[_PEER_AT[operation]].numbers
        request = request._replace(peer_index=peer[0] if peer else None)
    if operation == "scatter":
        return request._replace(elements=None, group_size=len(inputs) or None)
    return request


def _ratio(whole: Sequence[int], part: Sequence[int]) -> int | None:
    total, each = sum(whole), sum(part)
    return total // each if total and each and total % each == 0 else None
