"""`placer fabric size`."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

import typer

from . import flags, output


def _flag(text: str, default: str | bool = False, metavar: str = "N") -> Any:
    return typer.Option(help=text, metavar=metavar, show_default=default)


PricesFile = Annotated[
    str | None,
    typer.Option(
        "--prices",
        metavar="FILE",
        help="A TOML file with the price and power of ports and transceivers.",
        show_default="unverified defaults",
    ),
]


@dataclass(frozen=True)
class NeedsFlags:
    gpus: Annotated[int, _flag("GPUs to connect.")]
    radix: Annotated[int | None, _flag("Ports of a switch, at the uplink speed.", "64")] = None
    nic_gbps: Annotated[float | None, _flag("Speed of a NIC.", "400", "GBPS")] = None
    uplink_gbps: Annotated[
        float | None, _flag("Speed of a switch port; NICs split it.", "the NIC's", "GBPS")
    ] = None
    oversubscription: Annotated[
        str | None, _flag("Highest down:up ratio of the leaves, then the spines.", "1", "R,...")
    ] = None
    gpu: Annotated[str | None, _flag("The GPU to name in the saved file.", "h100", "NAME")] = None
    gpus_per_host: Annotated[int | None, _flag("GPUs in a host.", "8")] = None
    nics_per_host: Annotated[int | None, _flag("NICs in a host.", "one per GPU")] = None
    rails: Annotated[int | None, _flag("Leaves that a host is cabled to.", "one per NIC")] = None
    hosts_per_domain: Annotated[int | None, _flag("Hosts in an NVLink domain.", "1")] = None
    rail_only: Annotated[
        bool, typer.Option("--rail-only", help="A separate network for each rail of a domain.")
    ] = False


@flags.with_flag_groups
def size(
    needs: NeedsFlags,
    prices: PricesFile = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="Save the fabric as TOML, for --fabric.")
    ] = None,
    json: flags.Json = False,
) -> None:
    """Work out the tiers and the bill of materials of a new fabric.

    Example: placer fabric size --gpus 4096 --radix 64 --oversubscription 1,3
    """
    from placer.fabric.bill import Needs, size_fabric
    from placer.fabric.bill_wiring import wire_bill
    from placer.fabric.saving import save_fabric
    from placer.files.documents import validate
    from placer.report.screens.bills import bill_facts, print_bill
    from placer.score.cost import load_prices

    given = {name: value for name, value in asdict(needs).items() if value is not None}
    price_list, bill = load_prices(prices), size_fabric(validate(Needs, given, None))
    description = wire_bill(bill)
    facts = bill_facts(bill, description, price_list)
    if out is not None:
        save_fabric(description, out)
        facts["out"] = out
    if json:
        output.print_json(facts)
    else:
        print_bill(output.console(), bill, facts)
