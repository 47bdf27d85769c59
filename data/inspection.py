"""Opens the files that a model will need, so that their faults show before it loads."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from grounding_core.datasets import Media
from grounding_core.errors import InputError
from grounding_core.media.features import read_features
from grounding_core.media.names import subtitles_beside
from grounding_core.media.subtitles import read_subtitles, subtitles_inside
from grounding_core.media.video import probe_video
from grounding_core.paths import file_digest, locate
from grounding_core.records import Record


@dataclass(frozen=True)
class Inspected:
    record: Record
    """With its video's measurements or its cues."""
    content: str
    """A digest of the files that the record only points at."""
    feature_width: int | None = None


def with_subtitles_beside(records: Sequence[Record]) -> list[Record]:
    """For the videos that name none, as asking finds them."""
    bare = {x.key: locate(x.video_path) for x in records if x.video_path and not (x.cues or x.subtitles_path)}
    beside = subtitles_beside(bare.values())
    found = {key: str(beside[video]) for key, video in bare.items() if beside[video]}
    return [dataclasses.replace(x, subtitles_path=found[x.key]) if x.key in found else x for x in records]


def needed_files(record: Record, media: Media) -> list[Path]:
    if media == "video":
        paths = [record.video_path]
    elif media == "video and subtitles":
        paths = [record.video_path, None if record.cues else record.subtitles_path]
    else:
        paths = [None if record.cues else record.subtitles_path or record.video_path, record.features_path]
    return [locate(path) for path in paths if path]


def inspect(record: Record, media: Media) -> Inspected:
    if media != "subtitles":
        if not record.video_path:
            raise InputError(f"{record.key}: has no video_path, and this model watches the video")
        video = locate(record.video_path)
        if media == "video and subtitles" and not record.cues:
            cues = read_subtitles(locate(record.subtitles_path)) if record.subtitles_path else subtitles_inside(video)
            record = dataclasses.replace(record, cues=cues)
        return Inspected(dataclasses.replace(record, video=probe_video(video)), file_digest(video))
    if not record.cues:
        subtitles = record.subtitles_path or record.video_path
        if not subtitles:
            raise InputError(f"{record.key}: has no subtitles_path, and this model reads subtitles")
        record = dataclasses.replace(record, cues=read_subtitles(locate(subtitles)))
    if not record.features_path:
        return Inspected(record, "")
    features = locate(record.features_path)
    width = read_features(features).shape[1]
    return Inspected(record, file_digest(features), width)
