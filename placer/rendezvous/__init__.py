"""The torchrun plug-in: `torchrun --rdzv-backend=placer`.

Every torchrun in an environment imports this file, so it imports nothing. The package uses only the
standard library and torch, and only relative imports, because `placer run` carries a copy of it
into containers that lack placer.
"""

from collections.abc import Callable
from typing import Any


def backend() -> Callable[[Any], Any]:
    """Return the function that makes the handler. This is the entry point that torchrun calls."""

    def create(parameters: Any) -> Any:
        from .handler import create_handler

        return create_handler(parameters)

    return create


def take_over() -> Callable[[Any], Any]:
    """Also order the hosts of the c10d and static backends. `placer run` registers this one."""
    from .binding import bind_workers
    from .handler import wrap_stock_backends

    wrap_stock_backends()
    bind_workers()
    return backend()
