"""The datasets, one file each. TFDS is imported only when one is built."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from grounding_core.datasets import Dataset, DataSettings, Media
from grounding_core.errors import InputError
from grounding_core.paths import locate
from grounding_core.protocol import Protocol
from grounding_core.records import Record

from . import jsonl
from .recognition import recognise
from .registry import NAMES, find_source


def load(
    settings: DataSettings, media: Media, splits: Sequence[str] | None, validation: Path | None, hold_out: bool
) -> Dataset:
    """See `grounding_core.datasets.load_dataset`."""
    source = find_source(settings.data)
    if source is None:
        labels = jsonl.read_splits(_own_file(settings.data), splits, validation, hold_out)
    elif validation is not None:
        raise InputError(f"{validation}: a validation file goes with a JSONL of your own, not with {settings.data}")
    else:
        labels = source.read_with_media(settings.data_dir, splits)
    from .inspection import with_subtitles_beside
    from .prepare import prepare

    if media != "video":
        labels = {split: with_subtitles_beside(records) for split, records in labels.items()}
    return prepare(settings, source, labels, media)


def fetch(settings: DataSettings, splits: Sequence[str] | None) -> None:
    """See `grounding_core.datasets.fetch_dataset`."""
    if (source := find_source(settings.data)) and (settings.data_dir is None or source.generated):
        source.read(None, splits)


def read_labels(
    labels: str, split: str | None, data_dir: Path | None, predicted: Iterable[str]
) -> tuple[list[Record], Protocol]:
    """See `grounding_core.datasets.read_labels`."""
    if source := find_source(labels):
        split = split or source.protocol.split or list(source.splits)[-1]
        return source.read(data_dir, [split])[split], source.protocol
    path = _own_file(labels)
    if source := recognise(path):
        return source.read_labels(path), source.protocol
    return jsonl.read_scored(path, split, predicted) if split else jsonl.read_labels(path), Protocol()


def protocol_of(data: str) -> Protocol:
    source = find_source(data) if data in NAMES else None
    return source.protocol if source else Protocol(split="test" if Path(data).is_dir() else None)


def _own_file(data: str) -> Path:
    if not locate(data).is_file():
        raise InputError(f"{data}: neither a file nor a folder of clips nor one of the datasets {', '.join(NAMES)}")
    return locate(data)
