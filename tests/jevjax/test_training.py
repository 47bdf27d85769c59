import dataclasses
import json

import jax
import numpy as np
import pytest

import jevjax
from grounding_core.sharding import local_mesh, place
from jevjax import feature_cache
from jevjax.recipes import RECIPES
from jevjax.task import VideoJevTask
from tests.grounding_core.clock_videos import write_clock


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("own"), []
    for number, span in enumerate([[0, 1], [2, 3]]):
        video = {"video_path": write_clock(folder / f"{number}.mp4", first_number=99 * number).name}
        choice = {"query": "Which?", "options": ["red", "blue"], "answer_index": number, "spans": span}
        lines += [video | {"query": "the red square", "spans": span}, video | choice]
    (folder / "labels.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder / "labels.jsonl"


def finetune(command, labels, out, *more):
    quick = "--min-steps", 4, "--training.validations", 1, "--training.no-remat"
    command("train", "videojev-finetune", "--data", labels, "--out", out, *quick, *more)
    return json.loads((out / "metrics.json").read_text())


def test_from_a_plain_folder_to_an_export(command, labels, tmp_path, monkeypatch):
    watched, read = [], feature_cache.read_frames
    monkeypatch.setattr(feature_cache, "read_frames", lambda *inputs: watched.append(inputs) or read(*inputs))
    metrics = finetune(command, labels, tmp_path / "run", "--model", "demo", "--pack", "--sampling.fps", 4)
    assert list(metrics) == ["train"] and metrics["train"]["n"] == 4
    assert len(watched) == 2, "a video was read twice"

    command("evaluate", "--model", tmp_path / "run", "--data", labels, "--out", tmp_path / "again")
    assert json.loads((tmp_path / "again/metrics.json").read_text())["all"] == metrics["train"]
    assert json.loads((tmp_path / "again/config.json").read_text())["fps"] == 4
    assert command("score", tmp_path / "run/predictions.jsonl", labels, "--json")["mIoU"] == metrics["train"]["mIoU"]

    command("export", tmp_path / "run", tmp_path / "export")
    run, export = (
        command("ask", labels.with_name("0.mp4"), "it", "--model", tmp_path / name, "--json")
        for name in ("run", "export")
    )
    np.testing.assert_allclose(export[0]["logits"], run[0]["logits"], atol=0.1)
    assert "labels.jsonl" in (card := (tmp_path / "export/README.md").read_text()) and str(labels.parent) not in card


def test_lora_from_a_checkpoint_moves_only_the_linear_maps(command, labels, checkpoint, model, tmp_path):
    finetune(command, labels, tmp_path / "run", "--model", checkpoint, "--lora.rank", 2, "--lora.learning-rate", 1e-2)
    command("export", tmp_path / "run", tmp_path / "export")
    moved = jax.tree.map(lambda *pair: not np.array_equal(*pair), model.params, jevjax.load(tmp_path / "export").params)
    language, attention = moved["language"], moved["language"]["last"]["attention"]
    assert attention["self_attn"]["q_proj"]["weight"] and language["periods"]["deltas"]["mlp"]["up_proj"]["weight"]
    assert not any(jax.tree.leaves([moved["vision"], language["embed_tokens"], attention["input_layernorm"]]))


def test_the_stages_and_the_readout_tokens(checkpoint):
    task = VideoJevTask(dataclasses.replace(RECIPES["videojev-4b"], model="demo"))
    assert [(stage.videos, stage.learning_rates, stage.loss.soft_iou_weight) for stage in task.stages] == [
        ((0, 0.3), {"head": 3e-4}, 0),
        ((0.3, 1), {"language": 5e-6, "head": 1e-4}, 2),
    ]
    params = task.initial_parameters(place(task.parameter_shapes(), local_mesh()))
    words, ids = np.asarray(params["language"]["embed_tokens"]["weight"]), task._description.tokenizer.token_to_id
    for readout in ("<|decide|>", "<|option_end|>"):
        np.testing.assert_array_equal(words[ids(readout)], words[ids("<|im_end|>")])
    continued = VideoJevTask(dataclasses.replace(RECIPES["videojev-4b"], model=str(checkpoint)))
    assert [(stage.name, stage.videos) for stage in continued.stages] == [("joint", (0, 1))]
