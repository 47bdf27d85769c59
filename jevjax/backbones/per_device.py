"""Kernels that the compiler cannot divide among devices by itself run on each device's own share."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
from jax.sharding import PartitionSpec

from grounding_core.layers import Axes


def mesh_axes(logical: str, size: int, without: Sequence[str] = ()) -> tuple[str, ...]:
    """The mesh axes that cut a logical axis of this size: as many of those in the sharding table as divide it."""
    mesh = jax.sharding.get_abstract_mesh()
    chosen: tuple[str, ...] = ()
    for name in () if mesh.empty else dict(nn.get_logical_axis_rules()).get(logical) or ():
        if name not in without and mesh.shape[name] > 1 and size % share_count((*chosen, name)) == 0:
            chosen += (name,)
    return chosen


def share_count(axes: Sequence[str]) -> int:
    return math.prod(jax.sharding.get_abstract_mesh().shape[name] for name in axes)


def per_device(
    kernel: Callable[..., Any], cuts: dict[str, tuple[str, ...]], inputs: Sequence[Axes], outputs: Sequence[Axes]
) -> Callable[..., Any]:
    """`kernel` returns a tuple. `inputs` and `outputs` name their leading axes, and `cuts` their mesh axes."""
    if jax.sharding.get_abstract_mesh().size <= 1:
        return kernel

    def specs(arrays: Sequence[Axes]) -> tuple[PartitionSpec, ...]:
        return tuple(PartitionSpec(*(cuts[axis] or None if axis else None for axis in axes)) for axes in arrays)

    return jax.shard_map(kernel, in_specs=specs(inputs), out_specs=specs(outputs), check_vma=False)
