"""Whether a recipe fits a mesh, worked out from shapes alone."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.core import ShapedArray

from grounding_core.chips import CHIPS
from grounding_core.layers import Params
from grounding_core.settings import MeshSettings, Recipe
from grounding_core.sharding import abstract_mesh, compute_dtype, describe_mesh, shard_count
from grounding_core.training.costs import count_flops, peak_bytes
from grounding_core.training.optimizer import make_optimizer
from grounding_core.training.step import TrainStep, microbatch_rows, training_target
from grounding_core.training.task import RowShapes, Stage, Task

_USABLE = 0.9
"""Of a device's memory. The runtime and the collectives' buffers take the rest."""


class Budget(NamedTuple):
    """A stage's bytes on each device, and its FLOPs a step over all of them."""

    weights: float
    gradients: float
    optimizer: float
    activations: float
    flops: float

    @property
    def total(self) -> float:
        return self.weights + self.gradients + self.optimizer + self.activations


def trace_step(task: Task, stage: Stage, recipe: Recipe, mesh: Any, rows: int) -> tuple[TrainStep, tuple[Any, ...]]:
    """The step, and the shapes that its `accumulate` takes for `rows` of the longest rows."""
    target = training_target(task, mesh, recipe.dtype)
    step = TrainStep(stage, make_optimizer(stage, recipe.training, 1, task.parameter_shapes()), target, mesh)
    return step, step.accumulate_shapes(task.longest_row(stage), rows)


def stage_budget(task: Task, stage: Stage, recipe: Recipe) -> Budget:
    training, mesh = recipe.training, abstract_mesh(recipe.mesh, recipe.hardware.devices)
    rows = microbatch_rows(mesh, training.microbatch_size, training.batch_size) // shard_count(mesh, "batch")
    # One device's rows, traced whole: inside a `shard_map`, shapes would be a shard's, and elsewhere not.
    step, arguments = trace_step(task, stage, recipe, abstract_mesh(MeshSettings(), 1), rows)
    jaxpr = step.accumulate.trace(*arguments).jaxpr.jaxpr

    target = training_target(task, mesh, recipe.dtype)
    weight_shapes = {_sizes(leaf.shape[layers:]) for leaf in jax.tree.leaves(target) for layers in range(3)}

    def is_activation(value: ShapedArray) -> bool:
        return _sizes(value.shape) not in weight_shapes

    trained = _bytes_a_device([target[group] for group in stage.learning_rates])
    return Budget(
        weights=_bytes_a_device(target),
        gradients=2 * trained,  # The running sum, and a microbatch's own.
        optimizer=2 * trained,
        activations=peak_bytes(jaxpr, CHIPS[recipe.hardware.chip].platform, is_activation)
        / shard_count(mesh, "length"),
        flops=(count_flops(jaxpr) / rows + _loop_flops(stage, target, task.longest_row(stage))) * training.batch_size,
    )


def _loop_flops(stage: Stage, target: Params, row: RowShapes) -> float:
    def filled(leaf: Any) -> jax.Array:
        return jnp.zeros(leaf.shape, leaf.dtype) if isinstance(leaf, jax.ShapeDtypeStruct) else jnp.asarray(leaf)

    def count() -> Any:
        return stage.loss(jax.tree.map(filled, target), {name: filled(x)[None] for name, x in row.items()}).loop_flops

    # The model is dead code here, which `jit` drops before it compiles.
    return float(jax.jit(count)())


def _sizes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The same for a weight, its transpose and a slice of one layer."""
    return tuple(sorted(size for size in shape if size > 1))


def _bytes_a_device(tree: Any) -> int:
    return sum(math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def budget_report(task: Task, recipe: Recipe) -> str:
    hardware, chip = recipe.hardware, CHIPS[recipe.hardware.chip]
    sizes = {group: sum(x.size for x in jax.tree.leaves(tree)) for group, tree in task.parameter_shapes().items()}
    lines = [
        f"{hardware.devices} x {hardware.chip} ({chip.gigabytes} GB), {compute_dtype(recipe.dtype)}; "
        f"mesh: {describe_mesh(abstract_mesh(recipe.mesh, hardware.devices))}",
        f"Parameters: {sum(sizes.values()):,} ({', '.join(f'{group} {size:,}' for group, size in sizes.items())})",
        "Computed from shapes, not run. GB a device, for the longest rows:",
        _line("stage", *Budget._fields[:4], "total", "fits", "FLOPs/step", "s at peak"),
    ]
    for stage in task.stages:
        budget = stage_budget(task, stage, recipe)
        gigabytes = (f"{size / 1e9:.2f}" for size in (*budget[:4], budget.total))
        fits = "yes" if budget.total <= _USABLE * chip.gigabytes * 1e9 else "NO"
        seconds = budget.flops / (hardware.devices * chip.teraflops * 1e12)
        lines.append(_line(stage.name, *gigabytes, fits, f"{budget.flops:.2e}", f"{seconds:.3g}"))
    return "\n".join(lines)


def _line(name: str, *cells: str) -> str:
    return f"{name:12}" + "".join(f"{cell:>12}" for cell in cells)
