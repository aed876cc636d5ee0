"""What the files that describe one host have in common."""

import re
from typing import NamedTuple

from placer.errors import InputError, quoted

MAX_DEVICES = 256
_DEVICE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,39}", re.ASCII)


class Port(NamedTuple):
    """A network device's port, with whatever a file tells about it."""

    device: str
    number: int | None = None
    gbps: float | None = None
    link_layer: str = ""
    is_up: bool = True

    @property
    def name(self) -> str:
        """The name as NCCL_IB_HCA takes it. Without a number it means all of a device's ports."""
        return self.device if self.number is None else f"{self.device}:{self.number}"


Nic = tuple[Port, ...]  # empty where the file names no device


class HostLayout(NamedTuple):
    """A host's NICs, and for each GPU how far it is from each; lower is nearer."""

    nics: list[Nic]
    distances: list[list[int]]
    notes: tuple[str, ...] = ()


def device_name(text: str) -> str:
    if not _DEVICE.fullmatch(text):
        raise InputError(f"{quoted(text)} is not the name of a device such as mlx5_0; correct it.")
    return text


def check_devices(count: int) -> None:
    if count > MAX_DEVICES:
        raise InputError(f"it lists more than {MAX_DEVICES} devices; give the output of one host.")
