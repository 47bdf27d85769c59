"""Checks of any model's step on meshes. All but `lower_step` need 8 devices: call them through `on_devices`.

`shapes` is `Task.parameter_shapes()`, `params` its values, and `batch` one microbatch of NumPy arrays with 8 rows.
"""

import jax
import numpy as np

from grounding_core.settings import MeshSettings, TrainingSettings
from grounding_core.sharding import abstract_mesh, local_mesh, make_mesh, place, shardings
from grounding_core.training.budget import trace_step
from grounding_core.training.optimizer import make_optimizer
from grounding_core.training.step import TrainStep, microbatch_rows
from tests.processes import on_devices as on_devices

MESHES = {
    "data": MeshSettings(replicas=8),
    "fsdp": MeshSettings(),
    "tensor": MeshSettings(tensor=8),
    "sequence": MeshSettings(sequence=8),
    "experts": MeshSettings(experts=8),
    "mixed": MeshSettings(replicas=2, tensor=2),
}


def _start(stage, shapes, params, mesh):
    target = place(shapes, mesh)
    step = TrainStep(stage, make_optimizer(stage, TrainingSettings(batch_size=8), 1, shapes), target, mesh)
    return step, step.start(jax.device_put(jax.device_get(params), shardings(target)))


def mean_loss_and_gradients(stage, shapes, params, batch, mesh):
    step, state = _start(stage, shapes, params, mesh)
    summed, loss = jax.device_get(step.gradients(state, [batch]))
    return jax.tree.map(lambda total: total / loss.count, (loss.total, summed))


def _assert_close(actual, expected, name):
    assert max(np.abs(leaf).max() for leaf in jax.tree.leaves(expected[1])) > 1e-2, "the tolerance hides the gradients"
    for (path, got), wanted in zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-4, err_msg=name + jax.tree_util.keystr(path))


def assert_meshes_agree(stage, shapes, params, batch, meshes=MESHES):
    """Each mesh gives one device's loss and gradients within 1e-4."""
    assert jax.device_count() == 8
    expected = mean_loss_and_gradients(stage, shapes, params, batch, local_mesh())
    for name, settings in meshes.items():
        _assert_close(mean_loss_and_gradients(stage, shapes, params, batch, make_mesh(settings)), expected, name)


def assert_pmap_agrees(stage, shapes, params, batch):
    """The pure loss under `pmap` gives the sharded step's loss and gradients within 1e-4."""

    def on_each(params, batch):
        def total(trainable):
            loss = stage.loss({**params, **trainable}, batch)
            return loss.total, loss.count

        trainable = {group: params[group] for group in stage.learning_rates}
        (loss, count), gradients = jax.lax.psum(jax.value_and_grad(total, has_aux=True)(trainable), "devices")
        return jax.tree.map(lambda summed: summed / count, (loss, gradients))

    split = {name: array.reshape(8, -1, *array.shape[1:]) for name, array in batch.items()}
    mapped = jax.device_get(jax.pmap(on_each, "devices", in_axes=(None, 0))(jax.device_get(params), split))
    expected = mean_loss_and_gradients(stage, shapes, params, batch, make_mesh(MeshSettings()))
    _assert_close(jax.tree.map(lambda leaf: leaf[0], mapped), expected, "pmap")


def assert_fsdp_holds_an_eighth(stage, shapes, params, batch):
    """By the compiled step's own account of a device's memory. Norms and biases stay whole, hence the margin."""

    def size(tree):
        return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))

    step, state = _start(stage, shapes, params, make_mesh(MeshSettings()))
    summed, loss = step.gradients(state, [batch])
    arguments = step.accumulate_shapes({name: array[0] for name, array in batch.items()}, 8)
    accumulate = step.accumulate.lower(*arguments).compile().memory_analysis()
    update = step.update.lower(state.trainable, state.optimizer, summed, loss).compile().memory_analysis()
    shares = (
        accumulate.argument_size_in_bytes / size((summed, state.params, batch)),
        accumulate.output_size_in_bytes / size(summed),
        update.argument_size_in_bytes / size((state.trainable, state.optimizer, summed)),
        update.output_size_in_bytes / size((state.trainable, state.optimizer)),
    )
    assert all(0.1 < share < 0.16 for share in shares), shares
    return shares


def lower_step(task, stage, recipe, devices, platform):
    """The recipe's step at its longest rows, exported for devices that are not here."""
    mesh = abstract_mesh(recipe.mesh, devices)
    rows = microbatch_rows(mesh, recipe.training.microbatch_size, recipe.training.batch_size)
    step, arguments = trace_step(task, stage, recipe, mesh, rows)
    exported = jax.export.export(step.accumulate, platforms=[platform])(*arguments)
    assert (exported.platforms, exported.nr_devices) == ((platform,), devices)
    return exported
