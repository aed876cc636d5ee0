"""What `fabric list` and `fabric show` say of a fabric, as their JSON has it."""

from dataclasses import asdict
from typing import Any

from placer.errors import InputError
from placer.fabric.description import Description
from placer.fabric.graph import Fabric
from placer.fabric.shape import oversubscription, reaches
from placer.fabric.state.damage import damage_of


def preset_facts(preset: Description) -> dict[str, Any]:
    """Describe a preset. `gpus` is None for one that is sized for the job."""
    hosts = preset.clos.hosts if preset.clos else None
    return {
        "name": preset.name,
        "description": preset.description,
        "gpus": hosts and hosts * preset.host.gpus,
        "nic_gbps": preset.host.nic_gbps,
        **_design_facts(preset),
    }


def _design_facts(description: Description) -> dict[str, Any]:
    return {
        "planes": description.host.nic_ports,
        **description.network.model_dump(),
        "sources": description.sources,
    }


def fabric_facts(fabric: Fabric) -> dict[str, Any]:
    switches, links = fabric.counts()
    try:
        paths = [asdict(reach) for reach in reaches(fabric)]
    except InputError:  # too large to route, which need not stop it from being described
        paths = []
    return {
        "name": fabric.name,
        "hosts": len(fabric.hosts),
        "gpus": fabric.free.size,
        "switches": switches,
        "links": links,
        "free_hosts": int(fabric.free.any(axis=1).sum()),
        "free_gpus": int(fabric.free.sum()),
        "leaf_groups": int(fabric.host_groups[0].max()) + 1,
        "islands": int(fabric.host_groups[-1].max()) + 1,
        "oversubscription": oversubscription(fabric),
        "paths": paths,
        "damage": (damage := damage_of(fabric)) and damage.model_dump(mode="json"),
        **_design_facts(fabric.description),
        "assumptions": fabric.assumptions,
    }
