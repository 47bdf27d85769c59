"""Parts and small copies of a video, as MP4 files that play everywhere: upright H.264, with AAC sound."""

import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Any

import av
import numpy as np
from tqdm.auto import tqdm

from grounding_core.folders import drafting
from grounding_core.media.container import open_video
from grounding_core.media.video import probe_video, read_frames
from grounding_core.records import Span

_SAMPLE_RATE = 48_000
_PREVIEW_PIXELS, _PREVIEW_FRAMES, _PREVIEW_SOUND_SECONDS = 480 * 270, 3600, 1200


def write_clip(source: str | Path, span: Span, out: Path) -> None:
    """Encoded anew, so that it starts at the very frame."""
    video = probe_video(source)
    with open_video(source) as stream:
        rate = Fraction(min(float(stream.guessed_rate or 30), 60)).limit_denominator(1001)
    _write(source, span, out, rate, (video.height, video.width), quality=18, sound_bits=160_000)


def write_preview(source: str | Path, out: Path) -> None:
    """Some tens of megabytes at most: a long video has fewer frames a second, and no sound."""
    video = probe_video(source)
    scale = min(math.sqrt(_PREVIEW_PIXELS / (video.height * video.width)), 1)
    rate = min(Fraction(12), Fraction(_PREVIEW_FRAMES, math.ceil(video.duration)))
    size, sound_bits = (video.height * scale, video.width * scale), 48_000 * (video.duration <= _PREVIEW_SOUND_SECONDS)
    _write(source, (0, video.duration), out, rate, size, quality=30, sound_bits=sound_bits)


def _write(
    source: str | Path,
    span: Span,
    out: Path,
    rate: Fraction,
    size: tuple[float, float],
    *,
    quality: int,
    sound_bits: int,
) -> None:
    height, width = (2 * max(round(side / 2), 1) for side in size)
    times = span[0] + np.arange(max(math.ceil((span[1] - span[0]) * rate), 1)) / float(rate)
    with open_video(source) as stream:
        has_sound = bool(sound_bits and stream.container.streams.audio)
    with drafting(out) as draft, av.open(f"file:{draft}", "w", "mp4", {"movflags": "faststart"}) as container:
        pictures = container.add_stream(
            "libx264", rate, {"preset": "veryfast", "crf": str(quality)}, height=height, width=width
        )
        if has_sound:
            sound = container.add_stream("aac", _SAMPLE_RATE, layout="stereo", bit_rate=sound_bits)
            for samples in _sound(source, span):
                container.mux(sound.encode(samples))
            container.mux(sound.encode())
        frames = read_frames(source, times, (height, width))
        for frame in tqdm(frames, "writing", len(times), leave=False, unit="frame", delay=2, disable=None):
            container.mux(pictures.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(pictures.encode())


def _sound(source: str | Path, span: Span) -> Iterator[av.AudioFrame]:
    """On the video's clock, which starts at its first frame. Where the sound starts late or has a gap, silence."""
    with open_video(source) as stream:
        origin = float((stream.start_time or 0) * (stream.time_base or 0)) + span[0]
        written, total = 0, round((span[1] - span[0]) * _SAMPLE_RATE)
        for frame in _resampled(stream.container):
            late = 0 if frame.time is None else round((frame.time - origin) * _SAMPLE_RATE) - written
            # Containers round their times, which must not be heard as clicks.
            late = min(late, total - written) if abs(late) > _SAMPLE_RATE // 100 else 0
            samples = np.pad(frame.to_ndarray(), [(0, 0), (max(late, 0), 0)])[:, max(-late, 0) :]
            if (samples := samples[:, : total - written]).size:
                part = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", "stereo")
                part.sample_rate, part.pts, written = _SAMPLE_RATE, written, written + samples.shape[1]
                yield part
            if written >= total:
                return


def _resampled(container: Any) -> Iterator[av.AudioFrame]:
    """A broadcast's sound changes its form midway, and may have damaged packets, which a player leaves silent too."""
    resampler_for = lru_cache(maxsize=1)(lambda *form: av.AudioResampler("fltp", "stereo", _SAMPLE_RATE))
    for packet in container.demux(audio=0):
        with suppress(av.InvalidDataError):
            for frame in packet.decode():
                yield from resampler_for(frame.format.name, frame.layout.name, frame.sample_rate).resample(frame)
