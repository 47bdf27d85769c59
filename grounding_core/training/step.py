"""One optimizer step over a mesh: gradients are summed over microbatches of any shapes, then applied once."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Float

from grounding_core.layers import Params, lean_jit
from grounding_core.loss import Batch, Loss
from grounding_core.padding import Arrays
from grounding_core.settings import DTypeName
from grounding_core.sharding import narrowed, place, shard_count, sharded_activations, sharding_of, shardings
from grounding_core.training.costs import count_flops
from grounding_core.training.task import RowShapes, Stage, Task

Scalars = dict[str, Float[Array, ""]]


class TrainState(NamedTuple):
    trainable: Params
    frozen: Params
    optimizer: optax.OptState

    @property
    def params(self) -> Params:
        return {**self.frozen, **self.trainable}


def training_target(task: Task, mesh: Mesh, dtype: DTypeName | None) -> Params:
    """The parameters' shapes and shardings. A group that no stage trains needs no float32 master weights."""
    trained = {group for stage in task.stages for group in stage.learning_rates}
    shapes = task.parameter_shapes()
    return place({group: tree if group in trained else narrowed(tree, dtype) for group, tree in shapes.items()}, mesh)


def microbatch_rows(mesh: Mesh, microbatch_size: int, batch_size: int) -> int:
    """Over all devices."""
    shards = shard_count(mesh, "batch")
    return shards * min(microbatch_size, math.ceil(batch_size / shards))


class TrainStep:
    """The compiled step of one stage. `target` holds the parameters' shapes and shardings."""

    def __init__(self, stage: Stage, optimizer: optax.GradientTransformation, target: Params, mesh: Mesh) -> None:
        self._stage, self._optimizer, self._mesh, self._target = stage, optimizer, mesh, target
        trainable, _ = self._split(target)
        whole, weights = sharding_of(mesh, (), ()), shardings(trainable)
        by_path = dict(jax.tree.leaves_with_path(weights))
        # A moment lies where its weight does, and its path ends in that weight's.
        moments = jax.tree.map_with_path(
            lambda path, _: next((by_path[path[i:]] for i in range(len(path)) if path[i:] in by_path), whole),
            jax.eval_shape(optimizer.init, trainable),
        )
        self._flops: dict[tuple[tuple[int, ...], ...], float] = {}
        self._start = jax.jit(optimizer.init, out_shardings=moments)
        self._zeros = jax.jit(optax.tree.zeros_like, out_shardings=weights)
        self._cleared = jax.jit(optax.tree.zeros_like, out_shardings=weights, donate_argnums=0, keep_unused=True)
        self._spent: list[Params] = []
        self.accumulate = lean_jit(self._accumulate, out_shardings=(weights, whole), donate_argnums=0)
        self.update = lean_jit(self._apply, out_shardings=(weights, moments, whole), donate_argnums=(0, 1))

    def start(self, params: Params) -> TrainState:
        trainable, frozen = self._split(params)
        return TrainState(trainable, frozen, self._start(trainable))

    def accumulate_shapes(self, row: RowShapes, rows: int) -> tuple[Any, ...]:
        """The arguments with which to trace or lower `accumulate`."""
        trainable, frozen = self._split(self._target)
        placement = sharding_of(self._mesh, ("batch",), (rows,))
        batch = {name: jax.ShapeDtypeStruct((rows, *x.shape), x.dtype, sharding=placement) for name, x in row.items()}
        return trainable, trainable, frozen, batch

    def flops(self, batch: Batch) -> float:
        """Those of a microbatch as it is computed: with its padding, and with what `remat` computes twice."""
        shapes = tuple(array.shape for array in batch.values())
        if shapes not in self._flops:
            trainable, frozen = self._split(self._target)
            self._flops[shapes] = count_flops(self.accumulate.trace(trainable, trainable, frozen, batch).jaxpr.jaxpr)
        return self._flops[shapes]

    def gradients(self, state: TrainState, microbatches: Iterable[Arrays | Batch]) -> tuple[Params, Loss]:
        """The summed loss and its gradient."""
        summed, total = self._cleared(self._spent.pop()) if self._spent else self._zeros(state.trainable), None
        for arrays in microbatches:
            placement = {name: sharding_of(self._mesh, ("batch",), array.shape) for name, array in arrays.items()}
            summed, loss = self.accumulate(summed, state.trainable, state.frozen, jax.device_put(arrays, placement))
            total = loss if total is None else _add(total, loss)
        assert total is not None
        return summed, total

    def __call__(self, state: TrainState, microbatches: Iterable[Arrays | Batch]) -> tuple[TrainState, Scalars]:
        """Uses up the state's trainable weights and its optimizer state."""
        summed, loss = self.gradients(state, microbatches)
        trainable, optimizer, scalars = self.update(state.trainable, state.optimizer, summed, loss)
        if jax.default_backend() == "cpu":
            # Its memory would go back to the system, which is slow to hand it out again.
            self._spent.append(summed)
        return TrainState(trainable, state.frozen, optimizer), scalars

    def _split(self, params: Params) -> tuple[Params, Params]:
        trainable = {group: params[group] for group in self._stage.learning_rates}
        return trainable, {group: params[group] for group in params if group not in trainable}

    def _accumulate(self, summed: Params, trainable: Params, frozen: Params, batch: Batch) -> tuple[Params, Loss]:
        def objective(trainable: Params) -> tuple[Float[Array, ""], Loss]:
            loss = self._stage.loss({**frozen, **trainable}, batch)
            return loss.total, loss

        with sharded_activations(self._mesh):
            gradient, loss = jax.grad(objective, has_aux=True)(trainable)
        return optax.tree.add(summed, gradient), loss

    def _apply(
        self, trainable: Params, optimizer: optax.OptState, summed: Params, loss: Loss
    ) -> tuple[Params, optax.OptState, Scalars]:
        gradient, means = optax.tree.scale(1 / jnp.maximum(loss.count, 1), (summed, {"loss": loss.total, **loss.parts}))
        updates, optimizer = self._optimizer.update(gradient, optimizer, trainable)
        trainable = optax.apply_updates(trainable, updates)
        norms = {"gradient_norm": optax.tree.norm(gradient), "weight_norm": optax.tree.norm(trainable)}
        return (
            trainable,
            optimizer,
            means | norms | optax.tree.cast({"tokens": loss.tokens, "loop_flops": loss.loop_flops}, "float32"),
        )


_add = jax.jit(optax.tree.add)
