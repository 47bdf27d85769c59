"""The language model as VideoJev uses it: the last layer has no MLP, and answers only at the readout tokens."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from grounding_core.layers import Embedding, Params, masked_mean, stacked
from jevjax.backbones.attention import Earlier
from jevjax.backbones.blocks import GatedMLP, Hidden, norm, spread
from jevjax.backbones.blockwise import Keys, Ranges
from jevjax.backbones.config import TextConfig
from jevjax.backbones.experts import MixtureOfExperts
from jevjax.backbones.mixers import Attention, GatedDeltaNet, Places, Recurrent, take_tokens
from jevjax.backbones.rotary import token_rotation


class Tokens(NamedTuple):
    """Rows of packed sequences. Each sequence starts at a multiple of `delta_rule.CHUNK`, as the length is one."""

    ids: Int[Array, "batch length"]
    is_visual: Bool[Array, "batch length"]
    features: Float[Array, "batch length width"]
    """The vision tower's output, at the places of the video's tokens."""
    positions: Int[Array, "batch length 3"]
    """Time, row and column."""
    segments: Int[Array, "batch length"]
    """Tells a row's sequences apart; zero is padding."""
    readouts: Int[Array, "batch readouts"]
    """The places, counted from one, whose final state is wanted; zero is padding. Never as many as the length."""
    words: Int[Array, "batch readouts words"] | None = None
    """The ids, plus one, whose mean embedding takes the place of a readout's own, if there are any."""

    @classmethod
    def of(cls, batch: Mapping[str, Any]) -> "Tokens":
        return cls(**{name: batch[name] for name in cls._fields if name in batch})


class Memory(NamedTuple):
    """What the layers keep of some tokens."""

    recurrent: Recurrent
    keys: Float[Array, "periods batch capacity key_heads width"]
    values: Float[Array, "periods batch capacity key_heads width"]
    length: Int[Array, ""]
    """How much of the capacity is filled."""


def empty_memory(config: TextConfig, capacity: int, dtype: DTypeLike, rows: int = 1) -> Memory:
    layers = (config.periods, config.delta_layers, rows)
    state = (config.linear_num_value_heads, config.linear_key_head_dim, config.linear_value_head_dim)
    recent = jnp.zeros((*layers, config.linear_conv_kernel_dim - 1, config.delta_channels), dtype)
    cache = (config.periods, rows, capacity, config.num_key_value_heads, config.head_dim)
    recurrent = Recurrent(recent, jnp.zeros((*layers, *state), jnp.float32))
    return Memory(recurrent, jnp.zeros(cache, dtype), jnp.zeros(cache, dtype), jnp.zeros((), jnp.int32))


def _with_mlp(config: TextConfig, x: Hidden) -> Hidden:
    mlp = (
        MixtureOfExperts(config, name="mlp")
        if config.num_experts
        else GatedMLP(config, config.intermediate_size, name="mlp")
    )
    x = spread(x)
    return spread(x + mlp(norm(config, "post_attention_layernorm")(x)))


class DeltaLayer(nn.Module):
    config: TextConfig

    @nn.compact
    def __call__(self, x: Hidden, earlier: Recurrent, places: Places) -> tuple[Hidden, Recurrent]:
        normed = norm(self.config, "input_layernorm")(x)
        mixed, recurrent = GatedDeltaNet(self.config, name="linear_attn")(normed, places, earlier)
        return _with_mlp(self.config, x + mixed), recurrent


class AttentionLayer(nn.Module):
    config: TextConfig

    @nn.compact
    def __call__(
        self, x: Hidden, places: Places, earlier: Earlier | None, readouts: Int[Array, "batch readouts"] | None
    ) -> tuple[Hidden, tuple[Keys, Keys]]:
        """With `readouts` it is the last layer."""
        normed = norm(self.config, "input_layernorm")(x)
        asking, asking_places = normed, places
        if readouts is not None:
            x, asking, rotation, ranges = (take_tokens(y, jnp.maximum(readouts - 1, 0)) for y in (x, normed, *places))
            asking_places = Places(rotation, jnp.where(readouts[..., None] > 0, ranges, 0))
        mixed, cached = Attention(self.config, name="self_attn")(normed, places, asking, asking_places, earlier)
        return _with_mlp(self.config, x + mixed) if readouts is None else x + mixed, cached


