"""Qwen3.5-MoE's MLP: each token goes to a few experts, through grouped matrix products that drop no token."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from grounding_core.layers import weight
from jevjax.backbones.blocks import GatedMLP, Hidden, projection
from jevjax.backbones.config import TextConfig
from jevjax.backbones.grouped import grouped_product
from jevjax.backbones.per_device import mesh_axes, per_device

Chosen = Int[Array, "*tokens chosen"]
Shares = Float[Array, "*tokens chosen"]
_TOKENS_AT_ONCE = 16384
"""A token is copied for each of its experts, so a long sequence is taken in parts."""


class MixtureOfExperts(nn.Module):
    config: TextConfig

    @nn.compact
    def __call__(self, x: Hidden) -> Hidden:
        config = self.config
        scores = projection(config, config.num_experts, (None, "embed"), "gate")(x.astype(jnp.float32))
        best, chosen = jax.lax.top_k(scores, config.num_experts_per_tok)
        routed = Experts(config, name="experts")(x, chosen, jax.nn.softmax(best))
        shared = GatedMLP(config, config.shared_expert_intermediate_size, name="shared_expert")(x)
        return routed + jax.nn.sigmoid(projection(config, 1, (None, "embed"), "shared_expert_gate")(x)) * shared


class Experts(nn.Module):
    """The devices that share the experts see the same tokens. Each applies its own experts, and their sums add up."""

    config: TextConfig

    @nn.compact
    def __call__(self, x: Hidden, chosen: Chosen, shares: Shares) -> Hidden:
        count, inner, (rows, length, width) = self.config.num_experts, self.config.moe_intermediate_size, x.shape
        init = nn.initializers.normal(self.config.initializer_range)
        gate_up = weight(self, "gate_up_proj", init, (count, 2 * inner, width), ("experts", None, "expert_embed"))
        down = weight(self, "down_proj", init, (count, width, inner), ("experts", "expert_embed", None))

        sharing = mesh_axes("experts", count)
        cuts = {"experts": sharing, "batch": mesh_axes("batch", rows, sharing), "length": mesh_axes("length", length)}
        tokens = ("batch", "length")
        kernel = per_device(partial(_on_device, sharing), cuts, [*[tokens] * 3, *[("experts",)] * 2], [tokens])
        return kernel(x, chosen, shares, gate_up.astype(x.dtype), down.astype(x.dtype))[0]


def _on_device(
    sharing: tuple[str, ...], x: Hidden, chosen: Chosen, shares: Shares, gate_up: Array, down: Array
) -> tuple[Hidden]:
    if sharing:
        chosen -= jax.lax.axis_index(sharing) * len(down)
    count = x.shape[0] * x.shape[1]
    parts = next(parts for parts in range(-(-count // _TOKENS_AT_ONCE), count + 1) if count % parts == 0)
    apply = jax.checkpoint(lambda part: apply_experts(part[0], part[1], part[2], gate_up, down), prevent_cse=False)
    summed = jax.lax.map(apply, tuple(y.reshape(parts, count // parts, -1) for y in (x, chosen, shares)))
    return (jax.lax.psum(summed.reshape(x.shape), sharing),)


def apply_experts(
    x: Float[Array, "tokens width"],
    chosen: Chosen,
    shares: Shares,
    gate_up: Float[Array, "experts 2*inner width"],
    down: Float[Array, "experts width inner"],
) -> Float[Array, "tokens width"]:
    """Σ share · expert(x) over those of a token's chosen experts that are among these."""
    experts = jnp.where((chosen >= 0) & (chosen < len(down)), chosen, len(down)).ravel()
    order, sizes = jnp.argsort(experts), jnp.bincount(experts, length=len(down) + 1)[:-1]
    # The rows of other devices' experts come last, and stay zero.
    gate, up = jnp.split(grouped_product(x[order // chosen.shape[-1]], gate_up, sizes), 2, axis=-1)
    results = grouped_product(jax.nn.silu(gate) * up, down, sizes)[jnp.argsort(order)]
    return (results.reshape(*chosen.shape, -1) * shares[..., None]).sum(1).astype(x.dtype)
