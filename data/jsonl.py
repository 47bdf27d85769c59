"""A user's own JSONL, and how it is split."""

import dataclasses
import hashlib
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from grounding_core.datasets import ALL_LINES
from grounding_core.errors import InputError
from grounding_core.jsonl import read_records
from grounding_core.records import Record

from .source import choose_splits

logger = logging.getLogger(__name__)

VIDEOS_PER_HELD_OUT = 10
HOLD_OUT_SEED = 0
_SPLITS = ("train", "validation", "test")


def read_labels(path: Path) -> list[Record]:
    """Every line, whatever its split."""
    return _merged(read_records(path).values())


def read_splits(
    path: Path, wanted: Sequence[str] | None, validation: Path | None, hold_out: bool
) -> dict[str, list[Record]]:
    if wanted and ALL_LINES in wanted:
        return {ALL_LINES: read_labels(path)}
    splits = _stated_splits(path, read_records(path), wanted)
    if validation is not None:
        if "validation" in splits:
            logger.warning("%s takes the place of the validation lines in %s", validation, path)
        splits["validation"] = read_labels(validation)
    elif hold_out:
        splits |= _held_out(splits)
    return {split: splits[split] for split in choose_splits(str(path), splits, wanted)}


def read_scored(path: Path, split: str, predicted: Iterable[str]) -> list[Record]:
    """The ids that were `predicted` tell whether the file was a split by itself, or had videos held out."""
    if split == ALL_LINES:
        return read_labels(path)
    named, ids = read_records(path), set(predicted)

    def fit(records: list[Record]) -> bool:
        return {question.id for record in records for question in record.questions} == ids

    if list(named) == [None] and fit(named[None]):
        return named[None]
    stated = _stated_splits(path, named, [split])
    splits = stated | _held_out(stated)
    choose_splits(str(path), splits, [split])
    return splits[split] if split != "train" or fit(splits[split]) else stated[split]


def _stated_splits(
    path: Path, named: dict[str | None, list[Record]], wanted: Sequence[str] | None
) -> dict[str, list[Record]]:
    if unused := sorted(name for name in named if name and name not in (*_SPLITS, *(wanted or ()))):
        fault = f"{path}: the split {' and '.join(map(repr, unused))} is none of {', '.join(_SPLITS)}"
        if wanted is None:
            raise InputError(f"{fault}, so its lines would go unused")
        logger.warning("%s, and is left out", fault)
    splits = {split: records for split, records in named.items() if split is not None}
    if None in named:
        splits["train"] = _merged([splits.get("train", []), named[None]])
    return splits


def _merged(groups: Iterable[list[Record]]) -> list[Record]:
    records: dict[str, Record] = {}
    for group in groups:
        for record in group:
            if earlier := records.get(record.key):
                record = dataclasses.replace(earlier, questions=earlier.questions + record.questions)
            records[record.key] = record
    return list(records.values())


def _held_out(splits: dict[str, list[Record]]) -> dict[str, list[Record]]:
    """The tenth of the videos whose keys hash lowest: neither the lines' order nor the file's place matters."""
    records = [] if "validation" in splits else splits.get("train", [])
    video_of = {
        record.subtitles_path: record.video_path for record in records if record.subtitles_path and record.video_path
    }

    def file_of(record: Record) -> str:
        # Keys that share a file stay together, or validation would see a training video.
        return record.video_path or video_of.get(record.subtitles_path or "") or record.subtitles_path or record.key

    ranked = sorted(records, key=lambda record: hashlib.sha256(f"{HOLD_OUT_SEED} {record.key}".encode()).digest())
    files = list(dict.fromkeys(map(file_of, ranked)))
    held = set(files[: len(files) // VIDEOS_PER_HELD_OUT])
    if not held:
        return {}
    return {
        "train": [record for record in records if file_of(record) not in held],
        "validation": [record for record in records if file_of(record) in held],
    }
