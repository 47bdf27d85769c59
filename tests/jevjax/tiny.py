"""Tiny models with random weights, in which some DeltaNet heads hardly forget."""

import dataclasses

import flax.linen as nn
import jax
import numpy as np

from grounding_core.records import Question
from jevjax.backbones.config import BackboneConfig, RopeConfig, TextConfig, VisionConfig
from jevjax.demo import demo_tokenizer
from jevjax.examples import example_arrays
from jevjax.markers import QWEN
from jevjax.model import VideoJevConfig, parameter_shapes
from jevjax.prompt import PLAIN_TEMPLATE, Prompt, Prompter
from jevjax.timeline import Timeline

TEXT = TextConfig(
    vocab_size=512,
    hidden_size=32,
    intermediate_size=48,
    layer_types=("linear_attention", "linear_attention", "full_attention") * 2,
    max_position_embeddings=262_144,
    num_attention_heads=4,
    num_key_value_heads=2,
    head_dim=32,
    rope_parameters=RopeConfig(rope_theta=1e4, partial_rotary_factor=0.5, mrope_section=(3, 3, 2)),
    linear_num_key_heads=2,
    linear_num_value_heads=4,
    linear_key_head_dim=8,
    linear_value_head_dim=12,
)
EXPERTS = {
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 24,
}
VISION = VisionConfig(
    depth=2, hidden_size=32, intermediate_size=40, out_hidden_size=32, num_heads=2, num_position_embeddings=25
)


def config(**changes):
    text = dataclasses.replace(TEXT, **changes)
    kind = "qwen3_5_moe" if text.num_experts else "qwen3_5"
    return VideoJevConfig(
        backbone_config=BackboneConfig(model_type=kind, text_config=text, vision_config=VISION), head_dim=16
    )


def random_params(config):
    random = np.random.default_rng(0)

    def draw(path, leaf):
        if path[-1].key == "A_log":
            return np.broadcast_to(np.linspace(-7, 1, leaf.shape[-1], dtype=np.float32), leaf.shape).copy()
        deviation = 0.03 if path[1].key == "patch_embed" else 0.2
        return np.asarray(random.normal(0, deviation, leaf.shape), np.float32)

    return jax.tree.map_with_path(draw, nn.unbox(parameter_shapes(config)))


def prompter():
    tokenizer = demo_tokenizer()
    tokenizer.add_special_tokens([QWEN.decide, QWEN.option_end])
    tokenizer.encode_special_tokens = True
    return Prompter(tokenizer, PLAIN_TEMPLATE)


QUESTIONS = [
    Question("g", "the red square", spans=((0.0, 1.5),)),
    Question("c", "Which comes first?", options=("A. red", "B. blue", "C. green"), answer_index=1),
]


def example(pairs, seed, questions=QUESTIONS):
    """A video of random features with its questions, as `Task.arrays` gives it."""
    timeline, writer = Timeline(np.arange(2 * pairs) / 2, float(pairs), 2.0, (64, 96)), prompter()
    video = writer.video(timeline)
    (turns,) = writer.groups(questions, timeline, video, np.inf)
    features = np.random.default_rng(seed).normal(0, 0.2, (6 * pairs, TEXT.hidden_size)).astype(np.float32)
    return example_arrays(Prompt.join([video, *turns]), features, questions, timeline)
