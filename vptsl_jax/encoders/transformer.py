"""What BERT and DeBERTa share: layers that normalise after each residual, and the way the visual prompt joins."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from grounding_core.layers import MASKED, LayerNorm, Linear, contract, map_heads, stacked
from vptsl_jax.dropout import Dropout

Hidden = Float[Array, "rows length width"]
Heads = Float[Array, "heads rows length head_width"]
Head = Float[Array, "rows length head_width"]
Scores = Float[Array, "rows length length"]


@dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    """The fields carry the names that they have in `config.json`."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    layer_norm_eps: float
    max_position_embeddings: int = 512
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    initializer_range: float = 0.02
    hidden_act: Literal["gelu"] = "gelu"


def projection(config: TransformerConfig, width: int, axes: tuple[str, str], name: str) -> Linear:
    return Linear(width, axes, init_weight=nn.initializers.normal(config.initializer_range), name=name)


class Layer(nn.Module):
    """Attention, then the MLP. A family of encoders says how attention scores are made."""

    config: Any

    def operands(self, query: Callable, key: Callable, x: Hidden, shared: Any, dropout: Dropout) -> tuple[Heads, ...]:
        """What `scores` needs. `query` and `key` project states to heads; the encoder gives `shared` to all layers."""
        raise NotImplementedError

    @staticmethod
    def scores(config: Any, *operands: Head) -> Scores:
        raise NotImplementedError

    @nn.compact
    def __call__(
        self, x: Hidden, index: Int[Array, ""], mask: Bool[Array, "rows length"], shared: Any, dropout: Dropout
    ) -> tuple[Hidden, None]:
        config, dropout = self.config, dropout.at(index)
        width, rate = config.hidden_size, config.hidden_dropout_prob
        x = nn.with_logical_constraint(x, ("batch", None, None))

        def to_heads(linear: Linear, states: Hidden) -> Heads:
            return jnp.moveaxis(linear(states).reshape(*states.shape[:2], config.num_attention_heads, -1), 2, 0)

        query, key, value = (
            partial(to_heads, projection(config, width, ("heads", "embed"), name)) for name in ("query", "key", "value")
        )

        def attend(head: Int[Array, ""], values: Head, *operands: Head) -> Head:
            scores = self.scores(config, *operands) + jnp.where(mask, 0, MASKED)[:, None]
            weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
            kept = dropout.at(1).at(head)(weights, config.attention_probs_dropout_prob).astype(x.dtype)
            return (contract("rqk,rkd->rqd", kept, values) / weights.sum(-1, keepdims=True)).astype(x.dtype)

        operands = self.operands(query, key, x, shared, dropout.at(0))
        attended = map_heads(attend, jnp.arange(config.num_attention_heads), value(x), *operands)
        attended = projection(config, width, ("embed", "heads"), "attention_out")(
            jnp.moveaxis(attended, 0, 2).reshape(x.shape)
        )
        x = LayerNorm(config.layer_norm_eps, name="attention_norm")(x + dropout.at(2)(attended, rate))

        inner = projection(config, config.intermediate_size, ("mlp", "embed"), "mlp_in")(x)
        outer = projection(config, width, ("embed", "mlp"), "mlp_out")(gelu(inner))
        return LayerNorm(config.layer_norm_eps, name="mlp_norm")(x + dropout.at(3)(outer, rate)), None


@partial(jax.checkpoint, prevent_cse=False)
def gelu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The exact form. `jax.nn.gelu` uses `erfc`, which costs several times as much. Only its input is kept."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 2**-0.5))).astype(x.dtype)


class Encoder(nn.Module):
    """The interface of every text encoder. A family supplies its embeddings and its layer."""

    config: Any
    dtype: DTypeLike = jnp.float32
    remat: bool = False

    def embed(self, tokens: Int[Array, "rows length"], segments: Int[Array, "rows length"]) -> tuple[Hidden, Any]:
        """The embeddings before their norm, and what all layers share."""
        raise NotImplementedError

    @staticmethod
    def layer() -> type[Layer]:
        raise NotImplementedError

    @nn.compact
    def __call__(
        self,
        tokens: Int[Array, "rows length"],
        segments: Int[Array, "rows length"],
        lengths: Int[Array, " rows"],
        prompt: Float[Array, "rows width"] | None = None,
        dropout: Dropout = Dropout(),  # noqa: B008  (It is frozen.)
    ) -> Hidden:
        """`segments` is 0 in the question and 1 in the passage. A prompt takes the place after the last real token."""
        config = self.config
        embedded, shared = self.embed(tokens, segments)
        x = LayerNorm(config.layer_norm_eps, name="embedding_norm")(embedded).astype(self.dtype)
        x = dropout.at(0)(x, config.hidden_dropout_prob)
        past_end = jnp.arange(tokens.shape[1]) - lengths[:, None]
        if prompt is not None:
            x = jnp.where((past_end == 0)[..., None], prompt[:, None].astype(x.dtype), x)
        mask = past_end < (prompt is not None)
        layers = stacked(self.layer(), config.num_hidden_layers, remat=self.remat, in_axes=(0, *[nn.broadcast] * 3))
        return layers(config, name="layers")(x, jnp.arange(config.num_hidden_layers) + 1, mask, shared, dropout)[0]
