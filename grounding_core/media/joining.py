"""Joins clips into videos. A clip is compressed once, so its frames are the same in every video that has it."""

import math
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from grounding_core.media.video import probe_video, read_frames

FPS = 4
_STEP = 2
"""Seconds, of which a part lasts a whole number. Then no pair of frames, at one a second or more, spans two parts."""


def write_part(source: Path, out: Path, size: tuple[int, int]) -> int:
    """The clip between black bars in a frame of `size`, its last frame held to fill a step. Returns the seconds."""
    video, (height, width) = probe_video(source), size
    scale, seconds = min(height / video.height, width / video.width), _STEP * math.ceil(video.duration / _STEP - 1e-6)
    inner = max(round(video.height * scale), 1), max(round(video.width * scale), 1)
    bars = [((outer - side) // 2, (outer - side + 1) // 2) for outer, side in zip(size, inner, strict=True)]
    with av.open(f"file:{out}", "w", "mp4") as container:
        # Without B-frames, packets are shown in the order in which they are stored.
        options = {"preset": "veryfast", "crf": "28", "bf": "0", "x264-params": "stitchable=1"}
        stream = container.add_stream("libx264", FPS, options, height=height, width=width)
        for frame in read_frames(source, np.arange(seconds * FPS) / FPS, inner):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.pad(frame, [*bars, (0, 0)]), "rgb24")))
        container.mux(stream.encode())
    return seconds


def join_parts(parts: Iterable[Path], out: Path) -> None:
    """Copies the packets of what `write_part` wrote."""
    with av.open(f"file:{out}", "w", "mp4") as container:
        stream, count = None, 0
        for part in parts:
            with av.open(f"file:{part}") as source:
                stream = stream or container.add_stream_from_template(source.streams.video[0])
                for packet in filter(lambda packet: packet.size, source.demux(video=0)):
                    packet.stream, packet.time_base = stream, Fraction(1, FPS)
                    packet.pts, packet.dts, packet.duration = count, count, 1
                    container.mux(packet)
                    count += 1
