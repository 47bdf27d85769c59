"""Running a model over a split, and writing its predictions and metrics."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from grounding_core.cache import files_fingerprint
from grounding_core.datasets import ALL_LINES, Dataset, Media, dataset_protocol, load_dataset
from grounding_core.folders import SAVED, claim, require_kind, write_json, write_text
from grounding_core.hub import model_folder
from grounding_core.metrics import baseline_predictions, compute_metrics
from grounding_core.records import Record
from grounding_core.settings import Evaluation
from grounding_core.training.task import Predictor

Row = dict[str, Any]
_KIND = "evaluation"
_JOURNAL = "journal.jsonl"


def predict_all(predictor: Predictor, records: Sequence[Record], name: str) -> list[Row]:
    return [row for record in tqdm(records, desc=name, unit="video", leave=False) for row in predictor(record)]


def write_results(folder: Path, dataset: Dataset, predictions: Mapping[str, Sequence[Row]]) -> dict[str, Row]:
    """Writes `predictions.jsonl` and `metrics.json` for some splits, and returns the metrics."""
    lines = (
        json.dumps({**row, "split": split}, ensure_ascii=False) + "\n"
        for split in predictions
        for row in predictions[split]
    )
    write_text(folder / "predictions.jsonl", lines)
    metrics = {split: _split_metrics(dataset, split, rows) for split, rows in predictions.items()}
    write_json(folder / "metrics.json", metrics)
    return metrics


def _split_metrics(dataset: Dataset, split: str, rows: Sequence[Row]) -> Row:
    records = dataset.splits[split]
    metrics = compute_metrics(records, rows, dataset.protocol)
    if dataset.left_out.get(split):
        metrics["left_out"] = dataset.left_out[split]
    baseline = compute_metrics(records, baseline_predictions(records), dataset.protocol, intervals=False)
    return metrics | {"baseline": baseline}


def run_evaluation(
    settings: Evaluation, media: Media, applied: Mapping[str, Any], load: Callable[[Path], Predictor]
) -> dict[str, Row]:
    """Evaluates one split, with the model's `applied` settings on record.

    Each video's rows go to a journal at once, from which a rerun resumes.
    """
    out = settings.out
    require_kind(out, _KIND)
    split = settings.split or dataset_protocol(settings.data).split or ALL_LINES
    dataset = load_dataset(settings, media, splits=[split], hold_out=True)
    folder = model_folder(settings.model)
    config = dataclasses.asdict(settings) | {
        **applied,
        "split": split,
        "protocol": dataclasses.asdict(dataset.protocol),
        "data_content": dataset.fingerprint,
        "model_files": files_fingerprint(_weight_files(folder)),
    }
    with claim(out, _KIND, config, work=_JOURNAL, free=("out", "model", "data", "data_dir")):
        records, finished = dataset.splits[split], _read_journal(out / _JOURNAL)
        if remaining := range(len(finished), len(records)):
            predictor = load(folder)
            for index in tqdm(remaining, split, len(records), initial=len(finished), unit="video"):
                finished.append(predictor(records[index]))
                with (out / _JOURNAL).open("a", encoding="utf-8") as journal:
                    journal.write(json.dumps(finished[-1]) + "\n")
        return write_results(out, dataset, {split: [row for rows in finished for row in rows]})


def _weight_files(model: Path) -> list[Path]:
    return sorted([*model.glob("*.safetensors"), *model.glob(SAVED)])


def _read_journal(path: Path) -> list[list[Row]]:
    if not path.exists():
        return []
    # An interruption can leave the last line unfinished.
    lines = [line for line in path.read_text(encoding="utf-8").splitlines(keepends=True) if line.endswith("\n")]
    write_text(path, lines)
    return [json.loads(line) for line in lines]
