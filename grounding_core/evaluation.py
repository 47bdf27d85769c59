"""Running a model over a split, and writing its predictions and metrics."""

import dataclasses
import json
import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from grounding_core.cache import files_fingerprint
from grounding_core.datasets import ALL_LINES, Dataset, Media, dataset_protocol
from grounding_core.folders import SAVED, require_kind, write_json, write_text
from grounding_core.hosts import is_first_host, join_hosts, on_first_host
from grounding_core.hub import model_folder, origin
from grounding_core.metrics import baseline_predictions, compute_metrics
from grounding_core.paths import locate
from grounding_core.records import Record
from grounding_core.settings import Evaluation
from grounding_core.sharing import shared_claim, shared_dataset
from grounding_core.showing.pages import write_evaluation
from grounding_core.workers import Copyable, Row, predict_each

_log = logging.getLogger(__name__)

_KIND = "evaluation"
_JOURNAL = "journal.jsonl"
_JOURNAL_SECONDS = 10


def write_results(folder: Path, dataset: Dataset, predictions: Mapping[str, Sequence[Row]]) -> dict[str, Row]:
    """Writes `predictions.jsonl`, `metrics.json` and `report.html` for some splits, and returns the metrics."""
    lines = (
        json.dumps({**row, "split": split}, ensure_ascii=False) + "\n"
        for split in predictions
        for row in predictions[split]
    )
    write_text(folder / "predictions.jsonl", lines)
    metrics = {split: _split_metrics(dataset, split, rows) for split, rows in predictions.items()}
    write_json(folder / "metrics.json", metrics)
    write_evaluation(folder / "report.html", dataset.splits, predictions, metrics)
    return metrics


def _split_metrics(dataset: Dataset, split: str, rows: Sequence[Row]) -> Row:
    records = dataset.splits[split]
    metrics = compute_metrics(records, rows, dataset.protocol)
    if dataset.left_out.get(split):
        metrics["left_out"] = dataset.left_out[split]
    baseline = compute_metrics(records, baseline_predictions(records), dataset.protocol, intervals=False)
    return metrics | {"baseline": baseline}


def run_evaluation(
    settings: Evaluation, media: Media, applied: Mapping[str, Any], load: Callable[[Path], Copyable]
) -> dict[str, Row]:
    """Evaluates one split, with the model's `applied` settings on record.

    Finished videos go to a journal, from which a rerun resumes.
    """
    out, split = _begin(settings)
    dataset = shared_dataset(settings, media, splits=[split])
    folder = model_folder(settings.model)
    config = dataclasses.asdict(settings) | {
        **applied,
        "out": out,
        "split": split,
        "protocol": dataclasses.asdict(dataset.protocol),
        "data_content": dataset.fingerprint,
        "model_files": files_fingerprint(_weight_files(origin(folder))),
    }
    with shared_claim(out, _KIND, config, work=_JOURNAL, free=("out", "model", "data", "data_dir", "hosts")):
        records, finished = dataset.splits[split], on_first_host(lambda: _read_journal(out / _JOURNAL))
        if len(finished) < len(records):
            _extend_journal(out / _JOURNAL, finished, predict_each(load(folder), records, split, len(finished)))
        return on_first_host(lambda: write_results(out, dataset, {split: [row for rows in finished for row in rows]}))


def validation_records(settings: Evaluation, media: Media) -> Sequence[Record]:
    """On which to choose a setting for this evaluation."""
    if _begin(settings)[1] in ("validation", ALL_LINES):
        _log.warning("The evaluation includes the validation videos, so its figures will flatter the choice.")
    return shared_dataset(settings, media, splits=["validation"]).splits["validation"]


def _begin(settings: Evaluation) -> tuple[Path, str]:
    """The output folder, and the split."""
    out = locate(settings.out)
    join_hosts(settings.hosts)
    on_first_host(lambda: require_kind(out, _KIND))
    return out, settings.split or dataset_protocol(settings.data).split or ALL_LINES


def _weight_files(model: Path) -> list[Path]:
    return sorted([*model.glob("*.safetensors"), *model.glob(SAVED)])


def _read_journal(path: Path) -> list[list[Row]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def _extend_journal(path: Path, finished: list[list[Row]], more: Iterable[list[Row]]) -> None:
    """The file is written anew now and then, as a bucket's files cannot be appended to."""

    def write() -> float:
        """When the next write is due: the longer this one took, the later, so that all cost a twentieth at most."""
        began = time.monotonic()
        if finished and is_first_host():
            write_text(path, (json.dumps(rows) + "\n" for rows in finished))
        return began + max(_JOURNAL_SECONDS, 20 * (time.monotonic() - began))

    due = time.monotonic() + _JOURNAL_SECONDS
    try:
        for rows in more:
            finished.append(rows)
            if time.monotonic() >= due:
                due = write()
    finally:
        write()
