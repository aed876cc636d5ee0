"""Predicted bus bandwidth beside nccl-tests output, with the shipped constants.

python -m benchmarks.collectives FILE... [--gpu a100 --nic-gbps 200] [--every-size]
"""

import argparse
import sys

from placer import PlacerError, load_fabric
from placer.measuring.measured import lay_out, why_left_out
from placer.measuring.nccl_tests import read_nccl_tests


def report(path: str, gpu: str, nic_gbps: float, every_size: bool) -> None:
    for test in read_nccl_tests(path):
        fabric = load_fabric(gpus=8 * len(test.hosts), gpu=gpu, nic_gbps=nic_gbps)
        if why := why_left_out(test):
            print(why, file=sys.stderr)
            continue
        run = lay_out(test, fabric, [])
        for size in run.seconds if every_size else run.ends:
            measured, predicted = run.seconds[size], run.timer.seconds(size)
            print(
                f"| {test.name} | {len(test.ranks)} | {len(test.hosts)} | {size / 2**20:,.5g} "
                f"| {measured * 1e6:,.0f} | {predicted * 1e6:,.0f} "
                f"| {run.timer.bandwidth(size, measured):.1f} | {run.timer.bandwidth(size):.1f} "
                f"| {measured / predicted - 1:+.1%} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--gpu", default="h100")
    parser.add_argument("--nic-gbps", type=float, default=400)
    parser.add_argument("--every-size", action="store_true")
    flags = parser.parse_args()
    print("| Test | Ranks | Hosts | MiB | us | Predicted | GB/s | Predicted | Error in GB/s |")
    print("|---|" + "---:|" * 8)
    try:
        for path in flags.files:
            report(path, flags.gpu, flags.nic_gbps, flags.every_size)
    except PlacerError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
