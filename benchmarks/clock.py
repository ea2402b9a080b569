"""CPU time of this process."""

import gc
import time
from collections.abc import Callable
from typing import Any


def timed[T](function: Callable[..., T], *arguments: Any, **options: Any) -> tuple[T, float]:
    """Return the result of a call and its CPU seconds, without collecting earlier garbage.

    That is left to the caller, since a full collection takes longer than many of the calls.
    """
    gc.freeze()
    begun = time.process_time()
    try:
        return function(*arguments, **options), time.process_time() - begun
    finally:
        gc.unfreeze()


def background_seconds() -> float:
    """Return the CPU time of all other threads, which is where nutpie samples."""
    return time.process_time() - time.thread_time()
