"""`placer fabric list`, `show`, `import` and `check`."""

from dataclasses import asdict
from typing import Annotated

import typer

from placer.errors import InputError

from . import flags, output

FAULTS_FOUND = 4

Source = Annotated[str, typer.Argument(help=flags.FABRIC_HELP)]
Size = Annotated[
    int | None,
    typer.Option(metavar="N", help="Size a preset for so many.", show_default="256, or its own"),
]


def list_presets(json: flags.Json = False) -> None:
    """List the built-in fabrics."""
    from placer.fabric.load import presets
    from placer.report.fabric_facts import preset_facts
    from placer.report.screens.fabrics import print_presets

    if json:
        output.print_json([preset_facts(preset) for preset in presets().values()])
    else:
        print_presets(output.console(), presets().values())


@flags.with_flag_groups
def show(
    fabric: Source,
    cluster: flags.ClusterFlags,
    gpus: Size = None,
    json: flags.Json = False,
) -> None:
    """Describe a fabric as placer understands it.

    Example: placer fabric show rail-optimized --gpus 3072
    """
    from placer.fabric.load import load_fabric
    from placer.report.fabric_facts import fabric_facts
    from placer.report.screens.fabrics import print_fabric

    site = load_fabric(fabric, gpus=gpus, **asdict(cluster))
    if json:
        output.print_json(fabric_facts(site))
    else:
        print_fabric(output.console(), site)


@flags.with_flag_groups
def import_fabric(
    fabric: Source,
    cluster: flags.ClusterFlags,
    out: Annotated[str, typer.Option(metavar="FILE", help="Where to save it.")] = "fabric.toml",
    gpus: Size = None,
    json: flags.Json = False,
) -> None:
    """Save a fabric, with the flags applied, as a TOML file to keep and edit.

    Example: placer fabric import topology.conf --rails 8 --out site.toml
    """
    from placer.fabric.load import load_fabric
    from placer.fabric.saving import save_fabric
    from placer.report.fabric_facts import fabric_facts
    from placer.report.screens.fabrics import print_fabric

    refuse_free_hosts(cluster)
    site = load_fabric(fabric, gpus=gpus, **asdict(cluster))
    save_fabric(site.description, out)
    if json:
        output.print_json(fabric_facts(site) | {"out": out})
    else:
        print_fabric(output.console(), site, out)


@flags.with_flag_groups
def check(
    fabric: Source, cluster: flags.ClusterFlags, gpus: Size = None, json: flags.Json = False
) -> None:
    """Report swapped rails, missing leaves, uneven uplinks, slow links and islands; exit 4 if any.

    Example: placer fabric check ibnetdiscover.txt
    """
    from placer.fabric.check import check_fabric
    from placer.fabric.load import load_fabric
    from placer.report.screens.fabrics import print_faults

    refuse_free_hosts(cluster)
    site = load_fabric(fabric, gpus=gpus, **asdict(cluster))
    faults = check_fabric(site)
    if json:
        found = [asdict(fault) for fault in faults]
        output.print_json({"name": site.name, "faults": found, "assumptions": site.assumptions})
    else:
        print_faults(output.console(), site, faults)
    if faults:
        raise typer.Exit(FAULTS_FOUND)


def refuse_free_hosts(cluster: flags.ClusterFlags) -> None:
    for flag in ("available", "exclude", "partition"):
        if getattr(cluster, flag):
            raise InputError(
                f"This command takes the whole fabric, free or not; leave out --{flag}."
            )
