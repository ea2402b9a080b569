"""Refuse, before it starts, work that cannot fit in memory."""

import psutil


def require_memory(needed: float, what: str, way_out: str) -> None:
    """Raise a MemoryError if so many bytes are more than the machine or the process may have."""
    limit = psutil.virtual_memory().total
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            limit = min(limit, cap - process.memory_info().vms)
    if needed > limit:
        raise MemoryError(
            f"{what} need {needed / 1e9:.1f} GB, which is more memory than there is. {way_out}"
        )
