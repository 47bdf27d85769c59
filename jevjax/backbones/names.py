"""The published names of the weights."""

import numpy as np

from jevjax.backbones.config import BackboneConfig

_VISION_NAMES = {
    "patch_embed": "patch_embed.proj",
    "blocks.qkv": "blocks.attn.qkv",
    "blocks.proj": "blocks.attn.proj",
    "blocks.linear_fc1": "blocks.mlp.linear_fc1",
    "blocks.linear_fc2": "blocks.mlp.linear_fc2",
}


def tensor_names(config: BackboneConfig, path: str, backbone: str = "backbone") -> np.ndarray:
    """The name of the parameter at a dotted path, or an array of names where layers are stacked."""
    text, vision = config.text_config, config.vision_config
    layers = np.arange(len(text.layer_types)).reshape(text.periods, -1)

    def each(numbers: np.ndarray, before: str, after: list[str]) -> np.ndarray:
        return np.vectorize(lambda number: ".".join([backbone, before, str(number), *after]))(numbers)

    if path.startswith("vision."):
        module, _, leaf = path.removeprefix("vision.").rpartition(".")
        path = f"vision.{_VISION_NAMES.get(module, module)}.{leaf}"
    match path.split("."):
        case ["vision", "blocks", *rest]:
            return each(np.arange(vision.depth), "visual.blocks", rest)
        case ["vision", *rest]:
            return np.array(".".join([backbone, "visual", *rest]))
        case ["language", "periods" | "last" as period, kind, *rest]:
            numbers = layers[-1] if period == "last" else layers[:-1]
            return each(numbers[..., :-1] if kind == "deltas" else numbers[..., -1], "language_model.layers", rest)
        case ["language", *rest]:
            return np.array(".".join([backbone, "language_model", *rest]))
    return np.array(path)
