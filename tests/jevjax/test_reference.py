"""Against the outputs of the official PyTorch code."""

import json
from functools import cache, partial

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

import jevjax
from grounding_core.media.video import probe_video
from grounding_core.padding import pad_to
from grounding_core.records import Question
from jevjax.description import Description
from jevjax.losses import decision_loss
from jevjax.prompt import Prompt
from jevjax.results import grounding_results
from jevjax.settings import Sampling
from jevjax.timeline import FrameRules, Timeline, frame_size
from jevjax.watching import watch
from tests.shared import shared

CASES = [
    *("dense_exact", "dense_downscale", "dense_odd", "dense_vfr", "dense_vfr_mkv", "dense_capped", "dense_one_frame"),
    *("dense_two_frames", "dense_uneven_size", "dense_two_groups", "dense_fps4", "dense_lossless"),
    *("moe_exact", "moe_odd", "moe_vfr", "moe_lossless", "moe_downscale"),
]


def reference(name):
    return shared(f"reference/videojev/{name}")


@cache
def stored(name):
    return json.loads(reference(f"{name}.json").read_text())


def named(kind, name):
    return next(case for case in stored("cases")[kind] if case["name"] == name)


def ask_arguments(case, folder):
    (folder / "questions.jsonl").write_text("".join(json.dumps(question) + "\n" for question in case["questions"]))
    settings = [(f"--{name}", case[name]) for name in ("fps", "max_frames", "context", "threshold") if case[name]]
    inputs = (
        reference(case["video"]),
        "--model",
        reference(case["checkpoint"]),
        "--questions",
        folder / "questions.jsonl",
    )
    return "ask", *inputs, "--json", *(part for setting in settings for part in setting)


def laid_out(case):
    description = Description.of(reference(case["checkpoint"]))
    sampling = Sampling(fps=case["fps"], max_frames=case["max_frames"], context=case["context"])
    timeline = description.timeline(probe_video(reference(case["video"])), sampling)
    questions = [Question(q["id"], q["query"], options=tuple(q.get("options", ()))) for q in case["questions"]]
    video = description.prompter.video(timeline)
    groups = description.prompter.groups(questions, timeline, video, sampling.context)
    return timeline, [Prompt.join([video, *turns]) for turns in groups]


def test_no_case_is_left_out():
    assert sorted(CASES) == sorted(case["name"] for case in stored("cases")["cases"])


@pytest.mark.parametrize("name", CASES)
def test_tokens_and_timeline(name):
    case = named("cases", name)
    timeline, prompts = laid_out(case)
    np.testing.assert_allclose(timeline.frame_times, case["frame_times"], atol=1e-9)
    np.testing.assert_allclose(timeline.bounds, case["score_bounds"], atol=1e-9)
    for prompt, group in zip(prompts, case["groups"], strict=True):
        ids = [id for run in group["input_ids"] for id in ([run] if isinstance(run, int) else [run[0]] * run[1])]
        assert prompt.ids.tolist() == ids
        readouts = [*group["decide_positions"], *(place for places in group["option_positions"] for place in places)]
        assert np.flatnonzero(prompt.is_readout).tolist() == sorted(readouts)


@pytest.mark.parametrize("mode", ["joint", "independent"])
@pytest.mark.parametrize("name", CASES)
def test_ask(name, mode, command, tmp_path):
    case = named("cases", name)
    results = command(*ask_arguments(case, tmp_path), *["--joint"] * (mode == "joint"))
    for result, expected in zip(results, case[mode], strict=True):
        assert (result["id"], result["task"], result["frame_size"]) == (
            expected["id"],
            expected["task"],
            case["resized_hw"],
        )
        for values in ("logits", "probabilities"):
            np.testing.assert_allclose(result[values], expected[values], rtol=0, atol=case["logit_tolerance"])
        if np.abs(np.subtract(result["logits"], expected["logits"])).max() < expected["stable_within"]:
            for field in {"interval", "answer", "answer_index"} & set(expected):
                assert result[field] == pytest.approx(expected[field], abs=1e-9)


