"""I3D, and going from a raw video to an answer."""

import json
import shutil
import zlib

import jax
import numpy as np
import pytest
import safetensors.numpy
import torch
from flax.traverse_util import flatten_dict

import vptsl_jax
from grounding_core.media.video import probe_video
from tests.grounding_core.clock_videos import shown_number, write_clock
from tests.shared import shared
from tests.vptsl_jax.tiny import WORDS, write_lines, write_srt
from vptsl_jax import features


def seeded_tensor(name, shape):
    """As the reference's weights were made."""
    x = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    if name.endswith("conv3d.weight"):
        return np.asarray(x * np.sqrt(2 / np.prod(shape[1:])), np.float32)
    return np.asarray(np.exp(0.1 * x) if name.endswith(("bn.weight", "running_var")) else 0.1 * x, np.float32)


@pytest.fixture(scope="module")
def tensors():
    shapes = flatten_dict(features._i3d_shapes(), sep=".")
    return {name: seeded_tensor(name, leaf.shape) for name, leaf in shapes.items()}


@pytest.fixture(scope="module")
def weights(tensors, tmp_path_factory):
    path = tmp_path_factory.mktemp("i3d") / "rgb_imagenet.safetensors"
    safetensors.numpy.save_file(tensors, path)
    return path


@pytest.fixture
def mean_colours(monkeypatch):
    """Stands in for the network, which takes seconds for each clip."""
    monkeypatch.setattr(features, "_describe", lambda params, clip: np.resize(clip.mean((0, 1), "f") / 255, 1024))


def test_i3d_matches_the_reference(tensors, tmp_path):
    reference = json.loads(shared("reference/vptsl/i3d.json").read_text())
    published = {name: tensors.get(name, np.zeros(shape, "f")) for name, shape in reference["shapes"].items()}
    assert {name: list(tensor.shape) for name, tensor in published.items()} == reference["shapes"]
    # The public file is older than torch's zip format.
    path = tmp_path / "rgb_imagenet.pt"
    torch.save(jax.tree.map(torch.from_numpy, published), path, _use_new_zipfile_serialization=False)
    pixels = 127.5 * (1 + np.random.RandomState(0).uniform(-1, 1, (16, 224, 224, 3)))
    feature = np.asarray(features._describe(features.read_i3d(path), pixels))
    assert np.linalg.norm(feature - reference["feature"]) < 1e-4 * np.linalg.norm(reference["feature"])


@pytest.mark.parametrize(
    ("frames", "expected"),
    [(40, [range(16), range(16, 32), range(24, 40)]), (16, [range(16)]), (3, [[0, 1] + [2] * 14])],
)
def test_a_clip_for_each_second_and_the_last_reaches_back(tmp_path, frames, expected):
    def at_16_fps(container, stream):
        stream.codec_context.framerate = 16

    times = [round(62.5 * n) for n in range(frames)]
    video = write_clock(tmp_path / "clock.mkv", milliseconds=times, size=(64, 64), prepare=at_16_fps)
    clips = list(features.read_clips(video, probe_video(video)))
    assert {clip.shape for clip in clips} == {(16, 224, 224, 3)}
    assert [list(map(shown_number, clip)) for clip in clips] == list(map(list, expected))


@pytest.mark.parametrize("axis", [0, 1])
def test_the_centre_is_cropped_and_not_squeezed(tmp_path, axis):
    def with_bars(picture):
        return np.concatenate([0 * picture, picture, 0 * picture], axis)

    video = write_clock(tmp_path / "clock.mp4", milliseconds=[0], size=(64, 64), first_number=165, stored=with_bars)
    assert shown_number(next(features.read_clips(video, probe_video(video)))[0]) == 165


