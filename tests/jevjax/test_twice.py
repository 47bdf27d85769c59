"""On generated videos in which a square comes twice. Primed readouts learn the squares within seconds."""

import json


def test_both_occurrences_are_found(command, tmp_path):
    command("train", "videojev-subtitles", "--primed-readouts", "--epochs", 1, "--out", tmp_path)
    metrics = json.loads((tmp_path / "metrics.json").read_text())["test"]["by"]["answer in"]
    assert metrics["frames, twice"]["mAP@0.5"] >= 75, "finding one of the two gives 50"
