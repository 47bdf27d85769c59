"""Scores a file of predictions against labels, with no model or video at hand."""

from pathlib import Path
from typing import Any

from grounding_core.datasets import dataset_protocol, read_labels
from grounding_core.entries import read_entries
from grounding_core.errors import InputError
from grounding_core.metrics import compute_metrics
from grounding_core.paths import locate
from grounding_core.predictions import parse_prediction


def score_files(
    predictions: Path, labels: str, *, split: str | None = None, data_dir: Path | None = None
) -> dict[str, Any]:
    """The metrics of `compute_metrics`. For `labels`, `split` and `data_dir`, see `datasets.read_labels`.

    A run's predictions name their splits. `split` chooses among them, and a dataset's name follows them by itself.
    """
    rows = read_predictions(predictions)
    named = list(dict.fromkeys(str(row["split"]) for row in rows if row.get("split")))
    if named and not split and not locate(labels).is_file():
        split = named[0] if len(named) == 1 else dataset_protocol(labels).split
    if split:
        rows = [row for row in rows if (row.get("split") or split) == split]
    records, protocol = read_labels(labels, split, data_dir, (parse_prediction(row).id for row in rows))
    try:
        return compute_metrics(records, rows, protocol)
    except InputError as error:
        hint = f". To score one split, give --split {' or '.join(named)}" if named and split not in named else ""
        raise InputError(f"{predictions} against {labels}: {error}{hint}") from error


def read_predictions(path: Path) -> list[dict[str, Any]]:
    """Our rows, from a file of ours, a QVHighlights submission, or NExT-QA's `{VIDEO_QID: {"prediction": index}}`."""
    rows = []
    for place, entry in read_entries(path):
        try:
            row = _as_ours(entry)
            parse_prediction(row)
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
        rows.append(row)
    return rows


def _as_ours(entry: object) -> dict[str, Any]:
    match entry:
        case {"qid": question_id, "pred_relevant_windows": [[start, end, *_], *_] as windows}:
            return {"id": question_id, "interval": [start, end], "spans": windows}
        case {"pred_relevant_windows": _}:
            raise InputError("needs a `qid`, and at least one [start, end, score] in `pred_relevant_windows`")
        case {"id": _} if isinstance(entry, dict):
            return entry
        case {"key": question_id, "prediction": index}:
            return {"id": question_id, "answer_index": index}
    raise InputError("not a prediction, which has an `id`, and an `interval` or an `answer_index`")
