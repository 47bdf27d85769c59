"""The mesh, and the one table that places the models' logical axes on it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from grounding_core.errors import InputError
from grounding_core.layers import Axes, Params
from grounding_core.settings import DTypeName, MeshSettings

_AXES = ("replicas", "fsdp", "experts", "sequence", "tensor")
RULES: dict[str, tuple[str, ...]] = {
    "batch": ("replicas", "fsdp", "experts"),
    "length": ("sequence",),
    "embed": ("fsdp", "experts", "sequence"),
    "heads": ("tensor",),
    "whole_heads": ("tensor", "sequence"),
    "mlp": ("tensor",),
    "vocab": ("tensor",),
    "experts": ("experts", "tensor"),
    "expert_embed": ("fsdp", "sequence"),
}
_AUTO = (AxisType.Auto,) * len(_AXES)


def _mesh_shape(settings: MeshSettings, devices: int) -> tuple[int, ...]:
    sizes, left = {}, devices
    for axis, size in settings.sizes.items():
        sizes[axis] = math.gcd(size, left)
        left //= sizes[axis]
    if sizes != settings.sizes and not settings.shrink:
        asked = " × ".join(f"mesh.{axis} {size}" for axis, size in settings.sizes.items() if size > 1)
        raise InputError(f"{asked} does not divide the {devices} device(s) here")
    return tuple(sizes.get(axis, left) for axis in _AXES)


def mesh_of(devices: Sequence[jax.Device], **sizes: int) -> Mesh:
    """These devices in this order."""
    return Mesh(np.reshape(np.array(devices), [sizes.get(axis, 1) for axis in _AXES]), _AXES, axis_types=_AUTO)


def make_mesh(settings: MeshSettings) -> Mesh:
    """All devices; one device is a mesh of one."""
    shape = _mesh_shape(settings, jax.device_count())
    if len({getattr(device, "slice_index", 0) for device in jax.devices()}) == 1:
        return jax.make_mesh(shape, _AXES, _AUTO)
    # `jax.make_mesh` refuses several GPU nodes or TPU slices. The first axes, which talk least, cross between them.
    devices = sorted(jax.devices(), key=lambda device: (device.slice_index, device.process_index, device.id))
    return mesh_of(devices, **dict(zip(_AXES, shape, strict=True)))


def abstract_mesh(settings: MeshSettings, devices: int) -> Any:
    """Stands in for a `Mesh` of devices that are not here, for tracing and lowering."""
    return AbstractMesh(_mesh_shape(settings, devices), _AXES, _AUTO)


def local_mesh() -> Mesh:
    """This process's first device alone."""
    return mesh_of(jax.local_devices()[:1])


def inference_mesh() -> Mesh:
    """Where `load` puts a model. One video has no batch to divide, so all of this host's devices share each layer."""
    return mesh_of(jax.local_devices(), tensor=jax.local_device_count())


def describe_mesh(mesh: Mesh) -> str:
    return ", ".join(f"{axis} {size}" for axis, size in mesh.shape.items() if size > 1) or "one device"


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

    return jax.tree.map(placed, shapes, is_leaf=_is_box)


def narrowed(shapes: Params, dtype: DTypeName | None) -> Params:
    """`shapes` for weights that do not train: those that the table shards, the large ones, in the compute type."""

    def narrow(box: nn.Partitioned) -> nn.Partitioned:
        if RULES.keys().isdisjoint(box.names):
            return box
        return box.replace(value=jax.ShapeDtypeStruct(box.value.shape, compute_dtype(dtype)))

    return jax.tree.map(narrow, shapes, is_leaf=_is_box)


def _is_box(node: Any) -> bool:
    return isinstance(node, nn.Partitioned)


def cast_like(params: Params, target: Params) -> Params:
    """In the types of `target`, a tree of placed shapes. A weight that has its type already is not copied."""

    def cast(leaf: jax.Array, wanted: jax.ShapeDtypeStruct) -> jax.Array:
        if leaf.dtype == wanted.dtype:
            return leaf
        return jax.jit(jnp.asarray, static_argnums=1, out_shardings=wanted.sharding)(leaf, wanted.dtype)

    return jax.tree.map(cast, params, target)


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
