"""What chains need in order to run in threads.

Compiled code releases the interpreter's lock, and each chain has arrays of its own. What is left
to share is the building of code, and the request to stop.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from threading import Event, RLock

_BUILDING = RLock()
#: In a chain's thread, the event that asks it to stop. Only the main thread gets Ctrl-C.
STOP: ContextVar[Event | None] = ContextVar("stop", default=None)


def exclusive[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """For functions that fill a shared cache or use PyTensor: one thread at a time runs any."""

    @wraps(function)
    def locked(*args: P.args, **kwargs: P.kwargs) -> T:
        with _BUILDING:
            return function(*args, **kwargs)

    return locked


def heed_stop() -> None:
    """Raise KeyboardInterrupt if this thread has been asked to stop."""
    if (stop := STOP.get()) and stop.is_set():
        raise KeyboardInterrupt
