"""How a benchmark is run and scored."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Protocol:
    """The settings behind a benchmark's published figures. `None` leaves a setting to the model."""

    split: str | None = None
    """The split that is reported."""
    fps: float | None = None
    context: int | None = None
    joint: bool | None = None
    average_over: str | None = None
    """A breakdown whose groups count equally in the totals. Without one, every question does."""
    moment_map: bool = False
    """Also score the ranked spans by QVHighlights' mean average precision."""
