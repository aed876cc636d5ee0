"""Time and peak memory of reading a 400 MB traffic table, beside pandas doing the same sums.

python -m benchmarks.large_tables [--megabytes 400]
"""

import argparse
import resource
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.measuring import measure

_PANDAS = """
import sys, pandas
table = pandas.read_csv(sys.argv[1])
keys = [name for name in table if name != "bytes"]
print(len(table[table.src != table.dst].groupby(keys).bytes.sum()))
"""
_ROWS_AT_ONCE = 100_000


def write_table(path: Path, megabytes: int, has_kinds: bool) -> int:
    """Random pairs of ranks, so that hardly any rows merge. Returns the number of rows."""
    random, rows = np.random.default_rng(0), 0
    with path.open("wb") as file:
        file.write(b"src,dst,bytes,kind,phase\n" if has_kinds else b"src,dst,bytes\n")
        while file.tell() < megabytes * 10**6:
            src, dst = random.integers(0, 65_536, (2, _ROWS_AT_ONCE))
            columns = {"src": src, "dst": dst, "bytes": random.integers(1, 10**8, _ROWS_AT_ONCE)}
            if has_kinds:
                columns["kind"] = random.choice(["dp", "pp", "ep"], _ROWS_AT_ONCE)
                columns["phase"] = random.choice(["forward", "backward"], _ROWS_AT_ONCE)
            options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            pyarrow.csv.write_csv(pa.table(columns), file, options)
            rows += _ROWS_AT_ONCE
    return rows


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=400)
    megabytes = parser.parse_args().megabytes
    readers = {
        "placer traffic": [sys.executable, "-m", "placer", "traffic", "--traffic"],
        "pandas": [sys.executable, "-c", _PANDAS],
    }
    print("| Columns | Rows | Reader | CPU s | Peak MB | Peak over the file's size |")
    print("|---:|---:|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "traffic.csv"
        for has_kinds in (False, True):
            rows = write_table(path, megabytes, has_kinds)
            for name, command in readers.items():
                before = _cpu_seconds()
                peak = measure([*command, path]).peak_mb * 2**20
                print(
                    f"| {3 + 2 * has_kinds} | {rows:,} | {name} | {_cpu_seconds() - before:.0f} "
                    f"| {peak / 1e6:,.0f} | {peak / path.stat().st_size:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
