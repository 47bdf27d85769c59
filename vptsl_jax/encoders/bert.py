"""BERT, and the small encoders of its family such as MiniLM."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import jax.numpy as jnp
from jaxtyping import Array, Int

from grounding_core.layers import Embedding, contract
from vptsl_jax.dropout import Dropout
from vptsl_jax.encoders.transformer import Encoder, Head, Heads, Hidden, Layer, Scores, TransformerConfig


@dataclass(frozen=True, kw_only=True)
class BertConfig(TransformerConfig):
    model_type: Literal["bert"] = "bert"
    layer_norm_eps: float = 1e-12
    type_vocab_size: int = 2
    position_embedding_type: Literal["absolute"] = "absolute"
    is_decoder: Literal[False] = False

    @property
    def longest_window(self) -> int:
        return self.max_position_embeddings


class BertLayer(Layer):
    def operands(self, query: Callable, key: Callable, x: Hidden, shared: None, dropout: Dropout) -> tuple[Heads, ...]:
        queries = query(x)
        return queries * queries.shape[-1] ** -0.5, key(x)

    @staticmethod
    def scores(config: BertConfig, *operands: Head) -> Scores:
        queries, keys = operands
        return contract("rqd,rkd->rqk", queries, keys, jnp.float32)


class Bert(Encoder):
    config: BertConfig

    def embed(self, tokens: Int[Array, "rows length"], segments: Int[Array, "rows length"]) -> tuple[Hidden, None]:
        config = self.config
        table = partial(Embedding, width=config.hidden_size, deviation=config.initializer_range)
        words = table(config.vocab_size, name="words")(tokens)
        positions = table(config.max_position_embeddings, name="positions")(jnp.arange(tokens.shape[1]))
        return words + positions + table(config.type_vocab_size, name="segments")(segments), None

    @staticmethod
    def layer() -> type[Layer]:
        return BertLayer
