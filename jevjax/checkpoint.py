"""The published names of the weights, and reading them from each kind of folder."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from grounding_core.folders import folder_kind
from grounding_core.layers import Params
from grounding_core.weights import load_weights, open_tensors
from jevjax.description import RUN, Description
from jevjax.model import VideoJevConfig

_VISION_NAMES = {
    "patch_embed": "patch_embed.proj",
    "blocks.qkv": "blocks.attn.qkv",
    "blocks.proj": "blocks.attn.proj",
    "blocks.linear_fc1": "blocks.mlp.linear_fc1",
    "blocks.linear_fc2": "blocks.mlp.linear_fc2",
}


def tensor_names(config: VideoJevConfig, path: str, backbone: str = "backbone") -> np.ndarray:
    """The name of the parameter at a dotted path, or an array of names where layers are stacked."""
    text, vision = config.backbone_config.text_config, config.backbone_config.vision_config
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


def read_weights(folder: Path, description: Description, target: Params) -> Params:
    """A run's best checkpoint, or published weights in the types that they are stored in."""
    if folder_kind(folder) != RUN:
        return _read_published(folder, description, target)
    from grounding_core.training.checkpoints import best_checkpoint, restore_tree

    return restore_tree(best_checkpoint(folder), target)


def _read_published(folder: Path, description: Description, target: Params) -> Params:
    """A plain Qwen3.5 has no `head`."""
    config, tensors = description.config, open_tensors(folder)
    if description.has_head:
        return load_weights(tensors, target, partial(tensor_names, config), source=folder)
    last_layer = re.escape(f"model.language_model.layers.{len(config.backbone_config.text_config.layer_types) - 1}")
    unused = rf"(mtp|lm_head|{last_layer}\.(mlp|post_attention_layernorm))\."
    names = partial(tensor_names, config, backbone="model")
    return load_weights(tensors, target, names, source=folder, unused=unused)