class Period(nn.Module):
    """The DeltaNet layers, if there are any, and the attention layer after them."""

    config: TextConfig
    remat: bool

    @nn.compact
    def __call__(
        self,
        x: Hidden,
        index: Int[Array, ""],
        recurrent: Recurrent,
        places: Places,
        memory: Memory | None,
        readouts: Int[Array, "batch readouts"] | None,
        all_deltas: Params | None = None,
    ) -> tuple[Hidden, tuple[Recurrent, Keys, Keys]]:
        """Nested scans copy each weight twice. Indexing `all_deltas` copies it once, but slows a gradient."""
        config = self.config
        # Even without `remat` only the linear maps' results are kept. The rest is large, and cheap to make again.
        lean = partial(
            nn.remat, policy=None if self.remat else jax.checkpoint_policies.dots_with_no_batch_dims_saveable
        )

        def indexed(x: Hidden, layer: tuple[Int[Array, ""], Recurrent]) -> Any:
            params = jax.tree.map(lambda stack: stack[index, layer[0]], all_deltas)
            return DeltaLayer(config, parent=None).apply({"params": params}, x, layer[1], places)

        if all_deltas:
            x, recurrent = jax.lax.scan(indexed, x, (jnp.arange(config.delta_layers), recurrent))
        elif config.delta_layers:
            deltas = stacked(lean(DeltaLayer, prevent_cse=False), config.delta_layers, in_axes=(0, nn.broadcast))
            x, recurrent = deltas(config, name="deltas")(x, recurrent, places)
        attention = lean(AttentionLayer)(config, name="attention")
        x, (keys, values) = attention(x, places, memory and _cached(memory, index), readouts)
        return x, (recurrent, keys, values)


def _cached(memory: Memory, period: Int[Array, ""]) -> Earlier:
    """All periods' keys end to end, with this one's as the range: a slice would be a copy."""
    keys, values = (x.reshape(1, -1, *x.shape[-2:]) for x in (memory.keys, memory.values))
    first = period * memory.keys.shape[2]
    return Earlier(keys, values, jnp.stack([first, first + memory.length]))


def causal_ranges(segments: Int[Array, "batch length"]) -> Ranges:
    place = jnp.arange(segments.shape[1])
    first = jax.lax.cummax(jnp.where(segments != jnp.roll(segments, 1, axis=1), place, 0), axis=1)
    return jnp.where(segments[..., None] > 0, jnp.stack(jnp.broadcast_arrays(first, place + 1), axis=-1), 0)


class LanguageModel(nn.Module):
    config: TextConfig
    dtype: DTypeLike = jnp.float32
    remat: bool = False

    @nn.compact
    def __call__(
        self, tokens: Tokens, memory: Memory | None = None
    ) -> tuple[Float[Array, "batch readouts width"], Memory]:
        """The readouts' final states, and the memory of these tokens. Each sequence of a lone row follows `memory`."""
        config = self.config
        words = Embedding(config.vocab_size, config.hidden_size, config.initializer_range, name="embed_tokens")
        x = jnp.where(
            tokens.is_visual[..., None], tokens.features.astype(self.dtype), words(tokens.ids).astype(self.dtype)
        )
        if tokens.words is not None:
            means = masked_mean(words(tokens.words - 1).mT, tokens.words[:, :, None] > 0).astype(x.dtype)
            primed = jnp.where(tokens.words[..., 0] > 0, tokens.readouts - 1, x.shape[1])
            x = jax.vmap(lambda row, places, new: row.at[places].set(new, mode="drop"))(x, primed, means)
        x, places = spread(x), Places(token_rotation(config, tokens.positions), causal_ranges(tokens.segments))
        recurrent = (memory or empty_memory(config, 0, self.dtype, len(x))).recurrent

        kept, repeated = [], config.periods - 1
        if repeated:
            periods = stacked(Period, repeated, in_axes=(0, 0, *[nn.broadcast] * 4))(config, self.remat, name="periods")
            all_deltas = memory and self.variables["params"]["periods"].get("deltas")
            before = jax.tree.map(lambda y: y[:-1], recurrent)
            x, new = periods(x, jnp.arange(repeated), before, places, memory, None, all_deltas)
            kept.append(new)
        last = Period(config, self.remat, name="last")
        x, new = last(x, jnp.array(repeated), jax.tree.map(lambda y: y[-1], recurrent), places, memory, tokens.readouts)
        kept.append(jax.tree.map(lambda y: y[None], new))
        recurrent, keys, values = jax.tree.map(lambda *parts: jnp.concatenate(parts), *kept)
        return norm(config, "norm")(x), Memory(recurrent, keys, values, places.ranges.max())
