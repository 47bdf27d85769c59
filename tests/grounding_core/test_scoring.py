import json
import subprocess
import sys

import pytest

from grounding_core.errors import InputError
from grounding_core.scoring import score_files
from grounding_data.jsonl import read_labels, read_splits
from tests.data.files import write
from tests.shared import shared

LABELS = [
    {"id": 1, "video_key": "v", "query": "when?", "spans": [[0, 4]], "split": "test"},
    {"id": 2, "video_key": "w", "query": "which?", "options": ["a", "b"], "answer_index": 1},
]
PREDICTIONS = [{"id": "1", "interval": [0, 2]}, {"id": 2.0, "answer_index": 1}]


def test_qvhighlights_gives_the_official_figures():
    folder = shared("data/qvhighlights")
    metrics = score_files(folder / "sample_val_preds.jsonl", str(folder / "highlight_val_release.jsonl"))
    official = json.loads((folder / "sample_val_preds_metrics_raw.json").read_text())["brief"]
    for name in ["R1@0.5", "R1@0.7", "mAP", "mAP@0.5", "mAP@0.75"]:
        assert round(metrics[name], 2) == official[f"MR-full-{name}"]
        assert metrics["ci95"][name][0] < metrics[name] < metrics["ci95"][name][1]


def test_nextqa_gives_the_published_figures_by_file_or_by_name():
    predictions = shared("data/nextqa/HGA-bert-ft-h256-val.json")
    metrics = score_files(predictions, str(shared("data/nextqa/val.csv")))
    assert round(metrics["accuracy"], 2) == 49.74
    by_type = {name: round(group["accuracy"], 2) for name, group in metrics["by"]["type"].items()}
    assert by_type == {"causal": 46.26, "temporal": 50.74, "descriptive": 59.33}
    assert score_files(predictions, "nextqa", data_dir=shared("data")) == metrics


@pytest.mark.parametrize("name", ["lines.jsonl", "list.json"])
def test_our_own_files(tmp_path, name):
    metrics = score_files(write(tmp_path / name, PREDICTIONS), str(write(tmp_path / "labels.jsonl", LABELS)))
    assert (metrics["n"], metrics["mIoU"], metrics["R1@0.5"], metrics["accuracy"]) == (2, 50, 100, 100)


def test_one_split_of_our_labels(tmp_path):
    predictions, labels = write(tmp_path / "p.jsonl", PREDICTIONS[:1]), str(write(tmp_path / "labels.jsonl", LABELS))
    assert score_files(predictions, labels, split="test")["n"] == 1
    with pytest.raises(InputError, match=r"p\.jsonl against .*labels\.jsonl: no prediction for id 2$"):
        score_files(predictions, labels)


def test_a_runs_predictions_are_scored_a_split_at_a_time(tmp_path):
    item = {"video_id": "v", "question": "How?", "answer_start_second": 0, "answer_end_second": 4, "video_length": 9}
    write(tmp_path / "medvidqa/test.json", [item])
    labels = str(write(tmp_path / "medvidqa/val.json", [item]))
    rows = [{"id": "v_0", "interval": [0, end], "split": split} for end, split in [(1, "validation"), (2, "test")]]
    both, one = write(tmp_path / "both.jsonl", rows), write(tmp_path / "one.jsonl", rows[:1])
    assert score_files(both, "medvidqa", data_dir=tmp_path)["mIoU"] == 50
    assert score_files(one, "medvidqa", data_dir=tmp_path)["mIoU"] == 25
    assert score_files(both, labels, split="validation")["mIoU"] == 25
    with pytest.raises(InputError, match="give --split validation or test"):
        score_files(both, labels)


def test_labels_converted_from_a_benchmark_are_read_as_ours(tmp_path):
    kept = {"qid": 9, "vid": "v", "duration": 9, "relevant_windows": [[7, 8]]}
    labels = write(tmp_path / "labels.jsonl", [LABELS[0] | kept])
    assert score_files(write(tmp_path / "p.jsonl", PREDICTIONS[:1]), str(labels))["mIoU"] == 50


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"id": 2, "interval": [0, float("nan")]}, "a malformed or non-finite `interval`"),
        ({"qid": 2, "pred_relevant_windows": []}, "needs a `qid`, and at least one"),
        ({"interval": [0, 1]}, "not a prediction"),
        ([0, 1], "not a prediction"),
    ],
)
def test_a_faulty_prediction_is_refused_with_its_line(tmp_path, row, message):
    with pytest.raises(InputError, match=rf"p\.jsonl:2: {message}"):
        score_files(write(tmp_path / "p.jsonl", [PREDICTIONS[0], row]), str(write(tmp_path / "l.jsonl", LABELS)))


SCORE_LIGHTLY = """
import sys, pathlib
import grounding_core.datasets
assert "numpy" not in sys.modules
from grounding_core.scoring import score_files
score_files(pathlib.Path(sys.argv[1]), sys.argv[2])
assert not {"tensorflow_datasets", "jax"} & set(sys.modules)
"""


def test_scoring_loads_neither_tfds_nor_jax(tmp_path):
    predictions = write(tmp_path / "p.jsonl", [{"id": "v_0", "interval": [0, 1]}])
    labels = write(tmp_path / "charades.txt", "v 0 1##a person sits.")
    subprocess.run([sys.executable, "-c", SCORE_LIGHTLY, predictions, labels], check=True)


@pytest.mark.parametrize(("split", "count"), [("train", 18), ("train", 20), ("validation", 2), ("validation", 20)])
def test_a_file_without_splits_is_scored_as_it_was_predicted(tmp_path, split, count):
    lines = [{"id": str(number), "video_key": str(number), "query": "?", "spans": [0, 4]} for number in range(20)]
    labels = write(tmp_path / "labels.jsonl", lines)
    records = read_splits(labels, [split], None, hold_out=True)[split] if count < 20 else read_labels(labels)
    rows = [{"id": record.key, "interval": [0, 2], "split": split} for record in records]
    metrics = score_files(write(tmp_path / "predictions.jsonl", rows), str(labels), split=split)
    assert (metrics["n"], metrics["mIoU"]) == (count, 50)
