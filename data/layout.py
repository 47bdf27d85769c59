"""Finds a named dataset's media: `videos/KEY.*`, `subtitles/KEY.*` and `features/KEY.npy`, at any depth."""

import dataclasses
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath

from grounding_core.media.names import SUBTITLE_SUFFIXES, VIDEO_SUFFIXES
from grounding_core.paths import files_under, locate
from grounding_core.records import Record

logger = logging.getLogger(__name__)


def with_media_paths(splits: Mapping[str, list[Record]], folder: Path) -> dict[str, list[Record]]:
    """A file that is absent gets the path where it is expected, if its kind is expected at all."""
    video = _finder(folder / "videos", VIDEO_SUFFIXES)
    subtitles = _finder(folder / "subtitles", SUBTITLE_SUFFIXES)
    features = _finder(folder / "features", (".npy",))
    has_features = (folder / "features").is_dir()

    def complete(record: Record) -> Record:
        if record.video_path:
            return record
        video_path, subtitles_path = video(record.key), subtitles(record.key)
        may_be_inside_video = video_path.exists() and not subtitles_path.exists()
        return dataclasses.replace(
            record,
            video_path=str(video_path),
            subtitles_path=None if record.cues or may_be_inside_video else str(subtitles_path),
            features_path=str(features(record.key)) if has_features else None,
        )

    return {split: [complete(record) for record in records] for split, records in splits.items()}


def _finder(folder: Path, suffixes: tuple[str, ...]) -> Callable[[str], Path]:
    """Archives unpack into folders of their own, so a key matches the end of a path. Earlier suffixes win."""
    by_name = defaultdict(list)
    for file in files_under(folder):
        by_name[PurePosixPath(file).name].append(file)

    def find(key: str) -> Path:
        for name in (key + suffix for suffix in suffixes):
            if matches := sorted(path for path in by_name[PurePosixPath(name).name] if path.endswith(f"/{name}")):
                if len(matches) > 1:
                    logger.warning("Using %s, and not %s", matches[0], " or ".join(matches[1:]))
                return locate(matches[0])
        return folder / (key + suffixes[0])

    return find
