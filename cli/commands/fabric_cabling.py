"""`placer fabric cabling`."""

import sys
from dataclasses import asdict
from typing import Annotated, Any

import typer

from placer.errors import counted

from .. import flags, output
from .fabric import Size, Source, refuse_free_hosts


@flags.with_flag_groups
def cabling(
    fabric: Source,
    cluster: flags.ClusterFlags,
    gpus: Size = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write the table to a .csv or .parquet.")
    ] = None,
    force: flags.Force = False,
    json: flags.Json = False,
) -> None:
    """List every cable with the device and port at each end, as CSV.

    Examples:
      placer fabric cabling rail-optimized --gpus 1024 --out cables.csv
    """
    from placer.fabric.design.cabling import cabling_assumptions, cabling_table
    from placer.fabric.load import load_fabric
    from placer.files.frames import csv_text, table_output, write_frame
    from placer.report.screens.terminal import plain, print_list

    refuse_free_hosts(cluster)
    site = load_fabric(fabric, gpus=gpus, **asdict(cluster))
    table, assumptions = cabling_table(site), cabling_assumptions(site)
    if out is not None:
        write_frame(table, table_output("cabling table", out), force)
    if json:
        facts: dict[str, Any] = {"name": site.name, "cables": len(table)}
        facts |= {"rows": table.to_dict("records")} if out is None else {"out": out}
        output.print_json(facts | {"assumptions": assumptions})
        return
    console = output.console()
    if out is None:
        sys.stdout.write(csv_text(table))
        sys.stdout.flush()
        console.file = sys.stderr
    else:
        console.print(plain(f"Wrote {counted(len(table), 'cable')} to {out}", "bold"))
    print_list(console, "Assumed", assumptions)
