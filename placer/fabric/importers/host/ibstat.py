"""A host's ports, from the output of `ibstat`."""

import re

from placer.errors import InputError, quoted
from placer.fabric.importers.host.layout import Port, check_devices, device_name

_FLAGS = re.IGNORECASE | re.MULTILINE
_ADAPTER = re.compile(r"^[ \t]*+CA[ \t]++['\"\u2018\u201c](\S+?)['\"\u2019\u201d]", _FLAGS)
_PORT = re.compile(r"^[ \t]*+Port[ \t]++([0-9]{1,3})[ \t]*+:", _FLAGS)
_FIELD = re.compile(r"^[ \t]*+(State|Rate|Link[ \t]++layer)[ \t]*+:[ \t]*+(\S+)", _FLAGS)
_UNREADABLE = re.compile(r"stat of IB device '([\w.-]{1,40})' failed", re.IGNORECASE)
_RATE = re.compile(r"[0-9]{1,5}(\.[0-9]{1,3})?")


def is_ibstat(text: str) -> bool:
    return _ADAPTER.search(text) is not None


def read_ibstat(text: str) -> list[Port]:
    """Read every port. A device that ibstat could not read counts as down."""
    _, *parts = _ADAPTER.split(text)
    if len(set(parts[::2])) < len(parts[::2]):
        raise InputError("it lists a device twice; give the output of ibstat on one host.")
    ports = [Port(device, is_up=False) for device in dict.fromkeys(_UNREADABLE.findall(text))]
    for device, block in zip(map(device_name, parts[::2]), parts[1::2], strict=True):
        _, *each = _PORT.split(block)
        if not each:
            raise _cut_short(device)
        check_devices(len(ports) + len(each) // 2)
        ports += [_port(device, int(n), s) for n, s in zip(each[::2], each[1::2], strict=True)]
    return ports


def _port(device: str, number: int, text: str) -> Port:
    field = {key.split()[0].lower(): value.lower() for key, value in _FIELD.findall(text)}
    link_layer = {"ib": "infiniband"}.get(field.get("link", ""), field.get("link", ""))
    if not {"state", "rate"} <= field.keys() or link_layer not in ("infiniband", "ethernet"):
        raise _cut_short(device)
    if not _RATE.fullmatch(field["rate"]):
        raise InputError(f"{device} has the rate {quoted(field['rate'])}; give a number of Gb/s.")
    return Port(device, number, float(field["rate"]), link_layer, field["state"] == "active")


def _cut_short(device: str) -> InputError:
    return InputError(
        f"{device} lacks a port's state, rate or link layer; save the output of ibstat again."
    )
