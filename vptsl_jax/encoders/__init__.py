"""Text encoders behind one interface, `Encoder`."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from grounding_core.layers import Params
from vptsl_jax.encoders.bert import Bert, BertConfig
from vptsl_jax.encoders.deberta import Deberta, DebertaConfig
from vptsl_jax.encoders.transformer import Encoder

EncoderConfig = DebertaConfig | BertConfig


def make_encoder(config: EncoderConfig, dtype: DTypeLike = jnp.float32, remat: bool = False) -> Encoder:
    return Deberta(config, dtype, remat) if isinstance(config, DebertaConfig) else Bert(config, dtype, remat)


def init_encoder(config: EncoderConfig, key: jax.Array) -> Params:
    tokens = jnp.zeros((1, 2), int)
    return make_encoder(config).init(key, tokens, tokens, tokens[:, 0])["params"]
