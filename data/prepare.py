"""From labels to a dataset: checks the media of the splits that are not cached, and builds them."""

import hashlib
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

from grounding_core.cache import files_fingerprint
from grounding_core.datasets import Dataset, DataSettings, Media
from grounding_core.errors import InputError
from grounding_core.paths import ask_each, exists
from grounding_core.protocol import Protocol
from grounding_core.records import Record

from .builder import RecordBuilder, records_digest
from .faults import listing
from .inspection import Inspected, inspect, needed_files
from .registry import NAMES
from .source import Source

logger = logging.getLogger(__name__)

Splits = Mapping[str, list[Record]]


def prepare(settings: DataSettings, source: Source | None, labels: Splits, media: Media) -> Dataset:
    present, missing = _without_missing(labels, media)
    builders = {
        split: RecordBuilder(settings.data if settings.data in NAMES else "own", _identity(records, media), source)
        for split, records in present.items()
    }
    inspected, faults = _inspect_all(
        {split: present[split] for split, builder in builders.items() if not builder.is_prepared()}, media
    )
    advice = []
    if missing and not (settings.allow_missing and present):
        faults += [f"{path}: no such file" for path in missing]
        advice = [source.instructions if source else "", "--allow-missing goes on without them." if present else ""]
    if faults := list(dict.fromkeys(faults)):
        heading = f"{settings.data}: {len(faults)} files are missing or unreadable"
        raise InputError(listing(faults, heading, " ".join(filter(None, advice))))

    for split, items in inspected.items():
        builders[split].write([item.record for item in items], _summary(items))
    stored = {split: builder.read() for split, builder in builders.items()}
    summaries = [summary for _, summary in stored.values()]
    if media == "video and subtitles":
        _report_silent(settings.data, [key for x in summaries for key in x["silent"]], sum(map(len, present.values())))
    _report_late(settings.data, [key for x in summaries for key in x["late"]], present, media)
    left_out = {split: _count(labels[split]) - _count(present.get(split, [])) for split in labels}
    for split, count in left_out.items():
        if count:
            logger.warning("Left out %d of the %d %s questions: files are missing", count, _count(labels[split]), split)
    return Dataset(
        splits={split: records for split, (records, _) in stored.items()},
        fingerprint=_digest(f"{split} {summary['content']}" for split, (_, summary) in sorted(stored.items())),
        protocol=source.protocol if source else Protocol(),
        left_out={split: count for split, count in left_out.items() if count},
        feature_width=_common_width(example for _, summary in stored.values() for example in summary["widths"]),
    )


def _report_silent(name: str, silent: Sequence[str], videos: int) -> None:
    if len(silent) == videos:
        raise InputError(
            f"{name}: no video has a subtitles_path, or subtitles beside or inside it, for this model to read"
        )
    if silent:
        logger.warning("%d of %d videos have no subtitles, such as %s", len(silent), videos, silent[0])


def _report_late(name: str, late: Sequence[str], splits: Splits, media: Media) -> None:
    """Where most labels lie past the end, they are in milliseconds or frames, and would teach nothing."""
    if late:
        labelled = sum(bool(x.spans) for records in splits.values() for record in records for x in record.questions)
        end = "subtitles end" if media == "subtitles" else "video ends"
        fault = f"{name}: {len(late)} of {labelled} questions have a span that starts after the {end}, as in {late[0]}"
        if 2 * len(late) > labelled:
            raise InputError(f"{fault}. Times are in seconds")
        logger.warning(fault)


def _late(record: Record) -> list[str]:
    """The video's key, for each such question."""
    end = record.video.duration if record.video else max(cue.end for cue in record.cues)
    return [record.key for question in record.questions if any(start > end for start, _ in question.spans)]


def _without_missing(labels: Splits, media: Media) -> tuple[Splits, list[str]]:
    present: dict[str, list[Record]] = {}
    missing: list[str] = []
    found = ask_each(exists, (path for part in labels.values() for r in part for path in needed_files(r, media)))
    for split, records in labels.items():
        for record in records:
            if absent := [str(path) for path in needed_files(record, media) if not found[path]]:
                missing += absent
            else:
                present.setdefault(split, []).append(record)
    return present, missing


def _identity(records: Sequence[Record], media: Media) -> str:
    """Tells, without opening any media, whether a prepared split still holds."""
    files = dict.fromkeys(path for record in records for path in needed_files(record, media))
    return _digest([media, records_digest(records, paths=True), files_fingerprint(files)])


def _inspect_all(splits: Splits, media: Media) -> tuple[dict[str, list[Inspected]], list[str]]:
    def attempt(record: Record) -> Inspected | str:
        try:
            return inspect(record, media)
        except InputError as error:
            return str(error)

    inspected: dict[str, list[Inspected]] = {}
    faults: list[str] = []
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        for split, records in splits.items():
            progress = {"desc": f"Checking {split} files", "total": len(records), "leave": False, "disable": None}
            results = list(tqdm(pool.map(attempt, records), **progress))
            inspected[split] = [result for result in results if isinstance(result, Inspected)]
            faults += [result for result in results if isinstance(result, str)]
    return inspected, faults


def _summary(items: Sequence[Inspected]) -> dict[str, object]:
    """What is kept beside a split. Its digest ignores where and when files were written."""
    labels = records_digest((item.record for item in items), paths=False)
    widths = {item.feature_width: item.record.features_path or item.record.key for item in items}
    return {
        "content": _digest([labels, *(item.content for item in items)]),
        "widths": list(widths.items()),
        "silent": [item.record.key for item in items if not item.record.cues],
        "late": [key for item in items for key in _late(item.record)],
    }


def _common_width(examples: Iterable[tuple[int | None, str]]) -> int | None:
    widths = dict(examples)
    if len(widths) > 1:
        found = sorted(f"{name} has {f'width {width}' if width else 'none'}" for width, name in widths.items())
        raise InputError(f"Either all videos have features of one width, or none has any: {', '.join(found)}")
    return next(iter(widths))


def _count(records: Iterable[Record]) -> int:
    return sum(len(record.questions) for record in records)


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]
