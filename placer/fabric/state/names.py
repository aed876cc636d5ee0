"""Matches the host names in one file to those of a fabric."""

import functools
from collections import defaultdict
from collections.abc import Callable

from placer.errors import InputError, some
from placer.fabric.graph import Fabric
from placer.fabric.state.hostlist import expand_hosts


class HostFinder:
    """Finds a host by its exact name, or else by a unique match in any case or without domain."""

    def __init__(self, fabric: Fabric) -> None:
        self._index = fabric.host_index

    @functools.cached_property
    def _by_lower_case(self) -> dict[str, list[int]]:
        return self._group(str.lower)

    @functools.cached_property
    def _by_short_name(self) -> dict[str, list[int]]:
        return self._group(_short)

    def _group(self, key: Callable[[str], str]) -> dict[str, list[int]]:
        groups = defaultdict(list)
        for name, at in self._index.items():
            groups[key(name)].append(at)
        return groups

    def find(self, name: str) -> int | None:
        if name in self._index:
            return self._index[name]
        # Two full names that share a short one are different hosts.
        by_short_name = self._by_lower_case if "." in name else self._by_short_name
        found = self._by_lower_case.get(name.lower()) or by_short_name.get(_short(name))
        return found[0] if found and len(found) == 1 else None


def rack_names(fabric: Fabric) -> dict[int, str]:
    """Return the names of the NVLink domains that have one, by their labels in `fabric.domain`."""
    return {
        int(fabric.domain[fabric.host_index[expand_hosts(entry.names)[0]]]): entry.domain
        for entry in fabric.description.hosts
        if entry.domain
    }


def no_such_hosts(names: list[str], fabric: Fabric) -> InputError:
    return InputError(
        f"--available names {some(names)}, but {fabric.name} has only hosts such as "
        f"{fabric.hosts[0]}; check the file name or the list, or describe your cluster with "
        "--fabric."
    )


def _short(name: str) -> str:
    head = name.lower().split(".")[0]
    return name if head.isdecimal() else head
