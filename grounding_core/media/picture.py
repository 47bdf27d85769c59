"""Turns decoded frames into upright RGB pictures with square pixels."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import islice

import numpy as np
from av import VideoFrame
from jaxtyping import UInt8
from PIL import Image

Picture = UInt8[np.ndarray, "height width 3"]
LARGE_FRAME = 160 * 160
"""Pixels. A smaller frame is done in less time than it takes to hand it to a thread."""
_RESIZERS = 4


@dataclass(frozen=True)
class Display:
    """How a video is meant to be shown. Its first frame decides, so a later change of size is scaled away."""

    height: int
    width: int
    turns: tuple[Image.Transpose, ...]

    @classmethod
    def of(cls, frame: VideoFrame, pixel_aspect: Fraction | None) -> "Display":
        height, width = frame.height, max(1, round(frame.width * (pixel_aspect or 1)))
        # The matrix shows (x, y) at (ax + cy, bx + dy). Unlike `frame.rotation`, it tells a mirror from a half turn.
        matrix = frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        sideways = abs(b) > abs(a)
        turns = {
            Image.Transpose.TRANSPOSE: sideways,
            Image.Transpose.FLIP_LEFT_RIGHT: (c if sideways else a) < 0,
            Image.Transpose.FLIP_TOP_BOTTOM: (b if sideways else d) < 0,
        }
        if sideways:
            height, width = width, height
        return cls(height, width, tuple(turn for turn, needed in turns.items() if needed))

    def pictures(self, frames: Iterable[VideoFrame], size: tuple[int, int] | None) -> Iterator[Picture]:
        """Large frames are resized in threads while the next ones decode: both take about as long."""
        fit = partial(self._fit, size=size or (self.height, self.width))
        arrays = (frame.to_ndarray(format="rgb24", threads=1) for frame in frames)
        if self.height * self.width < LARGE_FRAME:
            yield from map(fit, arrays)
            return
        with ThreadPoolExecutor(_RESIZERS) as pool:
            pending = deque(pool.submit(fit, pixels) for pixels in islice(arrays, _RESIZERS))
            for pixels in arrays:
                pending.append(pool.submit(fit, pixels))
                yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def _fit(self, pixels: UInt8[np.ndarray, "rows columns 3"], size: tuple[int, int]) -> Picture:
        height, width = size
        if not self.turns and pixels.shape[:2] == (height, width):
            return np.ascontiguousarray(pixels)
        image = Image.fromarray(pixels)
        for turn in self.turns:
            image = image.transpose(turn)
        # In this order, Pillow stays within one level of the torchvision resize that the models were trained with.
        for step in (width, image.height), (width, height):
            if step != image.size:
                image = image.resize(step, Image.Resampling.BICUBIC)
        return np.array(image)
