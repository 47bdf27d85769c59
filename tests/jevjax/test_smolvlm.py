"""SmolVLM2's published weights against transformers, from the pixels and the text to the readouts' states."""

import dataclasses

import jax
import numpy as np
import pytest
import torch
import transformers

from grounding_core.errors import InputError
from grounding_core.hub import model_folder
from grounding_core.records import Question, VideoInfo
from grounding_core.sharding import local_mesh, place
from jevjax.checkpoint import read_weights
from jevjax.description import Description
from jevjax.model import VideoJev, parameter_shapes
from jevjax.reader import Reader
from jevjax.settings import Sampling
from jevjax.watching import see_frames

QUESTION = Question("0", "a dog runs", options=("A. yes", "B. no"))


@pytest.fixture(scope="module")
def folder():
    try:
        return model_folder("HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    except InputError as error:
        pytest.skip(str(error))


def test_the_published_weights(folder):
    description, side = Description.of(folder), 192
    shapes = {group: parameter_shapes(description.config)[group] for group in ("vision", "language")}
    module, params = VideoJev(description.config), read_weights(folder, description, place(shapes, local_mesh()))
    timeline = description.timeline(VideoInfo(2.0, side, side), Sampling())
    pictures = np.random.default_rng(0).integers(256, size=(2, 6, 6, 3), dtype=np.uint8).repeat(32, 1).repeat(32, 2)
    video = description.prompter.video(timeline)
    turn = description.prompter.turn(QUESTION, timeline, video, first=True)
    features = list(see_frames(module, params["vision"], pictures.repeat(2, axis=0), timeline))
    (states,) = Reader.of_video(module, params, video, iter(features), lambda _: None)._read_each([turn])

    image = f"<fake_token_around_image><global-img>{'<image>' * 9}<fake_token_around_image>"
    decide, end = "<|reserved_special_token_0|>", "<|reserved_special_token_1|>"
    text = (
        f"<|im_start|>User:<0.2 seconds>{image}<1.2 seconds>{image}\nTask: single-choice video question answering\n"
        f"Question: a dog runs\nOptions:\nA. yes{end}\nB. no{end}\n{decide}<end_of_utterance>\n"
    )
    ids = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt").input_ids
    np.testing.assert_array_equal(np.concatenate([video.ids, turn.ids]), ids[0])
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32).eval()
    model.text_model.layers[-1].mlp.forward = torch.zeros_like
    pixels = torch.tensor(pictures / 127.5 - 1).float().permute(0, 3, 1, 2)[None]
    with torch.inference_mode():
        seen, read = model.get_image_features(pixels).pooler_output, model(ids, pixel_values=pixels).last_hidden_state

    for ours, theirs in [
        (np.concatenate(features), np.concatenate(list(seen)).reshape(-1, 576)),
        (states, read[0, len(video) :][turn.is_readout].numpy()),
    ]:
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max())


def test_fewer_layers_are_the_first_ones(folder):
    description = dataclasses.replace(Description.of(folder), layers=2)
    shapes = {group: parameter_shapes(description.config)[group] for group in ("vision", "language")}
    params = read_weights(folder, description, place(shapes, local_mesh()))
    assert [len(x) for x in jax.tree.leaves(params["language"]["periods"])] == [1] * 9
    with pytest.raises(InputError, match="has 30 layers, not 31"):
        _ = dataclasses.replace(description, layers=31).config
