"""What to do with a plan whose hosts are a preset's, which no scheduler knows."""

import shlex
from pathlib import Path

from placer.fabric.graph import Fabric
from placer.launch.launchable import Launchable

MADE_UP = "These hosts are made up, so plan on your own cluster."


def rack_flags(preset: Fabric) -> dict[str, object]:
    """Return the flags that describe a preset's NVLink racks, which no topology file does."""
    if (hosts := preset.domain_gpus // preset.gpus_per_host) == 1:
        return {}
    return {
        "gpu": preset.gpu.name,
        "gpus_per_host": preset.gpus_per_host,
        "hosts_per_domain": hosts,
    }


def real_fabric(job: Launchable) -> str:
    """Return the --fabric that names the user's own cluster."""
    return "nodes.json" if job.is_for_kubernetes else "slurm"


def command_for_real_hosts(job: Launchable, folder: Path) -> str:
    flags = {"from": folder, "fabric": real_fabric(job), **rack_flags(job.placement.fabric)}
    words = (
        w for name, value in flags.items() for w in (f"--{name.replace('_', '-')}", str(value))
    )
    return shlex.join(["placer", "plan", *words])
