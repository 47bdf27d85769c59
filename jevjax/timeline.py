"""Which frames of a video are looked at, at what size, and the stretch of time that each pair of them stands for."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from grounding_core.errors import InputError
from grounding_core.records import Span, VideoInfo
from jevjax.settings import Sampling

_VIDEO_SHARE = 0.8
_TEXT_A_PAIR, _TEXT_A_QUESTION = 28, 256


class FrameRules(NamedTuple):
    """What a backbone asks of a frame's size. The defaults are Qwen3.5's."""

    token_side: int = 32
    """The pixels that a token covers, each way."""
    shortest_edge: int = 4096
    """The processor's name for the fewest pixels in all the frames together."""
    most_tokens: float = math.inf
    """Of a model whose limit is so near that the times and options of many frames would pass it."""


@dataclass(frozen=True, eq=False)
class Timeline:
    frame_times: Float[np.ndarray, " frames"]
    duration: float
    fps: float
    size: tuple[int, int]
    """The height and width to which the frames are resized."""
    token_side: int = FrameRules().token_side

    @classmethod
    def of(cls, video: VideoInfo, sampling: Sampling, rules: FrameRules, reserved: int = 0) -> "Timeline":
        """The frames leave `reserved` tokens of the video's share of the context."""
        fps = min(sampling.fps, sampling.max_frames / video.duration)
        times = np.arange(min(math.ceil(video.duration * fps) + 1, sampling.max_frames)) / fps
        times = times[times < video.duration]
        size = frame_size(len(times), video.height, video.width, sampling, rules, reserved)
        return cls(times, video.duration, fps, size, rules.token_side)

    @cached_property
    def pair_times(self) -> Float[np.ndarray, "pairs 2"]:
        """An odd count repeats the last frame."""
        return np.pad(self.frame_times, (0, len(self.frame_times) % 2), mode="edge").reshape(-1, 2)

    @cached_property
    def centres(self) -> Float[np.ndarray, " pairs"]:
        return self.pair_times.mean(-1)

    @cached_property
    def bounds(self) -> Float[np.ndarray, "pairs 2"]:
        """Cells meet halfway between their nearest frames, and cover the video."""
        edges = np.concatenate([[0], (self.pair_times[:-1, 1] + self.pair_times[1:, 0]) / 2, [self.duration]])
        return np.stack([edges[:-1], edges[1:]], axis=-1)

    @property
    def grid(self) -> tuple[int, int]:
        """A pair's rows and columns of tokens."""
        return self.size[0] // self.token_side, self.size[1] // self.token_side

    def labels(self, spans: Sequence[Span]) -> Bool[np.ndarray, " pairs"]:
        starts, ends = np.array(spans).T[..., None]
        return ((starts <= self.centres) & (self.centres <= ends)).any(axis=0)


def _text_tokens(frames: int) -> int:
    return _TEXT_A_PAIR * math.ceil(frames / 2) + _TEXT_A_QUESTION


def longest_sequence(sampling: Sampling) -> int:
    """Only the frames are held to the context, so the times and options of many frames pass a small one."""
    return max(sampling.context, math.floor(_VIDEO_SHARE * sampling.context) + _text_tokens(sampling.max_frames))


def frame_size(
    frames: int, height: float, width: float, sampling: Sampling, rules: FrameRules, reserved: int = 0
) -> tuple[int, int]:
    """The largest size, up to the source's own, at which the video's tokens fit their share of the context."""
    step, shortest_edge, most_tokens = rules
    pairs, enlarged = math.ceil(frames / 2), max(step / min(height, width), 1)
    height, width = height * enlarged, width * enlarged
    fewest_pixels = max(shortest_edge, frames * sampling.min_pixels)

    def grid(cap: int) -> list[int]:
        sides = [round(side / step) for side in (height, width)]
        pixels = 2 * pairs * math.prod(sides) * step**2
        if pixels > frames * cap:
            shrink = math.sqrt(height * width / cap)
            return [max(math.floor(side / shrink / step), 1) for side in (height, width)]
        if pixels < fewest_pixels:
            grow = math.sqrt(fewest_pixels / (frames * height * width))
            return [math.ceil(side * grow / step) for side in (height, width)]
        return sides

    def tokens(cap: int) -> int:
        return reserved + pairs * math.prod(grid(cap))

    lowest = min(max(step**2, math.ceil(fewest_pixels / frames)), sampling.max_pixels)
    shown = f"{frames} frames{' and the subtitles' * bool(reserved)}"
    caps = range(lowest, sampling.max_pixels + 1)
    if tokens(lowest) > (room := most_tokens - _text_tokens(frames)):
        raise InputError(f"{shown} do not fit the model's {most_tokens:,} tokens: lower --fps or --max-frames")
    fitting = bisect_right(caps, min(math.floor(_VIDEO_SHARE * sampling.context), room), key=tokens)
    if not fitting:
        raise InputError(
            f"{shown} do not fit a context of {sampling.context} "
            "even at the smallest size: "
            f"give --context {math.ceil(tokens(lowest) / _VIDEO_SHARE)} or more, or lower --fps or --max-frames"
        )
    rows, columns = grid(caps[fitting - 1])
    return rows * step, columns * step
