"""Measures a video, and streams the frames nearest to given times. Time counts from the first frame."""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from av import Packet, VideoFrame
from av.video.stream import VideoStream
from jaxtyping import Float, UInt8

from grounding_core.errors import InputError
from grounding_core.media.container import open_video, read_packets
from grounding_core.media.picture import LARGE_FRAME, Display
from grounding_core.records import VideoInfo

MAX_SIDE = 16384
_TIE = 1e-9
"""Seconds: distances that differ by less are equal but for rounding."""

TimedFrame = tuple[float, VideoFrame]


def probe_video(path: Path | str) -> VideoInfo:
    """The real duration and the upright size. Headers lie, so it reads every packet, but decodes one frame only."""
    display, _, duration = _scan(path)
    return VideoInfo(duration, display.height, display.width)


def read_frames(
    path: Path | str, times: Sequence[float] | Float[np.ndarray, " frames"], size: tuple[int, int] | None = None
) -> Iterator[UInt8[np.ndarray, "height width 3"]]:
    """For each ascending time the nearest frame, the earlier on a tie, upright and resized to (height, width)."""
    times = np.asarray(times, np.float64)
    if not np.isfinite(times).all() or (np.diff(times) < 0).any():
        raise ValueError("times must be finite and ascending")
    with open_video(path) as stream:
        packets = read_packets(stream, path)
        decoder = stream.codec_context
        large = decoder.width * decoder.height >= LARGE_FRAME
        decoder.thread_type, decoder.thread_count = "AUTO", 0 if large else 1
        # In HEVC, a higher temporal layer may lean on a "non-reference" frame, so only H.264 is safe to skip in.
        if large and decoder.name == "h264" and not _has_decoding_times_only(stream):
            packets = _skipping(packets, stream, _unwanted_stamps(path, times, stream))
        frames = _timed_frames(packets, stream, path)
        origin, first = next(frames)
        taken = _nearest(chain([(origin, first)], frames), origin + times)
        yield from _display(first, stream, path).pictures(taken, size)


def _nearest(frames: Iterator[TimedFrame], times: Iterable[float]) -> Iterator[VideoFrame]:
    current, following = next(frames), next(frames, None)
    for time in times:
        while following and (following[0] < time or following[0] - time < time - current[0] - _TIE):
            current, following = following, next(frames, None)
        yield current[1]


def _scan(path: Path | str) -> tuple[Display, list[int], float]:
    """How the video is shown, its frames' timestamps in order, and its duration."""
    with open_video(path) as stream:
        by_decoding_time = _has_decoding_times_only(stream)
        lengths: dict[int, int] = {}

        def noted(packet: Packet) -> Packet:
            stamp = packet.dts if by_decoding_time else packet.pts
            if stamp is not None and not packet.is_discard:
                lengths[stamp] = 0 if by_decoding_time else packet.duration or 0
            return packet

        stream.codec_context.thread_count = 1
        packets = map(noted, read_packets(stream, path))
        _, first = next(_timed_frames(packets, stream, path))
        for _ in packets:
            pass
        # A recording that begins between key frames has packets before the first frame that can be shown.
        stamps = sorted(stamp for stamp in lengths if by_decoding_time or stamp >= (first.pts or 0))
        if not stamps or not stream.time_base:
            raise InputError(f"{path}: its frames have no times")
        last_length = lengths[stamps[-1]] * stream.time_base or 1 / _frame_rate(stream)
        return _display(first, stream, path), stamps, float((stamps[-1] - stamps[0]) * stream.time_base + last_length)


def _timed_frames(packets: Iterable[Packet], stream: VideoStream, path: Path | str) -> Iterator[TimedFrame]:
    """Decoded frames with their seconds on the file's clock; at least one."""
    by_decoding_time, tick, step = _has_decoding_times_only(stream), _tick(stream), float(1 / _frame_rate(stream))
    time = None
    for packet in packets:
        try:
            frames = stream.decode(packet)
        except av.InvalidDataError:
            if time is None:
                continue  # The recording began between key frames.
            raise
        for frame in frames:
            stamp = frame.dts if by_decoding_time else frame.pts
            time = stamp * tick if stamp is not None else 0.0 if time is None else time + step
            yield time, frame
    if time is None:
        raise InputError(f"{path}: has no frame that can be decoded")


def _unwanted_stamps(path: Path | str, times: Float[np.ndarray, " frames"], stream: VideoStream) -> set[int]:
    """The timestamps of the frames that are nearest to none of the times."""
    stamps = np.array(_scan(path)[1])
    seconds = (stamps - stamps[0]) * _tick(stream)
    borders = (seconds[:-1] + seconds[1:]) / 2
    # The first frame sets the clock, and near a tie both frames stay, for `_nearest` to decide.
    wanted = np.concatenate([[0], np.searchsorted(borders, times - 1e-6), np.searchsorted(borders, times + 1e-6)])
    return set(np.delete(stamps, wanted).tolist())


def _skipping(packets: Iterable[Packet], stream: VideoStream, unwanted: set[int]) -> Iterator[Packet]:
    """Lets the decoder pass over unwanted frames that no other frame depends on."""
    for packet in packets:
        stream.codec_context.skip_frame = "NONREF" if packet.pts in unwanted else "DEFAULT"
        yield packet


def _display(first: VideoFrame, stream: VideoStream, path: Path | str) -> Display:
    display = Display.of(first, _fraction(stream.sample_aspect_ratio or 1))
    if max(display.height, display.width) > MAX_SIDE:
        raise InputError(f"{path}: frames of {display.width}x{display.height} pass the limit of {MAX_SIDE:,} a side")
    return display


def _has_decoding_times_only(stream: VideoStream) -> bool:
    """AVI stores no presentation times, and FFmpeg's guesses at them are out of order where there are B-frames."""
    return stream.container.format.name == "avi"


def _tick(stream: VideoStream) -> float:
    return float(stream.time_base or 0)


def _frame_rate(stream: VideoStream) -> Fraction:
    return _fraction(stream.guessed_rate or stream.average_rate or 25)


def _fraction(ratio: Any) -> Fraction:
    """PyAV 19 has a rational type of its own."""
    return Fraction(ratio.numerator, ratio.denominator)
