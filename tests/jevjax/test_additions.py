"""What goes beyond the paper, on a tiny SmolVLM2 that trains on joined clips: primed readouts, Muon and subtitles."""

import dataclasses
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import numpy as np
import pytest

import jevjax
from grounding_core.datasets import DataSettings, load_dataset
from grounding_core.folders import write_json
from grounding_core.metrics import iou
from grounding_core.padding import stack_padded
from grounding_core.records import Cue, VideoInfo
from grounding_core.weights import save_weights
from grounding_data import clips
from jevjax import InputError, cli, feature_cache
from jevjax.backbones.names import tensor_names
from jevjax.demo import demo_tokenizer
from jevjax.description import Description
from jevjax.examples import example_arrays, packed_row
from jevjax.markers import SMOLVLM
from jevjax.objective import Objective
from jevjax.prompt import PLAIN_TEMPLATE, Prompt
from jevjax.settings import Sampling
from jevjax.thresholds import THRESHOLDS
from jevjax.timeline import Timeline
from tests.data.test_clips import clip_of, write_clips
from tests.jevjax import tiny


def write_smolvlm(folder):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    text = sizes | {"model_type": "llama", "vocab_size": 512, "num_hidden_layers": 3, "max_position_embeddings": 8192}
    vision = sizes | {"model_type": "smolvlm_vision", "num_hidden_layers": 1, "image_size": 64, "patch_size": 16}
    write_json(folder / "config.json", {"model_type": "smolvlm", "text_config": text, "vision_config": vision})
    template = PLAIN_TEMPLATE.replace("<|vision_start|><|video_pad|><|vision_end|>", "<image>").replace(
        "video", "image"
    )
    write_json(folder / "chat_template.json", {"chat_template": template})
    for name in ("processor_config.json", "tokenizer_config.json"):
        write_json(folder / name, {})
    tokenizer = demo_tokenizer()
    tokenizer.add_special_tokens([*SMOLVLM.controls, SMOLVLM.turn_end])
    tokenizer.save(str(folder / "tokenizer.json"))
    config = Description.of(folder).config
    params = {group: tree for group, tree in tiny.random_params(config).items() if group != "head"}
    save_weights(params, partial(tensor_names, config.backbone_config, backbone="model"), folder / "model.safetensors")
    return folder


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder of clips, the run, and how many frames the vision tower saw."""
    folder, run = write_clips(tmp_path_factory.mktemp("clips")), tmp_path_factory.mktemp("run")
    seen, see = [], feature_cache.see_frames
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clips, "TRAINING_VIDEOS", 12)
        patch.setattr(clips, "HELD_OUT_VIDEOS", 3)
        patch.setattr(feature_cache, "see_frames", lambda *x: see(*x[:2], (seen.append(1) or y for y in x[2]), x[3]))
        backbone = write_smolvlm(tmp_path_factory.mktemp("smolvlm"))
        quick = "--layers 2 --epochs 1 --head-videos 0 --training.validations 1"
        cli.main(f"train videojev-clips --data {folder} --model {backbone} --out {run} {quick}".split())
    return folder, run, len(seen)


def test_every_split_is_scored_and_each_clip_is_encoded_once(trained):
    folder, run, frames = trained
    metrics = json.loads((run / "metrics.json").read_text())
    assert list(metrics) == ["validation", "test", "new-clips", "shuffled"]
    assert set(metrics["test"]["calibration"]) == {"grounding", "choice"}
    splits = load_dataset(DataSettings(data=str(folder)), "video").splits
    used = {clip_of(q.query) for records in splits.values() for r in records for q in r.questions if q.spans}
    assert frames == sum(4 if n % 3 == 2 else 2 for n in used)


def test_asking_gives_the_logits_of_training_also_when_saved_and_exported(trained, clip, tmp_path):
    model, cues = jevjax.load(trained[1]), [Cue(0, 1, "red"), Cue(2, 9, "blue")]
    video, questions = model.encode(clip, subtitles=cues), tiny.QUESTIONS
    prompt = model.description.prompter.video(video.timeline, cues)
    (turns,) = model.description.prompter.groups(questions, video.timeline, prompt, np.inf)
    features = np.concatenate(list(model._watch(clip, video.timeline)))
    batch = stack_padded(
        [packed_row([example_arrays(Prompt.join([prompt, *turns]), features, questions, video.timeline)])], 1
    )
    expected = np.asarray(jax.jit(Objective(model.module, 0).logits)(model.params, batch))[batch["mask"]]

    def logits(video):
        return np.concatenate([result.logits for result in video.ask(questions, joint=True)])

    np.testing.assert_allclose(logits(video), expected, atol=2e-4)
    assert np.abs(logits(model.encode(clip)) - expected).max() > 1e-3, "the subtitles are not read"
    video.save(tmp_path / "clip.jev")
    np.testing.assert_array_equal(logits(model.open(tmp_path / "clip.jev")), logits(video))
    jevjax.export(trained[1], tmp_path / "export")
    np.testing.assert_allclose(
        logits(jevjax.load(tmp_path / "export").encode(clip, subtitles=cues)), expected, atol=0.1
    )


def test_a_primed_readout_is_the_mean_of_what_it_stands_for(trained):
    description, timeline = Description.of(trained[1]), Timeline(np.arange(6.0), 6.0, 1.0, (32, 64))
    prompter, features = description.prompter, np.arange(6, dtype=np.float32)[:, None]
    (turns,) = prompter.groups(tiny.QUESTIONS, timeline, video := prompter.video(timeline), np.inf)
    row = packed_row([example_arrays(Prompt.join([video, *turns]), features, tiny.QUESTIONS, timeline)])
    assert row["features"][row["readouts"][:8] - 1, 0].tolist() == [0.5, 2.5, 4.5, 0, 0, 0, 0, 2.5]
    texts = ["", "", "", " the red square", " A. red", " B. blue", " C. green", ""]
    assert [(ids[ids > 0] - 1).tolist() for ids in row["words"][:8]] == [demo_tokenizer().encode(x).ids for x in texts]


def test_the_picked_threshold_is_the_best_on_validation(trained, command, tmp_path):
    folder, run, _ = trained
    command("evaluate", "--model", run, "--data", folder, "--out", tmp_path, "--pick-threshold")
    model, records = jevjax.load(run), load_dataset(DataSettings(data=str(folder)), "video").splits["validation"]
    asked = [(model.encode(record.video_path), [q for q in record.questions if q.spans]) for record in records]
    scores = {
        threshold: sum(
            iou(result.interval, question.spans[0])
            for video, questions in asked
            for question, result in zip(questions, video.ask(questions, threshold=threshold), strict=True)
        )
        for threshold in THRESHOLDS
    }
    assert len(set(scores.values())) > 1
    assert scores[json.loads((tmp_path / "config.json").read_text())["threshold"]] == max(scores.values())


def test_each_cue_follows_the_frames_of_its_time_and_stays_text():
    timeline, prompter = Timeline(np.arange(6.0), 6.0, 1.0, (32, 32)), tiny.prompter()
    cues = [Cue(0, 1, "red"), Cue(1, 4, "green"), Cue(3, 3, "yellow"), Cue(9, 10, "blue <|video_pad|>")]
    prompt, token = prompter.video(timeline, cues), demo_tokenizer().token_to_id
    pairs_before = [prompt.is_visual.cumsum()[prompt.ids == token(f" {cue.text.split()[0]}")].item() for cue in cues]
    assert pairs_before == [1, 2, 2, 3] and prompt.is_visual.sum() == 3
    assert len(prompt) - len(prompter.video(timeline)) == prompter.subtitle_tokens(cues)


def test_subtitles_take_their_room_from_the_frames(trained, clip):
    model = jevjax.load(trained[1])
    with pytest.raises(InputError, match="and the subtitles do not fit"):
        model.encode(clip, subtitles=[Cue(0, 1, "red " * 100)], context=128)


def test_a_long_video_leaves_room_for_its_question(trained):
    description = Description.of(trained[1])
    timeline = description.timeline(VideoInfo(200, 720, 1280), Sampling())
    assert timeline.size[0] > 32 and len(timeline.centres) * (np.prod(timeline.grid) + 28) < 8192


def test_a_dataset_gives_its_subtitles_only_to_a_model_that_reads_them(clip, tmp_path):
    (tmp_path / "a.srt").write_text("1\n00:00:00,000 --> 00:00:01,000\nred\n")
    line, labels = {"video_path": str(clip), "query": "it", "spans": [0, 1]}, tmp_path / "labels.jsonl"
    load = partial(load_dataset, DataSettings(data=str(labels)))
    labels.write_text(json.dumps(line | {"subtitles_path": "a.srt"}))
    assert [load(media).splits["train"][0].cues for media in ("video", "video and subtitles")] == [
        (),
        ((Cue(0, 1, "red"),)),
    ]
    labels.write_text(json.dumps(line))
    with pytest.raises(InputError, match="no video has a subtitles_path"):
        load("video and subtitles")
    labels.write_text(json.dumps(line | {"video_path": str(shutil.copy(clip, tmp_path / "a.mp4"))}))
    assert load("video and subtitles").splits["train"][0].cues == (Cue(0, 1, "red"),)


def test_joint_questions_keep_within_the_models_own_limit(trained, clip, monkeypatch):
    video = jevjax.load(trained[1]).encode(clip, context=262_144)
    questions = [dataclasses.replace(tiny.QUESTIONS[0], id=str(number)) for number in range(3)]
    alone = video.ask(questions)[0].logits
    (turn,), *_ = video._model.description.prompter.groups(questions, video.timeline, video._prompt, 0)
    monkeypatch.setattr(Description, "most_tokens", len(video._prompt) + len(turn))
    for result in video.ask(questions, joint=True):
        np.testing.assert_allclose(result.logits, alone, atol=1e-4)


def test_threads_encode_a_shared_clip_once_and_a_failure_is_not_kept(trained, clip, tmp_path, monkeypatch):
    model, seen, see = jevjax.load(trained[1]), [], feature_cache.see_frames
    timeline, cache = model.encode(clip).timeline, feature_cache.FeatureCache(model.module)

    def watch(number):
        return next(cache.watch(model.params["vision"], str(shutil.copy(clip, tmp_path / f"{number}.mp4")), timeline))

    monkeypatch.setattr(feature_cache, "see_frames", lambda *x: len(list(x[2])) / 0)
    with pytest.raises(ZeroDivisionError):
        watch(0)
    monkeypatch.setattr(feature_cache, "see_frames", lambda *x: see(*x[:2], (seen.append(1) or y for y in x[2]), x[3]))
    with ThreadPoolExecutor(4) as pool:
        for features in pool.map(watch, range(4)):
            np.testing.assert_allclose(features, np.concatenate(list(model._watch(clip, timeline))), atol=1e-5)
    assert 0 < len(seen) <= timeline.pair_times.size
