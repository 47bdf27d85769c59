"""The published names of the weights."""

import numpy as np

from jevjax.backbones.config import BackboneConfig

_QWEN_VISION = {
    "patch_embed": "visual.patch_embed.proj",
    "blocks.qkv": "visual.blocks.{}.attn.qkv",
    "blocks.proj": "visual.blocks.{}.attn.proj",
    **{f"blocks.{name}": f"visual.blocks.{{}}.mlp.{name}" for name in ("linear_fc1", "linear_fc2")},
    **{f"blocks.{name}": f"visual.blocks.{{}}.{name}" for name in ("norm1", "norm2")},
    **{name: f"visual.{name}" for name in ("pos_embed", "merger.norm", "merger.linear_fc1", "merger.linear_fc2")},
}
_SIGLIP_LAYER = "vision_model.encoder.layers.{}."
_SIGLIP = {
    "patch_embed": "vision_model.embeddings.patch_embedding",
    "pos_embed": "vision_model.embeddings.position_embedding",
    **{f"blocks.{name}": f"{_SIGLIP_LAYER}self_attn.{name}_proj" for name in "qkv"},
    "blocks.proj": f"{_SIGLIP_LAYER}self_attn.out_proj",
    **{f"blocks.linear_fc{number}": f"{_SIGLIP_LAYER}mlp.fc{number}" for number in (1, 2)},
    **{f"blocks.norm{number}": f"{_SIGLIP_LAYER}layer_norm{number}" for number in (1, 2)},
    "norm": "vision_model.post_layernorm",
    "connector": "connector.modality_projection.proj",
}


def tensor_names(config: BackboneConfig, path: str, backbone: str = "backbone") -> np.ndarray:
    """The name of the parameter at a dotted path, or an array of names where layers are stacked."""
    vision, language = (_SIGLIP, "text_model") if config.model_type == "smolvlm" else (_QWEN_VISION, "language_model")
    layers = np.arange(len(config.text_config.layer_types)).reshape(config.text_config.periods, -1)

    def named(*parts: str, numbers: np.ndarray | int = 0) -> np.ndarray:
        return np.vectorize(".".join([backbone, *parts]).format, [object])(numbers).astype(str)

    match path.split("."):
        case ["vision", *module, leaf]:
            numbers = np.arange(config.vision_config.depth) if module[0] == "blocks" else 0
            return named(vision[".".join(module)], leaf, numbers=numbers)
        case ["language", "periods" | "last" as period, kind, *rest]:
            numbers = layers[-1] if period == "last" else layers[:-1]
            return named(
                language, "layers.{}", *rest, numbers=numbers[..., :-1] if kind == "deltas" else numbers[..., -1]
            )
        case ["language", *rest]:
            return named(language, *rest)
    return np.array(path)
