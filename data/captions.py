"""Reads the captions of a folder of clips."""

import json
import logging
from pathlib import Path

import pydantic

from grounding_core.errors import InputError
from grounding_core.media.names import is_video
from grounding_core.media.text import read_text
from grounding_core.recutting import unpunctuated

from .faults import listing
from .labels import Row, Text, read_rows

logger = logging.getLogger(__name__)

_TABLES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_BY_NAME = pydantic.TypeAdapter(dict[str, list[Text] | Text])


class Captioned(Row):
    """A row of a Hugging Face video folder."""

    file_name: Text
    caption: Text = pydantic.Field(validation_alias=pydantic.AliasChoices("caption", "text"))


def read_captions(folder: Path) -> dict[Path, list[str]]:
    """Each clip's captions that differ in their words. A clip is named by the end of its path, suffix or not."""
    files = sorted(path for path in folder.rglob("*") if "/." not in f"/{path.relative_to(folder).as_posix()}")
    previews = {clip.with_suffix(".gif") for clip in filter(is_video, files) if clip.suffix != ".gif"}
    files = [path for path in files if path not in previews]
    videos = {clip: clip.relative_to(folder) for clip in filter(is_video, files)}
    by_name: dict[str, list[Path]] = {}
    for clip, relative in videos.items():
        for parts in (relative.parts, relative.with_suffix("").parts):
            for start in range(len(parts)):
                by_name.setdefault("/".join(parts[start:]), []).append(clip)
    by_name |= {relative.as_posix(): [clip] for clip, relative in videos.items()}
    named = _named_captions(folder, files)
    found = {name: by_name.get(name.replace("\\", "/").removeprefix("./"), []) for name, _ in named}
    if faults := [f"{name} names {len(clips) or 'no'} clips" for name, clips in found.items() if len(clips) != 1]:
        raise InputError(f"{folder}: {listing(faults, 'each caption needs one clip')}")
    captions: dict[Path, dict[str, str]] = {}
    for name, caption in named:
        captions.setdefault(found[name][0], {}).setdefault(unpunctuated(caption), " ".join(caption.split()))
    if bare := [clip for clip in videos if clip not in captions]:
        logger.warning("Left out %d clips that have no caption, such as %s", len(bare), bare[0])
    return {clip: list(captions[clip].values()) for clip in sorted(captions)}


def _named_captions(folder: Path, files: list[Path]) -> list[tuple[str, str]]:
    own = {path.name.lower(): path for path in files if path.parent == folder}
    if path := own.get("captions.json"):
        try:
            content = _BY_NAME.validate_python(json.loads(read_text(path)))
        except ValueError as error:
            raise InputError(f'{path}: not JSON of the form {{"clip.mp4": ["a caption", "another"]}}') from error
        return [(name, x) for name, value in content.items() for x in ([value] if isinstance(value, str) else value)]
    if table := next((own[name] for name in _TABLES if name in own), None):
        return read_rows(table, Captioned, lambda row: (row.file_name, row.caption))
    texts = {path.with_suffix(""): path for path in files if path.suffix.lower() == ".txt"}
    return [
        (clip.relative_to(folder).as_posix(), line.strip())
        for clip in files
        if is_video(clip) and clip.with_suffix("") in texts
        for line in read_text(texts[clip.with_suffix("")]).split("\n")
        if line.strip()
    ]
