"""The published names of the weights."""

from functools import partial

import numpy as np

from vptsl_jax.encoders import EncoderConfig
from vptsl_jax.encoders.deberta import DebertaConfig

_NAMES = {
    "words": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "segments": "embeddings.token_type_embeddings",
    "embedding_norm": "embeddings.LayerNorm",
    "distances": "encoder.rel_embeddings",
    "distance_norm": "encoder.LayerNorm",
    "layers.query": "encoder.layer.{layer}.attention.self.query{proj}",
    "layers.key": "encoder.layer.{layer}.attention.self.key{proj}",
    "layers.value": "encoder.layer.{layer}.attention.self.value{proj}",
    "layers.attention_out": "encoder.layer.{layer}.attention.output.dense",
    "layers.attention_norm": "encoder.layer.{layer}.attention.output.LayerNorm",
    "layers.mlp_in": "encoder.layer.{layer}.intermediate.dense",
    "layers.mlp_out": "encoder.layer.{layer}.output.dense",
    "layers.mlp_norm": "encoder.layer.{layer}.output.LayerNorm",
}


def tensor_names(config: EncoderConfig, path: str) -> np.ndarray:
    module, _, leaf = path.rpartition(".")
    name = partial(f"{_NAMES[module]}.{leaf}".format, proj="_proj" if isinstance(config, DebertaConfig) else "")
    if module.startswith("layers."):
        return np.array([name(layer=layer) for layer in range(config.num_hidden_layers)])
    return np.array(name())
