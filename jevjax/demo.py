"""The tiny Qwen3.5 that the demo starts from, written as a plain Qwen3.5 folder."""

import dataclasses
from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from grounding_core.cache import cache_folder
from grounding_core.folders import new_folder, write_json, write_text
from grounding_core.weights import save_weights
from jevjax.backbones.config import BackboneConfig, RopeConfig, TextConfig, VisionConfig
from jevjax.backbones.names import tensor_names
from jevjax.model import VideoJevConfig, init_videojev
from jevjax.prompt import PLAIN_TEMPLATE

_WIDTH = 64
_CONTROLS = ("im_start", "im_end", "vision_start", "vision_end", "video_pad")
# A model of two layers learns several times sooner where a time, a task or a word is one token.
_TOKEN = r"<\d+\.\d seconds>|Task: [^\n]*\nQuestion:|\nOptions:\n|[A-Z]\.| ?\w+|[^\w]"
_VOCABULARY = (
    *(f"<0x{byte:02X}>" for byte in range(256)),
    *(f"<{tenths / 10:.1f} seconds>" for tenths in range(200)),
    *(f"Task: {task}\nQuestion:" for task in ("temporal grounding", "single-choice video question answering")),
    *("\nOptions:\n", "user", "A.", "B.", "C.", "D."),
    *(
        f" {word}"
        for word in ["the", "The", "red", "green", "blue", "yellow", "square", "Which", "comes", "first", "last"]
    ),
)


def demo_tokenizer() -> Tokenizer:
    """Whatever is not in the vocabulary is spelled in bytes."""
    vocabulary = {token: index for index, token in enumerate(_VOCABULARY)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True, ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_TOKEN), "isolated")
    tokenizer.add_special_tokens([f"<|{name}|>" for name in _CONTROLS])
    return tokenizer


BACKBONE = BackboneConfig(
    model_type="qwen3_5",
    text_config=TextConfig(
        vocab_size=512,
        hidden_size=_WIDTH,
        intermediate_size=2 * _WIDTH,
        layer_types=("linear_attention", "full_attention"),
        max_position_embeddings=262_144,
        # At the usual 0.02 so shallow a model stays at chance.
        initializer_range=0.08,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=32,
        rope_parameters=RopeConfig(rope_theta=1e4, partial_rotary_factor=0.25, mrope_section=(2, 1, 1)),
        linear_num_key_heads=2,
        linear_num_value_heads=2,
        linear_key_head_dim=32,
        linear_value_head_dim=32,
    ),
    vision_config=VisionConfig(
        depth=1, hidden_size=32, intermediate_size=64, out_hidden_size=_WIDTH, num_heads=2, num_position_embeddings=4
    ),
)


def demo_backbone() -> Path:
    """The cached folder."""
    folder = cache_folder("models") / "demo-qwen-1"
    if not folder.exists():
        with new_folder(folder) as draft:
            write_description(draft, BACKBONE)
            _write_weights(draft / "model.safetensors")
    return folder


def _write_weights(path: Path) -> None:
    config = VideoJevConfig(backbone_config=BACKBONE)
    params = nn.unbox(jax.jit(partial(init_videojev, config))(jax.random.key(0)))
    del params["head"]
    # As in a trained model, one DeltaNet head forgets slowly. It carries the question to its options.
    params["language"]["last"]["deltas"]["linear_attn"]["A_log"] += np.array([-3, 1], np.float32)
    save_weights(params, partial(tensor_names, BACKBONE, backbone="model"), path)


def write_description(folder: Path, backbone: BackboneConfig) -> None:
    """All but the weights of a plain Qwen3.5 of these dimensions, with the demo's tokenizer."""
    processor = {"size": {"shortest_edge": 4096}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    write_json(folder / "config.json", dataclasses.asdict(backbone))
    write_json(folder / "processor_config.json", {"video_processor": processor})
    write_json(folder / "tokenizer_config.json", {})
    write_text(folder / "tokenizer.json", [demo_tokenizer().to_str()])
    write_text(folder / "chat_template.jinja", [PLAIN_TEMPLATE])
