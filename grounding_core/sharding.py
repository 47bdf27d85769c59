"""The mesh, and the one table that places the models' logical axes on it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from grounding_core.errors import InputError
from grounding_core.layers import Axes, Params
from grounding_core.settings import DTypeName, MeshSettings

_AXES = ("replicas", "fsdp", "experts", "sequence", "tensor")
RULES: dict[str, tuple[str, ...]] = {
    "batch": ("replicas", "fsdp", "experts"),
    "length": ("sequence",),
    "embed": ("fsdp", "experts", "sequence"),
    "heads": ("tensor",),
    "mlp": ("tensor",),
    "vocab": ("tensor",),
    "experts": ("experts",),
    "expert_embed": ("fsdp", "sequence"),
}


def make_mesh(settings: MeshSettings) -> Mesh:
    """All devices; one device is a mesh of one."""
    sizes = vars(settings)
    fsdp, left_over = divmod(jax.device_count(), math.prod(sizes.values()))
    if left_over:
        asked = " × ".join(f"mesh.{axis} {size}" for axis, size in sizes.items() if size > 1)
        raise InputError(f"{asked} does not divide the {jax.device_count()} device(s) here")
    return jax.make_mesh(tuple(sizes.get(axis, fsdp) for axis in _AXES), _AXES, (AxisType.Auto,) * len(_AXES))


def shard_count(mesh: Mesh, axis: str | None) -> int:
    """Into how many parts a logical axis is cut."""
    return math.prod(mesh.shape[name] for name in RULES.get(axis or "", ()))


def sharding_of(mesh: Mesh, axes: Axes, shape: tuple[int, ...]) -> NamedSharding:
    """An axis that its devices do not divide evenly stays whole."""
    parts = [
        RULES.get(axis or "") if size % shard_count(mesh, axis) == 0 else None
        for axis, size in zip(axes, shape, strict=False)
    ]
    return NamedSharding(mesh, PartitionSpec(*parts))


def place(shapes: Params, mesh: Mesh) -> Params:
    """From `eval_shape` of a module's `init` to the same shapes with their shardings."""

    def placed(box: nn.Partitioned) -> jax.ShapeDtypeStruct:
        shape = box.value.shape
        return jax.ShapeDtypeStruct(shape, box.value.dtype, sharding=sharding_of(mesh, box.names, shape))

    return jax.tree.map(placed, shapes, is_leaf=lambda node: isinstance(node, nn.Partitioned))


def shardings(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.sharding, tree)


@contextmanager
def sharded_activations(mesh: Mesh) -> Iterator[None]:
    """While tracing inside it, the models' `nn.with_logical_constraint` follows the table."""
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh), nn.logical_axis_rules(tuple(RULES.items())):
        yield


def compute_dtype(name: DTypeName | None) -> jnp.dtype:
    """By default bfloat16 where the hardware gains from it."""
    return jnp.dtype(name or ("float32" if jax.default_backend() == "cpu" else "bfloat16"))


def local_mesh() -> Mesh:
    """This process's first device alone."""
    return jax.make_mesh((1,) * len(_AXES), _AXES, (AxisType.Auto,) * len(_AXES), devices=jax.local_devices()[:1])