def test_inner_values():
    case, inner, model = (
        named("cases", "dense_exact"),
        np.load(reference("dense_exact.npz")),
        jevjax.load(reference("dense")),
    )
    timeline, (prompt,) = laid_out(case)
    features = np.concatenate(list(watch(model.module, model.params["vision"], reference(case["video"]), timeline)))
    np.testing.assert_allclose(features, inner["visual_features"], atol=1e-4)
    np.testing.assert_array_equal(prompt.positions.T, inner["position_ids"].reshape(3, -1))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("video_does_not_fit", "--context"),
        ("one_option", "two options"),
        ("blank_query", "blank"),
        ("repeated_id", "id"),
        ("no_questions", "no questions"),
        ("threshold_one", "threshold"),
    ],
)
def test_errors(name, cause, refusal, tmp_path):
    assert cause in refusal(*ask_arguments(named("errors", name), tmp_path))


@pytest.mark.parametrize("name", ["question_does_not_fit", "control_token"])
def test_what_only_the_official_code_refuses(name, command, tmp_path):
    case = named("errors", name)
    (result,) = command(*ask_arguments(case, tmp_path))
    assert len(result["logits"]) == np.ceil(probe_video(reference(case["video"])).duration)


def test_sizes():
    for case in stored("size_cases"):
        size = frame_size(case["frames"], *case["source_hw"], Sampling(context=case["context"]), FrameRules())
        assert list(size) == case["resized_hw"], case


def test_decoding():
    assert len(stored("decode_cases")) == 300
    for case in stored("decode_cases"):
        timeline = Timeline(np.array(case["frame_times"]), case["duration"], 2.0, (32, 32))
        logits = [np.array(case["logits"], np.float32)]
        (result,) = grounding_results([Question("0", "?")], logits, timeline, case["threshold"], case["smooth"], 1)
        ours = {"centres": timeline.centres, "bounds": timeline.bounds} | vars(result)
        for field in ("centres", "bounds", "raw_interval", "interval"):
            np.testing.assert_allclose(ours[field], case[field], rtol=0, atol=1e-9, err_msg=str(case))


def test_losses():
    @jax.jit
    @partial(jax.value_and_grad, has_aux=True)
    def mean_loss(*inputs):
        loss = decision_loss(*inputs)
        return loss.total / jax.numpy.maximum(loss.count, 1), loss

    assert len(stored("loss_cases")) == 30
    for case in stored("loss_cases"):
        tables = [
            pad_to(np.array(case[name], np.float32), 16, 128) for name in ("logits", "labels", "durations", "mask")
        ]
        is_choice = pad_to(np.array(case["tasks"]) == 1, 16)
        (mean, loss), gradient = mean_loss(*tables[:3], tables[3] > 0, is_choice, case["soft_iou_weight"])
        assert mean == pytest.approx(case["loss"], rel=1e-5, abs=1e-6)
        assert loss.count == sum(case["task_counts"])
        np.testing.assert_allclose(gradient, pad_to(np.array(case["gradient"]), 16, 128), atol=1e-6)


@pytest.mark.parametrize("name", ["dense", "moe"])
def test_export_gives_back_the_checkpoint(name, command, tmp_path):
    def tensors(folder):
        return {name: x for file in folder.glob("*.safetensors") for name, x in load_file(file).items()}

    source, out = reference(name), tmp_path / "export"
    command("export", source, out)
    ours, theirs = tensors(out), tensors(source)
    assert (
        ours.keys()
        == theirs.keys()
        == json.loads((out / "model.safetensors.index.json").read_text())["weight_map"].keys()
    )
    for name, tensor in theirs.items():
        np.testing.assert_array_equal(ours[name], tensor, strict=True)
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json", "processor_config.json"):
        assert json.loads((out / file).read_text()) == json.loads((source / file).read_text())
    assert (out / "chat_template.jinja").read_text() == (source / "chat_template.jinja").read_text()


def test_a_plain_folder_gets_the_official_readout_ids(tmp_path):
    Description.of(reference("base")).write(tmp_path, Sampling())
    ours, official = json.loads((tmp_path / "config.json").read_text()), stored("dense/config")
    assert all(ours[name] == official[name] for name in ours.keys() - {"backbone_config"})
