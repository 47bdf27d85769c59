"""Low-rank adapters. They are a group of their own, which mirrors the tree of the weights that they adapt."""

import math
from collections.abc import Collection

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float

from grounding_core.layers import LinearWeight, Params, contract
from grounding_core.sharding import shardings

LORA = "lora"


def adapter_shapes(shapes: Params, groups: Collection[str], rank: int) -> Params:
    """For each `Linear` of attention or an MLP, in those of `groups` that have attention. They are replicated."""
    linears = {path: box for path, box in flatten_dict(shapes).items() if isinstance(box, LinearWeight)}
    adapted = {path[0] for path, box in linears.items() if "heads" in box.names} & set(groups)
    adapters = {}
    for path, box in linears.items():
        if path[0] in adapted and {"heads", "mlp"} & set(box.names):
            *layers, outputs, inputs = box.value.shape
            for name, shape in {"lora_a": (*layers, rank, inputs), "lora_b": (*layers, outputs, rank)}.items():
                value = jax.ShapeDtypeStruct(shape, jnp.float32)
                adapters[*path[:-1], name] = nn.LogicallyPartitioned(value, (None,) * len(shape))
    return unflatten_dict(adapters)


def initial_adapters(target: Params, seed: int) -> Params:
    """B is zero, so training starts from the model as it is."""

    def initialise() -> Params:
        adapters = {}
        for index, (path, leaf) in enumerate(sorted(flatten_dict(target).items())):
            bound = 1 / math.sqrt(leaf.shape[-1]) if path[-1] == "lora_a" else 0.0
            key = jax.random.fold_in(jax.random.key(seed), index)
            adapters[path] = jax.random.uniform(key, leaf.shape, leaf.dtype, -bound, bound)
        return unflatten_dict(adapters)

    return jax.jit(initialise, out_shardings=shardings(target))()


def attached(params: Params) -> Params:
    """With each adapter beside its weight, where `Linear` applies it."""
    return unflatten_dict({path[path[0] == LORA :]: leaf for path, leaf in flatten_dict(params).items()})


def merged(params: Params) -> Params:
    """Plain weights: W + B·A."""
    leaves = flatten_dict(attached(params))
    for module in [path[:-1] for path in leaves if path[-1] == "lora_a"]:
        a, b, weight = (leaves.pop((*module, name)) for name in ("lora_a", "lora_b", "weight"))
        leaves[*module, "weight"] = jax.jit(_merge, out_shardings=weight.sharding)(weight, a, b)
    return unflatten_dict(leaves)


def _merge(
    weight: Float[Array, "*layers out in"], a: Float[Array, "*layers rank in"], b: Float[Array, "*layers out rank"]
) -> Float[Array, "*layers out in"]:
    return (weight + contract("...or,...ri->...oi", b, a)).astype(weight.dtype)
