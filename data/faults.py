"""Reports many faults as one message."""

from collections.abc import Sequence

SHOWN = 20


def listing(faults: Sequence[str], heading: str, advice: str = "") -> str:
    """A single fault stays a single line."""
    if len(faults) == 1:
        return ". ".join(filter(None, [faults[0], advice]))
    rest = [f"and {len(faults) - SHOWN} more"] if len(faults) > SHOWN else []
    return "\n  ".join([". ".join(filter(None, [heading, advice])), *faults[:SHOWN], *rest])
