"""Refuse a job that would not fit in memory."""

from svmopt.core.errors import TooLargeError


def require_memory(floats: float, what: str, advice: str) -> None:
    """Refuse a job, before it allocates, if `floats` float64 values would not fit."""
    if floats < 2**24:
        return
    import psutil

    free = psutil.virtual_memory().available
    if 8 * floats > free:
        raise TooLargeError(
            f"{what} needs about {8 * floats / 2**30:,.1f} GiB of memory "
            f"and {free / 2**30:,.1f} GiB is free; {advice}"
        )
