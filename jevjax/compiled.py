"""The model's parts, compiled for asking."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from grounding_core.layers import Params, lean_jit
from grounding_core.sharding import sharded_activations, sharding_of
from jevjax.backbones.language import Memory, empty_memory
from jevjax.backbones.mixers import Recurrent
from jevjax.model import VideoJev


class Compiled:
    """`see`, `read` and `score` are the methods of `VideoJev`, each with its own group of the parameters."""

    def __init__(self, module: VideoJev, mesh: Mesh) -> None:
        self.module, self.mesh, self.text = module, mesh, module.config.backbone_config.text_config
        whole = sharding_of(mesh, (), ())
        by_head = sharding_of(mesh, (None, None, None, "heads"), (1, 1, 1, self.text.num_key_value_heads))
        # Always placed alike, or each new placement would be compiled again.
        self.memory_shardings: Any = Memory(Recurrent(whole, whole), by_head, by_head, whole)  # type: ignore[arg-type]
        placed = partial(jax.jit, out_shardings=self.memory_shardings)
        self.see = lean_jit(self._method("see", "vision"), out_shardings=whole)
        self.read = lean_jit(self._method("read", "language"), out_shardings=(whole, self.memory_shardings))
        self.score = jax.jit(self._method("score", "head"), out_shardings=whole)
        self.empty = placed(partial(empty_memory, self.text, dtype=module.dtype), static_argnums=0)
        self.resize = placed(_resize, static_argnums=1)
        self.append = placed(_append, donate_argnums=(0, 1))

    def _method(self, name: str, group: str) -> Callable[..., Any]:
        def apply(params: Params, *inputs: Any) -> Any:
            with sharded_activations(self.mesh):
                return self.module.apply({"params": {group: params}}, *inputs, method=name)

        apply.__name__ = name
        return apply


def compiled_for(module: VideoJev, params: Params) -> Compiled:
    """On the devices that hold `params`."""
    return _compiled(module, jax.tree.leaves(params)[0].sharding.mesh)


_compiled = cache(Compiled)


def _resize(memory: Memory, capacity: int) -> Memory:
    def resized(x: jax.Array) -> jax.Array:
        return jax.lax.pad(
            x, jnp.zeros((), x.dtype), [(0, (capacity - x.shape[2]) * (axis == 2), 0) for axis in range(5)]
        )

    return memory._replace(keys=resized(memory.keys), values=resized(memory.values))


def _append(keys: jax.Array, values: jax.Array, length: jax.Array, new: Memory) -> Memory:
    write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=length, axis=2)
    return Memory(new.recurrent, write(keys, new.keys), write(values, new.values), length + new.length)
