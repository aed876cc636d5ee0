"""Output in the layout of nccl-tests, timed by arithmetic that shares nothing with placer."""

SIZES = [2**power for power in range(20, 34)]


def factor(name, n):
    """busbw over algbw, as nccl-tests defines it."""
    return {"all_reduce": 2 * (n - 1) / n, "sendrecv": 1}.get(name, (n - 1) / n)


def output(name, hosts, per_host, seconds, sizes=SIZES, *, old=False, named=True, split=False):
    """`seconds` gives the time of a size. `split` makes a group of each GPU index."""
    lines = [f"# Collective test starting: {name}_perf"] * (named and not old)
    lines += ["# nThread 1 nGpus 1 minBytes 8 maxBytes 8 step: 2(factor)", "#", "# Using devices"]
    for rank in range(hosts * per_host):
        host, device = divmod(rank, per_host)
        group = "" if old else f" Group {device * split:2}"
        lines.append(
            f"#  Rank {rank:2}{group} Pid {900 + rank} on node{host} device {device:2} [0x1b] "
            "NVIDIA H100 80GB HBM3"
        )
    root, wrong = ("", "error") if old else ("root", "#wrong")
    lines.append(f"#  size  count  type  redop  {root}" + f"  time  algbw  busbw  {wrong}" * 2)
    redop = "none" if name in ("all_gather", "alltoall") else "sum"
    checks = (
        ("2e-07", "2e-07") if old else ("0", "N/A" if name in ("alltoall", "sendrecv") else "0")
    )
    for size in sizes:
        time = seconds(size)
        algbw = size / time / 1e9
        busbw = algbw * factor(name, hosts if split else hosts * per_host)
        figures = "".join(f"  {time * 1e6:.2f}  {algbw:.2f}  {busbw:.2f}  {x}" for x in checks)
        lines.append(f"{size:12}  {size // 4:12}  float  {redop}  {root and -1}{figures}")
    return "\n".join([*lines, "# Out of bounds values : 0 OK", "# Avg bus bandwidth    : 12.5 \n"])


def ring(hosts, per_host, network=1, nvlink=0.77, network_us=10, nvlink_us=3.4, **layout):
    """An all-gather on H100s: 450 GB/s of NVLink, and a 50 GB/s NIC for each GPU."""
    n, crossings = hosts * per_host, hosts * (hosts > 1)
    rate = min(450e9 * nvlink, per_host * 50e9 * network if hosts > 1 else float("inf"))
    lap = (crossings * network_us + (n - crossings) * nvlink_us) / 1e6
    return output(
        "all_gather", hosts, per_host, lambda size: (size / rate + lap) * (n - 1) / n, **layout
    )


def at_busbw(name, hosts, per_host, busbw, **layout):
    """A test with the same bus bandwidth at every size."""
    sent = factor(name, hosts if layout.get("split") else hosts * per_host)
    return output(name, hosts, per_host, lambda size: size * sent / busbw / 1e9, **layout)
