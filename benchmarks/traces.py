"""Time and memory to read a large profiler trace, beside `json.load` of the same file.

python -m benchmarks.traces [--mb 1024] [--one-line] [--reader-only]
"""

import argparse
import itertools
import json
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Measured, measure

MEMORY_TARGET_MB = 500
JSON_LOAD_GROWTH = 8  # bytes of memory per byte of file, with room to spare

WORLD = 64
GROUPS = {
    "0": ("default_pg", range(WORLD)),
    "1": ("DATA_PARALLEL_GROUP", range(0, WORLD, 8)),
    "9": ("TENSOR_MODEL_PARALLEL_GROUP", range(8)),
}
ACTIVATION = 8192 * 8192  # elements
GRADIENT = 100_000_000
KERNELS_PER_CALL = 12
# The calls of a step: operation, PyTorch's word, group, elements in and out, bytes per element.
STEP = [
    ("all_gather", "_allgather_base", "9", ACTIVATION // 8, ACTIVATION, 2),
    ("reduce_scatter", "_reduce_scatter_base", "9", ACTIVATION, ACTIVATION // 8, 2),
] * 320 + [("all_reduce", "allreduce", "1", GRADIENT, GRADIENT, 4)] * 16

_READER = """
import collections, json, sys
from placer.tracing.readers.pytorch.kineto import FORMAT
recording = FORMAT.read(open(sys.argv[1], "rb"), sys.argv[1])
totals = collections.defaultdict(lambda: [0, 0])
for call, count in collections.Counter(recording.calls).items():
    totals[call.operation][0] += count
    totals[call.operation][1] += count * call.bytes
print(json.dumps({"calls": {recording.rank: totals}}))
"""
_JSON_LOAD = "import json, os, sys; trace = json.load(open(sys.argv[1], 'rb')); os._exit(0)"
_GEMM = (
    "void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm_relu_bf16_128x256_64x3_tn_align8>"
    "(cutlass_80_tensorop_bf16_s16816gemm_relu_bf16_128x256_64x3_tn_align8::Params)"
)
_KERNEL_ARGS = (
    '"queued": 0, "device": 0, "context": 1, "stream": 7, "registers per thread": 168, '
    '"shared memory": 147456, "blocks per SM": 3.878788, "warps per SM": 31.030304, '
    '"grid": [64, 8, 1], "block": [256, 1, 1], "est. achieved occupancy %": 13'
)


class Writer:
    """Events as Kineto lays them out."""

    def __init__(self) -> None:
        self.clock = 4_458_676_388_068.751
        self._serial = itertools.count(1)

    def step(self, number: int) -> Iterator[str]:
        started = self.clock
        for _, word, group, elements_in, elements_out, width in STEP:
            for _ in range(KERNELS_PER_CALL):
                shapes = _shapes("c10::BFloat16", [8192, 8192], [8192, 3584])
                for name in ("aten::linear", "aten::t", "aten::as_strided", "aten::mm"):
                    yield self._event("cpu_op", name, 20, shapes)
                yield from self._kernel(_GEMM, _KERNEL_ARGS)
            yield from self._call(word, group, elements_in, elements_out, width)
        duration, self.clock = self.clock - started + 10, started
        yield self._event("user_annotation", f"ProfilerStep#{number}", duration, '"Ev Idx": 0')
        self.clock = started + duration

    def _call(self, word: str, group: str, size: int, out: int, width: int) -> Iterator[str]:
        description, ranks = GROUPS[group]
        dtype, kind = {2: ("BFloat16", "c10::BFloat16"), 4: ("Float", "float")}[width]
        facts = {
            "Collective name": word,
            "In msg nelems": size,
            "Out msg nelems": out,
            "dtype": dtype,
            "In split size": "[]",
            "Out split size": "[]",
            "Group size": len(ranks),
            "Process Group Name": group,
            "Process Group Description": description,
            "Process Group Ranks": str(list(ranks)),
            "Rank": 0,
        }
        record = json.dumps(facts)[1:-1]
        yield self._event("cpu_op", f"c10d::{word}_", 60, _shapes(kind, [out], [size]))
        yield self._event("cpu_op", "record_param_comms", 50, record)
        for category in ("user_annotation", "gpu_user_annotation"):
            yield self._event(category, f"nccl:{word}", 30, _shapes(kind, [size]))
        yield from self._kernel("ncclDevKernel_Generic(ncclDevComm*)", f"{_KERNEL_ARGS}, {record}")

    def _kernel(self, name: str, args: str) -> Iterator[str]:
        number = next(self._serial)
        link = f'"correlation": {number}'
        yield self._event("cuda_runtime", "cudaLaunchKernel", 5, f'"cbid": 211, {link}')
        yield self._event("kernel", name, 80, f"{link}, {args}")
        for phase in "sf":
            yield (
                f'  {{\n    "ph": "{phase}", "id": {number}, "pid": 0, "tid": 7, '
                f'"ts": {self.clock:.3f},\n    "cat": "ac2g", "name": "ac2g"\n  }}'
            )
        self.clock += 100

    def _event(self, category: str, name: str, duration: float, args: str) -> str:
        self.clock += 1
        return (
            f'  {{\n    "ph": "X", "cat": "{category}", "name": "{name}", "pid": 4037, '
            f'"tid": 4037,\n    "ts": {self.clock:.3f}, "dur": {duration:.3f},\n    "args": {{\n'
            f'      "External id": {next(self._serial)}, {args}\n    }}\n  }}'
        )


def _shapes(kind: str, *shapes: list[int]) -> str:
    values, kinds = '"", ' * len(shapes), f'"{kind}", ' * len(shapes)
    return (
        f'"Concrete Inputs": [{values[:-2]}], "Input type": [{kinds[:-2]}], '
        f'"Input Dims": {list(shapes)}'
    )


def write_trace(path: Path, size: int, one_line: bool) -> dict[str, list[int]]:
    """Write whole steps until the file has `size` bytes. Returns calls and bytes by operation."""
    configs = [
        {"pg_name": name, "pg_desc": description, "pg_size": len(ranks), "ranks": list(ranks)}
        for name, (description, ranks) in GROUPS.items()
    ]
    job = {"backend": "nccl", "rank": 0, "world_size": WORLD, "pg_config": configs}
    writer, steps = Writer(), 0
    with path.open("w") as file:
        file.write(f'{{"schemaVersion": 1, "distributedInfo": {json.dumps(job)}, "traceEvents": [')
        while not steps or file.tell() < size:
            text = "," * bool(steps) + ",\n".join(writer.step(steps))
            file.write(" ".join(text.split()) if one_line else text)
            steps += 1
        file.write('], "traceName": "generated"}')
    calls: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for operation, _, _, elements, _, width in STEP:
        calls[operation] += steps
        sizes[operation] += steps * elements * width
    return {operation: [calls[operation], sizes[operation]] for operation in calls}


def _free_bytes() -> int:
    try:
        lines = Path("/proc/meminfo").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if "MemAvailable" in line) * 1024
    except OSError:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


def _show(name: str, measured: Measured) -> None:
    print(f"{name:<16}{measured.seconds:8.1f} s{measured.peak_mb:10,.0f} MB", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mb", type=int, default=1024, help="size of the trace")
    parser.add_argument("--one-line", action="store_true", help="write no line breaks")
    parser.add_argument("--reader-only", action="store_true", help="time no more than the reader")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rank0.json"
        expected = write_trace(path, options.mb * 2**20, options.one_line)
        size = path.stat().st_size
        print(f"{size / 2**20:,.0f} MB, {sum(count for count, _ in expected.values()):,} calls")
        if options.reader_only:
            ours = measure([sys.executable, "-c", _READER, path])
        else:
            ours = measure([sys.executable, "-m", "placer", "traffic", "--trace", path, "--json"])
        _show("reader" if options.reader_only else "placer traffic", ours)
        found = json.loads(ours.out)["calls"]["0"]
        checks = {
            "calls and bytes equal those written": found == expected,
            f"under {MEMORY_TARGET_MB} MB": ours.peak_mb < MEMORY_TARGET_MB,
        }
        if _free_bytes() < JSON_LOAD_GROWTH * size:
            print(f"json.load was not run: it needs {JSON_LOAD_GROWTH * size / 2**20:,.0f} MB free")
        else:
            theirs = measure([sys.executable, "-c", _JSON_LOAD, path])
            _show("json.load", theirs)
            checks["faster than json.load"] = ours.seconds < theirs.seconds
    for check, passed in checks.items():
        print(f"{check}: {'yes' if passed else 'NO'}")
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
