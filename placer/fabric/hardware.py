"""What a host holds: the fabric's word, then that of --host-topology, then the flags."""

from placer.errors import counted
from placer.fabric.description import Description, HostType, Options
from placer.fabric.hostlist import natural_key

QPS_VARIABLE = "NCCL_IB_QPS_PER_CONNECTION"


def host_with_options(host: HostType, options: Options) -> tuple[HostType, list[str]]:
    """The host as the flags leave it, and notes on what was read or dropped."""
    notes: list[str] = []
    if options.host_topology:
        from placer.fabric.importers.host_map import apply_host_files

        host, notes = apply_host_files(host, options.host_topology)
    values = options.over(host, gpus="gpus_per_host", nics="nics_per_host")
    gpus = values.get("gpus", host.gpus)
    nics = values.get("nics") or gpus
    stale = ["gpu_nics"] * ((gpus, nics) != (host.gpus, host.nic_count))
    stale += ["nic_names"] * (nics != host.nic_count)
    if dropped := [key for key in stale if values.pop(key, None)]:
        notes = [
            *notes,
            f"The flags change the GPUs or NICs, so {' and '.join(dropped)} no longer apply.",
        ]
    return HostType(**values), notes


def in_device_order(host: HostType) -> HostType:
    """The same host with its NICs numbered by name, as those of an InfiniBand dump are."""
    names = sorted(host.nic_names, key=natural_key)
    if tuple(names) == host.nic_names:
        return host
    gpu_nics = tuple(names.index(host.nic_names[nic]) for nic in host.nic_of_gpu)
    return host.model_copy(update={"nic_names": tuple(names), "gpu_nics": gpu_nics})


def hardware_notes(description: Description) -> list[str]:
    """States the hardware, unless the file or the flags gave all of it."""
    host, network = description.host, description.network
    notes = []
    if not {"gpu", "gpus", "nic_gbps"} <= host.model_fields_set:
        notes.append(
            f"A host has {counted(host.gpus, host.gpu.upper() + ' GPU')} and "
            f"{counted(host.nic_count, 'NIC')} of {host.nic_gbps:g} Gb/s"
            + f", each split over {host.nic_ports} planes" * (host.nic_ports > 1)
            + "."
        )
    if network.routing == "ecmp" and not {"routing", "qps"} <= network.model_fields_set:
        notes.append(
            f"Routing is ECMP, with {counted(network.qps, 'queue pair')} and "
            f"{counted(network.channels, 'channel')} per connection."
        )
    if network.congestion_control or network.efficiency != 1:
        named = f" ({network.congestion_control})" * bool(network.congestion_control)
        notes.append(
            f"Congestion control{named} is not simulated: links deliver "
            f"{network.efficiency * 100:.4g}% of line rate, which --efficiency sets."
        )
    return notes
