"""How near each GPU is to each NIC, from an NCCL topology file."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

from placer.errors import InputError, quoted
from placer.fabric.importers.host.layout import HostLayout, Nic, Port, check_devices, device_name
from placer.fabric.state.hostlist import natural_key
from placer.limits import MAX_NESTING

_SYSTEM = re.compile(r"<system[\s>]")
_START = re.compile(r"<(?:\?xml|!--|system)")
_GPU_CLASS, _NIC_CLASS = "0x03", "0x02"


class _Device(NamedTuple):
    is_gpu: bool
    bus_id: str
    above: frozenset[int]  # the CPU and the bridges that it sits under
    ports: Nic


def is_nccl_xml(text: str) -> bool:
    return _SYSTEM.search(text) is not None


def read_nccl_xml(text: str) -> HostLayout:
    cpus = _parse(text).findall("cpu")
    devices: list[_Device] = []
    # A dump from an NVLink rack holds all of its hosts.
    for cpu in cpus:
        if cpu.get("host_hash") == cpus[0].get("host_hash"):
            for device in _devices(cpu, frozenset()):
                devices.append(device)
                check_devices(len(devices))
    devices.sort(key=lambda device: device.bus_id)
    gpus = [device for device in devices if device.is_gpu]
    if not gpus:
        raise InputError("it lists no GPU; give the file that NCCL_TOPO_DUMP_FILE writes.")
    nics = [device for device in devices if not device.is_gpu]
    if any(nic.ports for nic in nics):
        named = [nic for nic in nics if nic.ports]
        nics = sorted(named, key=lambda nic: natural_key(nic.ports[0].device))
    return HostLayout(
        nics=[nic.ports for nic in nics],
        distances=[[len(gpu.above - nic.above) for nic in nics] for gpu in gpus],
    )


def _parse(text: str) -> ElementTree.Element:
    # Only a document type can declare entities, which could expand without limit.
    if "<!DOCTYPE" in text:
        raise InputError("it declares a DOCTYPE, which NCCL files never do; remove that.")
    start = _START.search(text)
    before, end, _ = text[start.start() if start else 0 :].rpartition("</system>")
    if not end:
        raise InputError("it ends before </system>; copy the whole file again.")
    try:
        return ElementTree.fromstring(before + end)
    except ElementTree.ParseError as error:
        raise InputError(f"it is not valid XML ({error}); correct it.") from None


def _devices(parent: ElementTree.Element, above: frozenset[int]) -> Iterator[_Device]:
    above |= {id(parent)}
    if len(above) > MAX_NESTING:
        raise InputError(f"it nests deeper than {MAX_NESTING} levels; check the file.")
    for child in parent:
        kind, bus_id = child.get("class", "").lower(), child.get("busid", "").lower()
        if kind.startswith(_GPU_CLASS) or child.find("gpu") is not None:
            yield _Device(True, bus_id, above, ())
        elif kind.startswith(_NIC_CLASS) or child.tag == "nic":
            yield _Device(False, bus_id, above, _ports(child))
        elif child.tag == "pci":
            yield from _devices(child, above)


def _ports(nic: ElementTree.Element) -> Nic:
    ports: dict[str, Port] = {}
    for net in nic.iter("net"):
        # NCCL joins the names of the devices that it has fused.
        names, speed = net.get("name", "").split("+"), net.get("speed", "0").strip()
        if not re.fullmatch(r"-?[0-9]{1,8}", speed):
            raise InputError(f"a NIC has the speed {quoted(speed)}; give a number of Mb/s.")
        gbps = int(speed) / 1000 / len(names) if int(speed) > 0 else None
        # Port numbers are left out: vendors' files renumber them to pair two devices.
        ports |= {name: Port(device_name(name), gbps=gbps) for name in names if name}
        check_devices(len(ports))
    return tuple(ports.values())
