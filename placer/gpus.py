"""GPU figures for SXM parts. docs/concepts/scoring.md gives the source."""

import re
from dataclasses import dataclass, replace

from placer.errors import InputError, quoted, suggest

GB = 2**30  # as GPU memory is sold


@dataclass(frozen=True)
class Gpu:
    """One GPU type. Rates are dense, and NVLink is per direction."""

    name: str
    peak_tflops: float  # the data sheet's BF16 figure, which MFU refers to
    matmul_tflops: float  # the best measured BF16 matrix multiply, not the data sheet's peak
    has_fp8: bool
    memory_gb: float
    memory_tb_per_s: float
    nvlink_gb_per_s: float
    multiprocessors: int
    generation: int  # the compute capability's major number: 8 Ampere, 9 Hopper, 10 Blackwell

    @property
    def memory_rate(self) -> float:
        return self.memory_tb_per_s * 1e12


GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("a100", 312, 271, False, 80, 2.0, 300, 108, 8),
        Gpu("a100-40gb", 312, 271, False, 40, 1.555, 300, 108, 8),
        Gpu("h100", 989, 795, True, 80, 3.35, 450, 132, 9),
        # Power grows with about the cube of the clock.
        Gpu("h100-96gb-500w", 989, 795 * (500 / 700) ** (1 / 3), True, 96, 2.4, 450, 132, 9),
        Gpu("h800", 989, 795, True, 80, 3.35, 200, 132, 9),
        Gpu("h200", 989, 795, True, 141, 4.8, 450, 132, 9),
        Gpu("b200", 2250, 1745, True, 180, 8.0, 900, 148, 10),
        Gpu("gb200", 2500, 1822, True, 186, 8.0, 900, 152, 10),
    )
}


_KNOWN_NAME = re.compile(rf"(?<![a-z0-9])({'|'.join(GPUS)})(?![0-9])")
_MEMORY = re.compile(r"(?<![a-z0-9])([1-9][0-9]{1,2})gb")


def gpu_in_product(product: str) -> Gpu | None:
    """Return the GPU that a name such as `NVIDIA A100-SXM-64GB` means, with that much memory."""
    if not (name := _KNOWN_NAME.search(product.lower())):
        return None
    memory = _MEMORY.search(product.lower())
    return replace(GPUS[name[1]], memory_gb=int(memory[1])) if memory else GPUS[name[1]]


def find_gpu(name: str) -> Gpu:
    """Return the GPU with this name, in any letter case."""
    try:
        return GPUS[name.lower()]
    except KeyError:
        raise InputError(f"There is no GPU {quoted(name)}; {suggest(name, GPUS)}") from None
