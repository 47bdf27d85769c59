"""The two ways in which tokens meet: Gated DeltaNet and attention."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from grounding_core.layers import contract, squeezed, weight
from jevjax.backbones.attention import Earlier, causal_attention
from jevjax.backbones.blocks import Hidden, RMSNorm, norm, projection, spread
from jevjax.backbones.blockwise import Keys, Ranges
from jevjax.backbones.config import TextConfig
from jevjax.backbones.delta_rule import CHUNK, delta_rule
from jevjax.backbones.rotary import Rotation, rotate


class Places(NamedTuple):
    """Where each token stands."""

    rotation: Rotation
    ranges: Ranges
    """From the first token of its sequence to the one after itself; zeros for padding."""


class Recurrent(NamedTuple):
    """All that a DeltaNet layer keeps of the tokens so far."""

    recent: Float[Array, "*layers batch taps channels"]
    """The convolution's last inputs."""
    state: Float[Array, "*layers batch heads key_width value_width"]


def take_tokens(x: Array, places: Int[Array, "batch chosen"]) -> Array:
    return jax.vmap(lambda row, places: row.at[places].get(mode="promise_in_bounds"))(x, places)


class CausalConvolution(nn.Module):
    """Each channel over its own last few values."""

    size: int

    @nn.compact
    def __call__(self, x: Hidden, starts: Bool[Array, "batch chunks"], recent: Array) -> Hidden:
        init = nn.initializers.normal(self.size**-0.5)
        # A product transposes them once. A plain transpose fuses into the loop below, and is done for every token.
        taps = contract(
            "ij,cj->ic", jnp.eye(self.size), weight(self, "weight", init, (x.shape[-1], 1, self.size))[:, 0]
        )
        chunks = x.reshape(len(x), -1, CHUNK, x.shape[-1])
        before = jnp.where(starts[..., None, None], recent[:, None], jnp.roll(chunks[:, :, 1 - self.size :], 1, axis=1))
        chunks = jnp.concatenate([before, chunks], axis=2)
        summed = sum(tap * chunks[:, :, index : index + CHUNK] for index, tap in enumerate(taps))
        return jax.nn.silu(summed).reshape(x.shape).astype(x.dtype)


class GatedDeltaNet(nn.Module):
    config: TextConfig

    @nn.compact
    def __call__(self, x: Hidden, places: Places, earlier: Recurrent) -> tuple[Hidden, Recurrent]:
        """Every sequence in a row goes on from `earlier`. The new state is that of the row's last sequence."""
        config, (rows, length, width) = self.config, x.shape
        heads, key_width = config.linear_num_value_heads, config.linear_key_head_dim
        keys_width, values_width = config.linear_num_key_heads * key_width, heads * config.linear_value_head_dim
        first, stop = places.ranges[..., 0], places.ranges[..., 1]
        starts, real = (first == jnp.arange(length))[:, ::CHUNK], (stop > 0)[..., None]

        inputs = spread(projection(config, config.delta_channels, ("heads", "embed"), "in_proj_qkv")(x), "heads")
        mixed = CausalConvolution(config.linear_conv_kernel_dim, name="conv1d")(inputs, starts, earlier.recent)
        queries, keys, values = jnp.split(mixed, [keys_width, 2 * keys_width], axis=-1)
        queries, keys = (y.reshape(rows, length, -1, key_width) for y in (queries, keys))

        a, b = (projection(config, heads, (None, "embed"), f"in_proj_{name}")(x).astype(jnp.float32) for name in "ab")
        rate = jnp.exp(weight(self, "A_log", nn.initializers.zeros, (heads,)).astype(jnp.float32))
        log_decay = -rate * jax.nn.softplus(a + weight(self, "dt_bias", nn.initializers.zeros, (heads,)))
        outputs, state = delta_rule(
            _unit_length(queries, key_width**-0.5),
            _unit_length(keys, 1.0),
            values.reshape(rows, length, heads, -1),
            jnp.where(real, log_decay, 0),
            jnp.where(real, jax.nn.sigmoid(b), 0),
            starts,
            earlier.state,
        )

        gate = projection(config, values_width, ("heads", "embed"), "in_proj_z")(x).reshape(outputs.shape)
        outputs = (RMSNorm(config.rms_norm_eps, offset=0, name="norm")(outputs) * jax.nn.silu(gate)).reshape(
            rows, length, -1
        )
        outputs = projection(config, width, ("embed", "heads"), "out_proj")(spread(outputs, "heads"))
        return outputs, Recurrent(_last_inputs(earlier.recent, inputs, stop.max(-1)), state)


def _unit_length(x: Float[Array, "*batch width"], scale: float) -> Float[Array, "*batch width"]:
    wide = squeezed(x).astype(jnp.float32)
    scales = scale * jax.lax.rsqrt(jnp.square(wide).sum(-1, keepdims=True) + 1e-6)
    return (wide * scales).astype(x.dtype).reshape(x.shape)


def _last_inputs(recent: Array, inputs: Hidden, lengths: Int[Array, " batch"]) -> Array:
    taps = recent.shape[1]
    places = lengths[:, None] + jnp.arange(-taps, 0)
    older, newer = take_tokens(recent, places % taps), take_tokens(inputs, jnp.maximum(places, 0))
    return jnp.where(places[..., None] < 0, older, newer)


class Attention(nn.Module):
    """Qwen3.5's has a gate and norms for its queries and keys, which Llama's lacks."""

    config: TextConfig

    @nn.compact
    def __call__(
        self, x: Hidden, places: Places, asking: Hidden, asking_places: Places, earlier: Earlier | None
    ) -> tuple[Hidden, tuple[Keys, Keys]]:
        """The output for the tokens that are `asking`, and the keys and values of all."""
        config, width = self.config, self.config.head_dim

        def heads_of(states: Hidden, count: int, name: str) -> Keys:
            projected = spread(projection(config, count * width, ("heads", "embed"), name)(states), "heads")
            return projected.reshape(*states.shape[:2], count, width)

        queries = heads_of(asking, (1 if config.llama else 2) * config.num_attention_heads, "q_proj")
        keys, values = (heads_of(x, config.num_key_value_heads, name) for name in ("k_proj", "v_proj"))
        gate: Array | int = 1
        if not config.llama:
            gate = jax.nn.sigmoid(queries[:, :, 1::2])
            queries, keys = norm(config, "q_norm")(queries[:, :, ::2]), norm(config, "k_norm")(keys)
        queries, keys = rotate(queries, asking_places.rotation), rotate(keys, places.rotation)

        attended = causal_attention(queries * width**-0.5, keys, values, asking_places.ranges, earlier)
        attended = spread((attended * gate).reshape(*asking.shape[:2], -1), "heads")
        return projection(config, x.shape[-1], ("embed", "heads"), "o_proj")(attended), (keys, values)
