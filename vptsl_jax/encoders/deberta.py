"""DeBERTa-v3, whose attention adds scores between each token and its distance to the other."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from grounding_core.layers import Embedding, LayerNorm, contract, unfused
from vptsl_jax.dropout import Dropout
from vptsl_jax.encoders.transformer import Encoder, Head, Heads, Hidden, Layer, Scores, TransformerConfig

_BLOCK = 128


@dataclass(frozen=True, kw_only=True)
class DebertaConfig(TransformerConfig):
    """The `Literal` fields hold what every size of DeBERTa-v3 has."""

    model_type: Literal["deberta-v2"] = "deberta-v2"
    layer_norm_eps: float = 1e-7
    position_buckets: int = 256
    max_relative_positions: int = -1
    relative_attention: Literal[True] = True
    share_att_key: Literal[True] = True
    position_biased_input: Literal[False] = False
    norm_rel_ebd: Literal["layer_norm"] = "layer_norm"
    pos_att_type: Literal["p2c|c2p", "c2p|p2c"] | tuple[Literal["p2c", "c2p"], Literal["p2c", "c2p"]] = "p2c|c2p"
    type_vocab_size: Literal[0] = 0
    conv_kernel_size: Literal[0] = 0

    @property
    def longest_window(self) -> int:
        """Distances have no end, so this is only where a window's scores stop fitting in memory."""
        return 8192

    def bucket(self, distance: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
        """The row of the relative embeddings: exact for near tokens, logarithmic further out, and then constant."""
        near = self.position_buckets // 2
        far = (self.max_relative_positions if self.max_relative_positions > 0 else self.max_position_embeddings) - 1
        size = np.abs(distance)
        steps = np.ceil(np.log(np.maximum(size, near) / near) / np.log(far / near) * (near - 1)).astype(int)
        signed = np.sign(distance) * (np.minimum(size, near) + steps)
        return np.clip(signed + self.position_buckets, 0, 2 * self.position_buckets - 1)


def distance_scores(
    x: Head, table: Float[Array, "#rows buckets head_width"], bucket: Callable[[np.ndarray], np.ndarray]
) -> Scores:
    """out[i, j] = x[i] · table[bucket(i − j)], without an index for each pair.

    A block of B rows meets only length + B distances, so it is multiplied with those rows of the table. Each row's
    scores then start one place earlier than those of the row above, and a reshape reads them off the diagonals.
    """
    rows, length, width = x.shape
    blocks = -(-length // _BLOCK)
    block = -(-length // blocks)
    reach = length + block
    distances = (np.arange(blocks)[:, None] + 1) * block - 1 - np.arange(reach)
    x = jnp.pad(x, [(0, 0), (0, blocks * block - length), (0, 0)]).reshape(rows, blocks, block, width)
    scores = contract("rbid,rbnd->rbin", x, table[:, bucket(distances)], jnp.float32)
    return _diagonals(scores).reshape(rows, blocks * block, length)[:, :length]


@jax.custom_vjp
def _diagonals(scores: Float[Array, "rows blocks block reach"]) -> Float[Array, "rows blocks block reach-block"]:
    """out[i, j] = scores[i, j + block − 1 − i]."""
    *batch, block, reach = scores.shape
    shifted = scores.reshape(*batch, -1)[..., block - 1 : block - 1 + block * (reach - 1)]
    return shifted.reshape(*batch, block, reach - 1)[..., : reach - block]


def _undiagonals(gradient: Float[Array, "rows blocks block length"]) -> Float[Array, "rows blocks block reach"]:
    """The same trick in reverse. Fused, as autodiff would leave them, its pad and reshape take ten times as long."""
    *batch, block, length = gradient.shape
    padded = unfused(lambda x: jnp.pad(x, [*[(0, 0)] * len(batch), (0, 1), (block - 1, 0)]))(gradient)
    flat = unfused(lambda x: x[..., : block * (length + block)])(padded.reshape(*batch, -1))
    return flat.reshape(*batch, block, length + block)


_diagonals.defvjp(lambda scores: (_diagonals(scores), None), lambda _, gradient: (_undiagonals(gradient),))


class DebertaLayer(Layer):
    config: DebertaConfig

    def operands(
        self, query: Callable, key: Callable, x: Hidden, shared: Float[Array, "1 buckets width"], dropout: Dropout
    ) -> tuple[Heads, ...]:
        relative = dropout(shared, self.config.hidden_dropout_prob)
        scale = (3 * self.config.hidden_size / self.config.num_attention_heads) ** -0.5
        return query(x) * scale, key(x), query(relative) * scale, key(relative)

    @staticmethod
    def scores(config: DebertaConfig, *operands: Head) -> Scores:
        """(qᵢ·kⱼ + qᵢ·K(i − j) + kⱼ·Q(i − j)) / √(3d), where Q and K project the relative embeddings."""
        queries, keys, relative_queries, relative_keys = operands
        to_distance = distance_scores(queries, relative_keys, config.bucket)
        from_distance = distance_scores(keys, relative_queries, lambda distance: config.bucket(-distance))
        return contract("rqd,rkd->rqk", queries, keys, jnp.float32) + to_distance + from_distance.mT


class Deberta(Encoder):
    config: DebertaConfig

    def embed(
        self, tokens: Int[Array, "rows length"], segments: Int[Array, "rows length"]
    ) -> tuple[Hidden, Float[Array, "1 buckets width"]]:
        config, buckets = self.config, 2 * self.config.position_buckets
        table = partial(Embedding, width=config.hidden_size, deviation=config.initializer_range)
        relative = table(buckets, name="distances")(jnp.arange(buckets)[None])
        relative = LayerNorm(config.layer_norm_eps, name="distance_norm")(relative)
        return table(config.vocab_size, name="words")(tokens), relative.astype(self.dtype)

    @staticmethod
    def layer() -> type[Layer]:
        return DebertaLayer
