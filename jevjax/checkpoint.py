"""Reading the weights from each kind of folder."""

import re
from functools import partial
from pathlib import Path

from grounding_core.folders import folder_kind
from grounding_core.layers import Params
from grounding_core.weights import load_weights, open_tensors
from jevjax.backbones.names import tensor_names
from jevjax.description import RUN, Description


def read_weights(folder: Path, description: Description, target: Params) -> Params:
    """A run's best checkpoint, or published weights in the types that they are stored in."""
    if folder_kind(folder) != RUN:
        return _read_published(folder, description, target)
    from grounding_core.training.checkpoints import best_checkpoint, restore_tree

    return restore_tree(best_checkpoint(folder), target)


def _read_published(folder: Path, description: Description, target: Params) -> Params:
    """A plain Qwen3.5 has no `head`."""
    config, tensors = description.config.backbone_config, open_tensors(folder)
    if description.has_head:
        return load_weights(tensors, target, partial(tensor_names, config), source=folder)
    last_layer = re.escape(f"model.language_model.layers.{len(config.text_config.layer_types) - 1}")
    unused = rf"(mtp|lm_head|{last_layer}\.(mlp|post_attention_layernorm))\."
    names = partial(tensor_names, config, backbone="model")
    return load_weights(tensors, target, names, source=folder, unused=unused)
