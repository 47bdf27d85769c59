"""The FLOPs of the matrix products that the method calls for: no padding, and nothing computed twice."""

import math

from jevjax.backbones.config import BackboneConfig, TextConfig
from jevjax.timeline import Timeline


def language_flops(text: TextConfig, tokens: int, earlier: int = 0) -> float:
    """Of `tokens` that follow some `earlier` ones. The last layer needs only its keys and values."""
    width, heads = text.hidden_size, text.num_attention_heads * text.head_dim
    routed = text.num_experts_per_tok * text.moe_intermediate_size + text.shared_expert_intermediate_size
    mlp = 3 * width * (routed if text.num_experts else text.intermediate_size)
    values = text.linear_num_value_heads * text.linear_value_head_dim
    delta = width * (text.delta_channels + 2 * values) + 3 * values * text.linear_key_head_dim + mlp
    attention = (2 if text.llama else 3) * width * heads + 2 * heads * (earlier + tokens / 2) + mlp
    keys = 2 * width * text.num_key_value_heads * text.head_dim
    return 2 * tokens * (text.periods * (text.delta_layers * delta + keys) + (text.periods - 1) * attention)


def video_flops(backbone: BackboneConfig, timeline: Timeline, tokens: int) -> float:
    """Of the vision tower, and of the language model over `tokens`."""
    vision = backbone.vision_config
    width, patches = vision.hidden_size, vision.spatial_merge_size**2 * math.prod(timeline.grid)
    block = width * (4 * width + 2 * vision.intermediate_size + 2 * patches)
    ends = width * (6 * vision.patch_size**2 + 4 * width + vision.out_hidden_size)
    return 2 * len(timeline.centres) * patches * (vision.passes * vision.depth * block + ends) + language_flops(
        backbone.text_config, tokens
    )
