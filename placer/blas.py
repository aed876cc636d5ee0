"""Keeps BLAS on one thread while placer works. Its matrices are small, and idle threads spin."""

import contextlib
import threading
from collections.abc import Iterator

from threadpoolctl import threadpool_limits

_lock = threading.Lock()
_limits = contextlib.ExitStack()
_callers = 0


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS in a block or a function. The last caller to leave restores the old limit."""
    global _callers
    with _lock:
        if not _callers:
            _limits.enter_context(threadpool_limits(1, user_api="blas"))
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if not _callers:
                _limits.close()
