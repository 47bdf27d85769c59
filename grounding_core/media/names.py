"""Tells videos and their subtitle files by their names."""

import logging
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from grounding_core.paths import locate

_log = logging.getLogger(__name__)

SUBTITLE_SUFFIXES = (".srt", ".en.srt", ".vtt", ".en.vtt", ".ass", ".json")
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".flv", ".wmv"),
    *(".ogv", ".3gp", ".mxf", ".nut", ".ivf", ".y4m", ".gif"),
)
_IN_OTHER_LANGUAGES = (rf"\.[a-z][a-z]{region}\.{kind}" for region in ("", "-.*") for kind in ("srt", "vtt", "ass"))
_BEST_FIRST = [re.compile(f"(.*){x}", re.I) for x in (*map(re.escape, SUBTITLE_SUFFIXES), *_IN_OTHER_LANGUAGES)]


def is_video(path: Path | str) -> bool:
    return Path(path).suffix.lower() in VIDEO_SUFFIXES


def subtitles_beside(videos: Iterable[Path]) -> dict[Path, Path | None]:
    """Each video's subtitle file, such as `NAME.srt` or `NAME.de.vtt`. A folder is listed once."""
    files_in = cache(_subtitles_by_stem)
    return {video: files_in(video.parent).get(video.stem) for video in videos}


def _subtitles_by_stem(folder: Path) -> dict[str, Path]:
    files = sorted(folder.iterdir(), reverse=True) if folder.is_dir() else []
    named = ((pattern.fullmatch(file.name), file) for pattern in reversed(_BEST_FIRST) for file in files)
    return {match[1]: file for match, file in named if match}


def find_subtitles(path: Path) -> Path:
    """For a video, the subtitle file beside it. Otherwise `path` itself."""
    video = locate(path)
    if found := is_video(video) and video.is_file() and subtitles_beside([video])[video]:
        _log.info("Reading the subtitles in %s", found)
    return found or path
