"""Lets a long loop say how far it is, without a callback in every function above it."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

Progress = Callable[[str], None]

_listener: ContextVar[Progress | None] = ContextVar("listener", default=None)


def announce(message: str) -> None:
    """Send a message to the listener, which may raise an exception to end the work."""
    if listener := _listener.get():
        listener(message)


@contextlib.contextmanager
def listening(progress: Progress | None) -> Iterator[Progress]:
    """Send this thread's announcements to `progress`, or if it is None to the current listener."""
    listener = progress or _listener.get() or (lambda _: None)
    token = _listener.set(listener)
    try:
        yield listener
    finally:
        _listener.reset(token)