def test_features_resume_after_an_interruption(weights, mean_colours, vptsl, refusal, tmp_path, monkeypatch):
    videos = [write_clock(tmp_path / name, first_number=n) for n, name in enumerate(["a.1.mp4", "b c.mkv"])]
    command, (first, second) = ("features", *videos, "--out", tmp_path / "out"), ("a.1.npy", "b c.npy")
    vptsl("features", videos[0], videos[0], "--weights", weights, "--out", tmp_path / "out")
    written = (tmp_path / "out" / first).stat().st_mtime_ns

    def interrupted(file, array):
        file.write(b"\x93NUMPY")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(np, "save", interrupted)
        vptsl(*command, "--weights", weights)
    assert not (tmp_path / "out" / second).exists()

    assert vptsl(*command, "--weights", weights).splitlines() == [str(tmp_path / "out" / n) for n in (first, second)]
    assert (tmp_path / "out" / first).stat().st_mtime_ns == written
    vectors = np.load(tmp_path / "out" / second)
    assert (vectors.shape, vectors.dtype) == ((3, 1024), np.float32) and not np.allclose(vectors[0], vectors[1])

    other = safetensors.numpy.load_file(weights) | {"Mixed_5c.b0.bn.bias": np.zeros(384, "f")}
    safetensors.numpy.save_file(other, tmp_path / "other.safetensors")
    assert "cannot be resumed, as weights was" in refusal(*command, "--weights", tmp_path / "other.safetensors")


def test_mistakes(weights, published, refusal, tmp_path):
    video, out, wrong = write_clock(tmp_path / "talk.mp4"), tmp_path / "out", tmp_path / "wrong.pt"

    def refused(*videos, weights=weights, out=out):
        return refusal("features", *videos, "--weights", weights, "--out", out)

    assert "at least one video" in refused()
    assert "would both be written to" in refused(video, shutil.copy(video, tmp_path / "Talk.mov"))
    assert "absent.mp4: no such file" in refused(video, tmp_path / "absent.mp4")
    assert "not a video" in refused(write_srt(tmp_path / "text.srt", WORDS))
    assert "no folder of features" in refused(video, out=tmp_path)
    assert "wrong.pt: no such file" in refused(video, weights=wrong)
    assert "Conv3d_1a_7x7" in refused(video, weights=published["bert"][1] / "model.safetensors")
    for content in (b"", b"hello", b"<!DOCTYPE html>", b"version https://git-lfs"):
        wrong.write_bytes(content)
        assert "wrong.pt: damaged" in refused(video, weights=wrong)
    torch.save(torch.nn.Linear(1, 1), wrong)
    assert "not a file of plain tensors" in refused(video, weights=wrong)
    torch.save({"epoch": 3, "model": {}}, wrong)
    assert "state_dict alone" in refused(video, weights=wrong)
    assert not out.exists()


def test_from_a_raw_video_to_an_answer(weights, published, mean_colours, vptsl, refusal, tmp_path, monkeypatch):
    video, subtitles = write_clock(tmp_path / "talk.mp4"), write_srt(tmp_path / "talk.srt", WORDS[:2])
    (stored,) = vptsl_jax.extract_features([video], weights, tmp_path / "features")
    line = {"subtitles_path": "talk.srt", "features_path": "features/talk.npy", "query": "crop?", "spans": [0, 2]}
    data, run = write_lines(tmp_path / "talk.jsonl", [line]), tmp_path / "run"
    settings = ("--model", published["bert"][1], "--min-steps", 1, "--visual-width", 8, "--training.no-remat")
    vptsl("train", "vptsl-finetune", "--data", data, "--out", run, "--no-cue-head", "--recut", 0, *settings)

    ask = ("crop?", "--model", run, "--json")
    expected = vptsl("ask", subtitles, *ask, "--features", stored)
    assert vptsl("ask", video, *ask, "--i3d-weights", weights) == expected
    assert "or a video and --i3d-weights" in refusal("ask", video, *ask)
    np.save(tmp_path / "narrow.npy", np.zeros((3, 7)))
    assert "width 7, but the model takes 1024" in refusal("ask", video, *ask, "--features", tmp_path / "narrow.npy")

    # From here on the features must come from the cache.
    monkeypatch.delattr(features, "read_clips")
    answer = vptsl_jax.load(run, i3d_weights=weights).ask("crop?", video)
    assert answer.logits[0].tolist() == expected[0]["logits"]["start"]
    moved = subtitles.rename(tmp_path / "elsewhere.srt")
    assert "has no subtitle track" in refusal("ask", video, *ask, "--i3d-weights", weights)
    assert vptsl("ask", video, *ask, "--i3d-weights", weights, "--subtitles", moved) == expected
