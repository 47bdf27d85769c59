"""Our side of the VideoJev rows, through the `Reader` that `encode` and `ground` use."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.jax_side import random_params, training
from benchmarks.measuring import Setting, Work
from benchmarks.videojev_inputs import Inputs, backbone
from grounding_core.padding import stack_padded
from jevjax.backbones.config import BackboneConfig, RopeConfig, TextConfig, VisionConfig
from jevjax.backbones.names import tensor_names
from jevjax.costs import language_flops, video_flops
from jevjax.examples import example_arrays, packed_row
from jevjax.model import VideoJev, VideoJevConfig, parameter_shapes
from jevjax.objective import Objective
from jevjax.prompt import Prompt
from jevjax.reader import Reader
from jevjax.watching import see_frames


def config_of(values: dict[str, Any]) -> VideoJevConfig:
    text = {name: value for name, value in values["text_config"].items() if name != "num_hidden_layers"}
    rope = text["rope_parameters"] | {"mrope_section": tuple(text["rope_parameters"]["mrope_section"])}
    text |= {"layer_types": tuple(text["layer_types"]), "rope_parameters": RopeConfig(**rope)}
    parts: dict[str, Any] = {
        "text_config": TextConfig(**text),
        "vision_config": VisionConfig(**values["vision_config"]),
    }
    return VideoJevConfig(backbone_config=BackboneConfig(**values | parts))


class _Asking:
    def __init__(self, setting: Setting, **sizes: int) -> None:
        self.inputs, self.config = Inputs(**sizes), config_of(backbone(setting)())
        self.module = VideoJev(self.config, np.dtype(setting.dtype))
        self.params = random_params(
            parameter_shapes(self.config), partial(tensor_names, self.config.backbone_config), setting.dtype
        )

    def encode(self) -> Reader:
        features = see_frames(self.module, self.params["vision"], self.inputs.frames, self.inputs.timeline)
        return Reader.of_video(self.module, self.params, self.inputs.video, features, lambda tokens: None)

    def ask(self, reader: Reader) -> np.ndarray:
        counts = [len(self.inputs.timeline.centres)] * len(self.inputs.questions)
        return np.concatenate(reader.logits([Prompt.join(self.inputs.turns)], counts))


def first(setting: Setting, **sizes: int) -> Work:
    asking = _Asking(setting, **sizes)
    inputs = asking.inputs
    flops = video_flops(asking.config.backbone_config, inputs.timeline, len(inputs.video) + sum(map(len, inputs.turns)))
    return Work([lambda: asking.ask(asking.encode())], flops=flops)


def next_question(setting: Setting, **sizes: int) -> Work:
    asking = _Asking(setting, **sizes)
    flops = language_flops(
        asking.config.backbone_config.text_config, len(asking.inputs.turns[0]), len(asking.inputs.video)
    )
    return Work([partial(asking.ask, asking.encode())], flops=flops)


def train(setting: Setting, **sizes: int) -> Work:
    inputs, config = Inputs(**sizes), config_of(backbone(setting)(layers=8))
    text, prompt = config.backbone_config.text_config, Prompt.join([inputs.video, *inputs.turns])
    row = packed_row([example_arrays(prompt, inputs.features(text.hidden_size), inputs.questions, inputs.timeline)])
    shapes = {group: parameter_shapes(config)[group] for group in ("language", "head")}
    params, batch = (
        random_params(shapes, partial(tensor_names, config.backbone_config), "float32"),
        stack_padded([row], 1),
    )
    loss = Objective(VideoJev(config, np.dtype(setting.dtype)), 2.0)
    return training(loss, shapes, params, batch, batch, 3 * language_flops(text, len(prompt)))
