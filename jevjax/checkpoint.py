"""Reading the weights from each kind of folder."""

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
    """A plain backbone has no `head`, and perhaps more layers than are used."""
    config, tensors = description.config.backbone_config, open_tensors(folder)
    if description.has_head:
        return load_weights(tensors, target, partial(tensor_names, config), source=folder)
    last, layer = len(config.text_config.layer_types) - 1, r"model\.(language|text)_model\.layers\."
    dropped = "|".join(map(str, range(last + 1, description.published_layers)))
    unused = rf"(mtp|lm_head|{layer}({dropped}|{last}\.(mlp|post_attention_layernorm)))\."
    names = partial(tensor_names, config, backbone="model")
    return load_weights(tensors, target, names, source=folder, unused=unused)
