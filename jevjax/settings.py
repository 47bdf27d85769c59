"""How a video is sampled. Nothing heavy is imported here, so that `--help` is quick."""

import dataclasses
import math
from dataclasses import dataclass

from grounding_core.datasets import Media
from grounding_core.settings import require_between

RELEASED_MODEL = "ZhuYuhan/VideoJev-4B"


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """The defaults are the released models'."""

    fps: float = 2.0
    """Frames a second. Each two frames are one candidate interval."""
    max_frames: int = 2048
    """A longer video is sampled at a lower rate."""
    context: int = 262_144
    """Tokens. Frames shrink until the video fits in four fifths of it."""
    max_pixels: int = 640 * 640
    """Larger frames shrink."""
    min_pixels: int = 0
    """Smaller frames grow."""
    subtitles: bool = False
    """Also read the subtitles, each cue beside the frames of its time."""

    def __post_init__(self) -> None:
        require_between(1e-6, 1000, fps=self.fps)
        require_between(1, 1_000_000, max_frames=self.max_frames)
        require_between(1, math.inf, context=self.context)
        require_between(32 * 32, 2048 * 2048, max_pixels=self.max_pixels)
        require_between(0, self.max_pixels, min_pixels=self.min_pixels)

    @property
    def media(self) -> Media:
        return "video and subtitles" if self.subtitles else "video"

    def changed(self, **settings: float | None) -> "Sampling":
        """`None` leaves a setting as it is."""
        given: dict = {name: value for name, value in settings.items() if value is not None}
        return dataclasses.replace(self, **given)
