"""For commands that learn how large a preset must be only after reading their jobs."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from placer.errors import InputError
from placer.fabric.graph import Fabric
from placer.fabric.load import load_fabric
from placer.files.text import PathLike
from placer.limits import MAX_GPUS


def fabric_loader(
    source: Fabric | PathLike | None, flags: Mapping[str, Any]
) -> Callable[[int], Fabric]:
    """A function from a number of GPUs to the fabric. Only a preset changes its size."""
    given = {name: value for name, value in flags.items() if value is not None}
    if not isinstance(source, Fabric):
        return functools.cache(lambda gpus: load_fabric(source, gpus=min(gpus, MAX_GPUS), **given))
    if given:
        raise InputError(f"A Fabric takes no cluster flags; give {min(given)} to load_fabric.")
    return lambda _: source
