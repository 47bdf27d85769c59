"""One optimizer step over a mesh: gradients are summed over microbatches of any shapes, then applied once."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Float

from grounding_core.layers import Params
from grounding_core.padding import Arrays
from grounding_core.settings import TrainingSettings
from grounding_core.sharding import sharded_activations, sharding_of, shardings
from grounding_core.training.task import Batch, Loss, Stage

Scalars = dict[str, Float[Array, ""]]


class TrainState(NamedTuple):
    trainable: Params
    frozen: Params
    optimizer: optax.OptState

    @property
    def params(self) -> Params:
        return {**self.frozen, **self.trainable}


def schedule(settings: TrainingSettings, steps: int) -> optax.Schedule:
    """The share of the full learning rate at each step. No step has a rate of zero, which would waste its batch."""
    rising = min(round(settings.warmup * steps), steps - 1)
    falling = steps - rising
    decay = (
        optax.cosine_decay_schedule(1.0, falling)
        if settings.decay == "cosine"
        else optax.linear_schedule(1.0, 0.0, falling)
    )
    return optax.join_schedules([lambda step: (step + 1) / (rising + 1), decay], [rising])


def make_optimizer(stage: Stage, settings: TrainingSettings, steps: int) -> optax.GradientTransformation:
    """AdamW with a rate for each group, after clipping all groups' gradients as one."""
    rates = {group: optax.scale(-rate) for group, rate in stage.learning_rates.items()}
    return optax.chain(
        optax.clip_by_global_norm(settings.clip_norm),
        optax.scale_by_adam(),
        optax.add_decayed_weights(settings.weight_decay),
        optax.scale_by_schedule(schedule(settings, steps)),
        optax.partition(rates, {group: group for group in rates}),
    )


class TrainStep:
    """The compiled step of one stage. `target` holds the parameters' shapes and shardings."""

    def __init__(self, stage: Stage, optimizer: optax.GradientTransformation, target: Params, mesh: Mesh) -> None:
        self._stage, self._optimizer, self._mesh = stage, optimizer, mesh
        trainable, _ = self._split(target)
        whole, weights = sharding_of(mesh, (), ()), shardings(trainable)
        moments = optax.tree_map_params(
            optimizer,
            lambda _, sharding: sharding,
            jax.eval_shape(optimizer.init, trainable),
            weights,
            transform_non_params=lambda _: whole,
        )
        self._start = jax.jit(optimizer.init, out_shardings=moments)
        self._zeros = jax.jit(optax.tree.zeros_like, out_shardings=weights)
        self.accumulate = jax.jit(self._accumulate, out_shardings=(weights, whole), donate_argnums=0)
        self._update = jax.jit(self._apply, out_shardings=(weights, moments, whole), donate_argnums=(0, 1))

    def start(self, params: Params) -> TrainState:
        trainable, frozen = self._split(params)
        return TrainState(trainable, frozen, self._start(trainable))

    def gradients(self, state: TrainState, microbatches: Iterable[Arrays]) -> tuple[Params, Loss]:
        """The summed loss and its gradient."""
        summed, total = self._zeros(state.trainable), None
        for arrays in microbatches:
            placement = {name: sharding_of(self._mesh, ("batch",), array.shape) for name, array in arrays.items()}
            summed, loss = self.accumulate(summed, state.trainable, state.frozen, jax.device_put(arrays, placement))
            total = loss if total is None else _add(total, loss)
        assert total is not None
        return summed, total

    def __call__(self, state: TrainState, microbatches: Iterable[Arrays]) -> tuple[TrainState, Scalars]:
        """Uses up the state's trainable weights and its optimizer state."""
        summed, loss = self.gradients(state, microbatches)
        trainable, optimizer, scalars = self._update(state.trainable, state.optimizer, summed, loss)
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
        return trainable, optimizer, means | norms


_add = jax.jit(optax.tree.add)
