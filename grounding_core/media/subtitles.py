"""Reads subtitles, from their own file or from a track of the video, with each spoken word once."""

import logging
from itertools import pairwise
from pathlib import Path
from typing import cast

from av.container import InputContainer
from av.stream import Disposition
from av.subtitles.stream import SubtitleStream
from av.subtitles.subtitle import AssSubtitle

from grounding_core.errors import InputError
from grounding_core.media.container import open_video
from grounding_core.media.cues import RawCue, tidy_cues
from grounding_core.media.names import is_video
from grounding_core.media.subtitle_formats import parse_subtitles
from grounding_core.media.text import read_text
from grounding_core.records import Cue

__all__ = ["read_subtitles", "subtitles_inside", "tidy_cues"]

logger = logging.getLogger(__name__)

MAX_MEGABYTES = 100


def read_subtitles(path: Path | str) -> tuple[Cue, ...]:
    """The cues of SRT, VTT, ASS or JSON subtitles, or of a video's text track, sorted by start; at least one."""
    raw = _track_cues(path) if is_video(path) else parse_subtitles(read_text(path, MAX_MEGABYTES), path)
    try:
        cues = tidy_cues(_unrolled(raw), path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if not cues:
        raise InputError(f"{path}: the subtitles have no text")
    # Styled subtitles draw one line several times, in layers.
    return tuple(dict.fromkeys(cues))


def subtitles_inside(video: Path | str) -> tuple[Cue, ...]:
    """Empty for a video that has no text track."""
    with open_video(video) as stream:
        has_track = bool(_text_tracks(cast(InputContainer, stream.container)))
    return read_subtitles(video) if has_track else ()


def _text_tracks(container: InputContainer) -> list[SubtitleStream]:
    return [x for x in container.streams.subtitles if x.codec_context and x.codec_context.codec.text_sub]


def _track_cues(path: Path | str) -> list[RawCue]:
    with open_video(path) as video:
        container = cast(InputContainer, video.container)
        if not (tracks := _text_tracks(container)):
            found = "its subtitles are pictures, not text" if container.streams.subtitles else "has no subtitle track"
            raise InputError(f"{path}: {found}; give a subtitle file")
        # A forced track holds only the lines in a foreign language.
        track = min(
            tracks, key=lambda t: (bool(t.disposition & Disposition.forced), not t.disposition & Disposition.default)
        )
        if len(tracks) > 1:
            logger.warning(
                "%s: has %d text tracks; reading stream %d (%s)", path, len(tracks), track.index, track.language
            )
        origin = (video.start_time or 0) * (video.time_base or 0)
        cues: list[RawCue] = []
        for packet in container.demux(track):
            if packet.size and packet.pts is not None:
                start = packet.pts * packet.time_base - origin
                end = float(start + packet.duration * packet.time_base) if packet.duration else None
                parts = [part.dialogue for part in packet.decode() if isinstance(part, AssSubtitle)]
                cues.append((float(start), end, b"\n".join(parts).decode(errors="replace")))
        return cues


def _unrolled(raw: list[RawCue]) -> list[RawCue]:
    """Undoes rolling captions, such as YouTube's, where each cue opens with the line that closed the one before.

    They are told by that pattern, which survives conversion to SRT. Elsewhere a repeated line was said twice.
    """
    lines = [[" ".join(line.split()) for line in text.split("\n") if line.strip()] for _, _, text in raw]
    carried = [False] + [bool(now) and before[-1:] == now[:1] for before, now in pairwise(lines)]
    rolls = [repeats for repeats, shown in zip(carried, lines, strict=False) if len(shown) > 1]
    if sum(carried) < 2 or sum(rolls) <= len(rolls) / 2:
        return raw
    cues: list[RawCue] = []
    held = False
    for (start, end, _), shown, repeats in zip(raw, lines, carried, strict=True):
        # A finished line is held alone once. If it then comes alone again, it was said again.
        repeats = repeats and not (held and len(shown) == 1)
        held = repeats and len(shown) == 1
        cues.append((start, end, " ".join(shown[repeats:])))
    return cues
