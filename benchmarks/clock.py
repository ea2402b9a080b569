"""CPU time of this process."""

import gc
import time
from collections.abc import Callable
from typing import Any


def timed[T](function: Callable[..., T], *arguments: Any, **options: Any) -> tuple[T, float]:
    """Return the result of a call and its CPU seconds, which leave out earlier garbage."""
    gc.collect()
    begun = time.process_time()
    result = function(*arguments, **options)
    return result, time.process_time() - begun


def background_seconds() -> float:
    """Return the CPU time of all other threads, which is where nutpie samples."""
    return time.process_time() - time.thread_time()
