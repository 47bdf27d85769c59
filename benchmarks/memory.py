"""A process's peak memory."""

import resource
import sys


def peak_bytes(usage: resource.struct_rusage | None = None) -> int:
    """Of this process, unless another's `usage` is given."""
    return (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
