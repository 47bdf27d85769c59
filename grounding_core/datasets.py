"""The one door to the dataset builders, which are asked for by name."""

import importlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Literal

from grounding_core.protocol import Protocol
from grounding_core.records import Record

Media = Literal["video", "subtitles", "video and subtitles"]

ALL_LINES = "all"
"""The split of a JSONL that has all its lines."""


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """Which data to use, and where its files are."""

    data: str
    """A dataset's name, a JSONL file of your own, or a folder of captioned clips."""
    data_dir: Path | None = None
    """The folder that holds each named dataset's files in a folder of that name."""
    allow_missing: bool = False
    """Go on without the videos whose files are missing. The metrics state how many were left out."""


@dataclass(frozen=True)
class Dataset:
    """Prepared records with random access, in an order that depends on the data alone."""

    splits: Mapping[str, Sequence[Record]]
    """Usually `train`, `validation` and `test`. No split is empty."""
    fingerprint: str
    """Changes with the records' content."""
    protocol: Protocol = field(default_factory=Protocol)
    left_out: Mapping[str, int] = field(default_factory=dict)
    """For each split, the questions that were left out because their video's files are missing."""
    feature_width: int | None = None
    """The width of every record's visual features, where they have any."""


def load_dataset(
    settings: DataSettings,
    media: Media,
    *,
    splits: Sequence[str] | None = None,
    validation: Path | None = None,
    hold_out: bool = False,
) -> Dataset:
    """Builds the dataset unless it is cached, checking every file that a model needs as its `media`.

    Of `splits` (by default all), those that the dataset has are built. For a JSONL, `validation` is a second file,
    and without one `hold_out` makes a validation split from whole videos. Lines of no split are `train`.
    """
    return _builders().load(settings, media, splits, validation, hold_out)


def fetch_dataset(settings: DataSettings, splits: Sequence[str] | None) -> None:
    """Downloads or generates on this host what a named dataset keeps in the cache."""
    _builders().fetch(settings, splits)


def read_labels(
    labels: str, split: str | None = None, data_dir: Path | None = None, predicted: Iterable[str] = ()
) -> tuple[list[Record], Protocol]:
    """Labels alone, with no media, and how they are scored.

    `labels` is a dataset's name (by default its reported split), a JSONL (by default all its lines), or a benchmark's
    label file, which is one split already and is recognised by its fields. A JSONL's `validation` may be held out,
    as the ids that were `predicted` show.
    """
    return _builders().read_labels(labels, split, data_dir, predicted)


def dataset_protocol(data: str) -> Protocol:
    """The protocol of a dataset's name or a JSONL file, without reading any file."""
    return _builders().protocol_of(data)


def _builders() -> ModuleType:
    return importlib.import_module("grounding_data")
