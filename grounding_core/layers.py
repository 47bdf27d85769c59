"""Layers that both models are made of.

Weights keep PyTorch's names and layout, so published checkpoints load without being transposed. Each layer computes
in its input's type, whatever type its weights are stored in.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jax.nn.initializers import Initializer
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

Params = Mapping[str, Any]
Axes = tuple[str | None, ...]

MASKED = -1e30
"""A score that softmax ignores. It is finite, so that a row of padding gives no NaN."""


lean_jit = partial(jax.jit, compiler_options={"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"})
"""For whole models. A CPU gets its working memory anew at each call, so less of it is also quicker."""


def precision_for(x: Array) -> jax.lax.Precision | None:
    """Accelerators round float32 products unless they are told not to."""
    return jax.lax.Precision.HIGHEST if x.dtype == jnp.float32 else None


def contract(formula: str, left: Array, right: Array, result: DTypeLike | None = None) -> Array:
    """`einsum` in the type of `left`."""
    precision = precision_for(left)
    return jnp.einsum(formula, left, right.astype(left.dtype), precision=precision, preferred_element_type=result)


def unfused(function: Callable[..., Array]) -> Callable[..., Array]:
    """On a CPU, keeps `function` and its gradient from being fused with their neighbours.

    That compiler fuses transposes, pads and reshapes into loops that it then cannot vectorise.
    """
    apart = jax.jit(function)

    def call(*arrays: Array) -> Array:
        if jax.default_backend() != "cpu" or jax.sharding.get_abstract_mesh().size > 1:
            return function(*arrays)
        with set_xla_metadata(inlineable="false"):
            return apart(*arrays)

    return call


def squeezed(x: Float[Array, "*batch width"]) -> Float[Array, "*fewer width"]:
    """Without a batch's axes of size one, over which a CPU sums some twenty times as slowly."""
    return x.squeeze([axis for axis, size in enumerate(x.shape[:-1]) if size == 1])


def masked_mean(values: Float[Array, "*batch n"], mask: Bool[Array, "*batch n"]) -> Float[Array, "*batch"]:
    """Zero for a row of padding."""
    return jnp.sum(values, axis=-1, where=mask) / jnp.maximum(mask.sum(-1), 1)


def cross_entropy(
    logits: Float[Array, "*batch n"], targets: Float[Array, "*batch n"], mask: Bool[Array, "*batch n"]
) -> Float[Array, "*batch"]:
    """−Σ target · log softmax(logit) over the unmasked entries; zero for a row of padding."""
    return -jnp.sum(targets * jax.nn.log_softmax(jnp.where(mask, logits, MASKED)), axis=-1, where=mask)


def map_heads(attend: Callable[..., Array], *operands: Float[Array, "heads ..."]) -> Float[Array, "heads ..."]:
    """`vmap` that keeps no scores for the backward pass. A CPU takes a head at a time, so that they stay in cache."""
    attend = jax.checkpoint(attend, prevent_cse=False)
    return jax.lax.platform_dependent(
        *operands, cpu=lambda *operands: jax.lax.map(lambda head: attend(*head), operands), default=jax.vmap(attend)
    )


def weight(module: nn.Module, name: str, init: Initializer, shape: tuple[int, ...], axes: Axes = ()) -> Array:
    """Declares a parameter with the logical axes that the sharding table places; by default it is replicated."""
    return _declare(module, name, nn.LogicallyPartitioned, init, shape, axes)


def _declare(module: nn.Module, name: str, box: type, init: Initializer, shape: tuple[int, ...], axes: Axes) -> Array:
    if module.has_variable("params", name):
        # `param` would trace the initializer to check the shape, which loading has done, at half the cost of a trace.
        stored = nn.unbox(module.get_variable("params", name))
        return _from_bits(stored) if stored.dtype == jnp.uint16 else stored
    return module.param(name, lambda key: box(init(key, shape), axes or (None,) * len(shape)))


def as_bits(params: Params) -> Params:
    """On one CPU, bfloat16 weights as integers in the same memory, which each layer turns back as it needs them.

    That compiler slices bfloat16 by first widening the whole stack of layers, which takes twice the model's size.
    """

    def viewed(leaf: jax.Array) -> jax.Array:
        if leaf.dtype != jnp.bfloat16 or [device.platform for device in leaf.devices()] != ["cpu"]:
            return leaf
        return jax.device_put(np.asarray(leaf).view(np.uint16), leaf.sharding)

    return jax.tree.map(viewed, params)


def _from_bits(bits: Array) -> Float[Array, "*shape"]:
    return jax.lax.bitcast_convert_type(bits.astype(jnp.uint32) << 16, jnp.float32)


def stacked(layer: type[nn.Module], count: int, *, remat: bool = False, in_axes: Any = nn.broadcast) -> Any:
    """`count` copies of a layer `(carry, *inputs) -> (carry, output)`, compiled once and run under `scan`."""
    return nn.scan(
        nn.remat(layer, prevent_cse=False) if remat else layer,
        length=count,
        check_constancy_invariants=False,
        in_axes=in_axes,
        variable_axes={"params": 0},
        split_rngs={"params": True},
        metadata_params={nn.PARTITION_NAME: "layers"},
    )


# For the weight's gradient, a CPU transposes the output's, which is slow when fused with the work before it.
_project = unfused(partial(contract, "...i,oi->...o"))


class LinearWeight(nn.LogicallyPartitioned):
    """Marks, among a model's parameter shapes, the weights that can take an adapter."""


class Linear(nn.Module):
    width: int
    axes: Axes = (None, None)
    """The logical axes of the weight: output, then input."""
    use_bias: bool = True
    init_weight: Initializer = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform", -1, -2)

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch width"]:
        shape = (self.width, x.shape[-1])
        y = _project(x, _declare(self, "weight", LinearWeight, self.init_weight, shape, self.axes))
        if self.has_variable("params", "lora_a"):
            y += _project(_project(x, self.get_variable("params", "lora_a")), self.get_variable("params", "lora_b"))
        if self.use_bias:
            y += weight(self, "bias", nn.initializers.zeros, (self.width,), self.axes[:1]).astype(y.dtype)
        return y


class LayerNorm(nn.Module):
    epsilon: float

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        scale = weight(self, "weight", nn.initializers.ones, x.shape[-1:])
        bias = weight(self, "bias", nn.initializers.zeros, x.shape[-1:])
        wide = squeezed(x).astype(jnp.float32)
        centred = wide - wide.mean(-1, keepdims=True)
        normed = centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + self.epsilon)
        return (normed * scale + bias).astype(x.dtype).reshape(x.shape)


class Embedding(nn.Module):
    count: int
    width: int
    deviation: float = 0.02

    @nn.compact
    def __call__(self, ids: Int[Array, "*batch"]) -> Float[Array, "*batch width"]:
        init = nn.initializers.normal(self.deviation)
        table = weight(self, "weight", init, (self.count, self.width), ("vocab", "embed"))
        # Otherwise the result is cut along its width, and each device gathers the whole batch to cut it anew.
        return jnp.take(nn.with_logical_constraint(table, ("vocab", None)), ids, 0, mode="clip")
