"""Turns decoded frames into upright RGB pictures with square pixels."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from av import VideoFrame
from jaxtyping import UInt8
from PIL import Image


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

    def picture(self, frame: VideoFrame, size: tuple[int, int] | None) -> UInt8[np.ndarray, "height width 3"]:
        height, width = size or (self.height, self.width)
        pixels = frame.to_ndarray(format="rgb24", threads=1)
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
