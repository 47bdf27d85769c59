"""Copies of a model's weights on a host's own devices, so that each can work without waiting for any other."""

import math
from collections.abc import Sequence

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from grounding_core.layers import Params
from grounding_core.sharding import mesh_of

_WEIGHTS_SHARE = 0.25
"""Of a device's memory. The rest is for a long video's activations, and during training for its state."""


def devices_per_copy(params: Params) -> int:
    """The fewest on which the weights leave room to work, and at most a host's."""
    local = jax.local_devices()
    room = _WEIGHTS_SHARE * (local[0].memory_stats() or {}).get("bytes_limit", math.inf)
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(params))
    return next((n for n in range(1, len(local)) if len(local) % n == 0 and size / n <= room), len(local))


def local_copies(params: Params, devices_each: int) -> list[Params]:
    """This host's copies, each tensor parallel over its devices. Where `params` span hosts, all must call this."""
    spans_hosts = not all(leaf.is_fully_addressable for leaf in jax.tree.leaves(params))
    devices = sorted(jax.devices() if spans_hosts else jax.local_devices(), key=lambda d: (d.process_index, d.id))
    together = mesh_of(devices, replicas=len(devices) // devices_each, tensor=devices_each)
    # One leaf at a time, so that only one is in transit.
    moved = jax.tree.map(lambda leaf: jax.device_put(leaf, _like(leaf, together)).block_until_ready(), params)

    def copy_on(group: Sequence[jax.Device]) -> Params:
        mesh = mesh_of(group, tensor=devices_each)

        def view(leaf: jax.Array) -> jax.Array:
            shards = [shard.data for shard in leaf.addressable_shards if shard.device in group]
            return jax.make_array_from_single_device_arrays(leaf.shape, _like(leaf, mesh), shards)

        return jax.tree.map(view, moved)

    groups = [devices[start : start + devices_each] for start in range(0, len(devices), devices_each)]
    return [copy_on(group) for group in groups if group[0].process_index == jax.process_index()]


def _like(leaf: jax.Array, mesh: Mesh) -> NamedSharding:
    """The leaf's placement on another mesh, along the axes that this one divides evenly."""

    def divides(part: str | tuple[str, ...] | None, size: int) -> bool:
        return size % math.prod(mesh.shape[name] for name in jax.tree.leaves(part)) == 0

    parts = zip(getattr(leaf.sharding, "spec", ()), leaf.shape, strict=False)
    return NamedSharding(mesh, PartitionSpec(*(part if divides(part, size) else None for part, size in parts)))
