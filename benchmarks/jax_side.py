"""What our side of every model row shares."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
from flax.traverse_util import flatten_dict

from benchmarks.measuring import Work, random_tensor
from grounding_core.layers import Params
from grounding_core.loss import Loss
from grounding_core.padding import Arrays
from grounding_core.settings import TrainingSettings
from grounding_core.sharding import local_mesh, place
from grounding_core.training.optimizer import make_optimizer
from grounding_core.training.step import TrainStep
from grounding_core.training.task import Stage
from grounding_core.weights import NameTable, StoredTensor, load_weights


def random_params(shapes: Params, table: NameTable, dtype: str) -> Params:
    target = place(shapes, local_mesh())
    sizes = {
        str(name): leaf.shape[table(path).ndim :]
        for path, leaf in flatten_dict(target, sep=".").items()
        for name in table(path).flat
    }
    tensors = {name: StoredTensor(shape, partial(random_tensor, name, shape)) for name, shape in sizes.items()}
    return load_weights(tensors, target, table, source=Path(), dtype=jax.numpy.dtype(dtype))


def training(
    loss: Callable[..., Loss], shapes: Params, params: Params, checked: Arrays, batch: Arrays, flops: float
) -> Work:
    """The trainer's own step. The output is the loss and the gradient's norm of a first step on `checked`."""
    stage, mesh = Stage(name="", learning_rates=dict.fromkeys(params, 1e-5), loss=loss, epochs=1), local_mesh()
    step = TrainStep(
        stage, make_optimizer(stage, TrainingSettings(batch_size=1), 1000, shapes), place(shapes, mesh), mesh
    )
    state = step.start(params)

    def take(batch: Arrays) -> list[float]:
        nonlocal state
        state, scalars = step(state, [batch])
        return [float(scalars["loss"]), float(scalars["gradient_norm"])]

    return Work([partial(take, batch)], partial(take, checked), flops)
