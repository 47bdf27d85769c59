"""Any task, trained through LoRA."""

import dataclasses
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from grounding_core.errors import InputError
from grounding_core.layers import Params
from grounding_core.lora import LORA, adapter_shapes, attached, initial_adapters, merged
from grounding_core.loss import Batch, Loss
from grounding_core.padding import Arrays
from grounding_core.records import Record
from grounding_core.settings import LoraSettings
from grounding_core.training.task import Example, Predictor, RowShapes, Stage, Task


class AdaptedTask:
    """The groups with attention are frozen, and their adapters train in their place. Other groups train as before."""

    def __init__(self, task: Task, settings: LoraSettings, seed: int) -> None:
        self._task, self._settings, self._seed = task, settings, seed
        shapes = task.parameter_shapes()
        trained = {group for stage in task.stages for group in stage.learning_rates}
        self._shapes = {**shapes, LORA: adapter_shapes(shapes, trained, settings.rank)}
        if not self._shapes[LORA]:
            raise InputError("this recipe trains no attention layers, so lora.rank has nothing to adapt")
        self.stages = [self._adapt(stage) for stage in task.stages]

    def _adapt(self, stage: Stage) -> Stage:
        rates = {group: rate for group, rate in stage.learning_rates.items() if group not in self._shapes[LORA]}
        if len(rates) < len(stage.learning_rates):
            rates[LORA] = self._settings.learning_rate
        return dataclasses.replace(stage, learning_rates=rates, loss=partial(_adapted_loss, stage.loss))

    def parameter_shapes(self) -> Params:
        return self._shapes

    def initial_parameters(self, target: Params) -> Params:
        base = self._task.initial_parameters({group: target[group] for group in target if group != LORA})
        return {**base, LORA: initial_adapters(target[LORA], self._seed)}

    def describe(self, folder: Path) -> None:
        self._task.describe(folder)

    def require_answerable(self, record: Record) -> None:
        self._task.require_answerable(record)

    def examples(self, record: Record) -> list[Example]:
        return list(self._task.examples(record))

    def arrays(self, record: Record, example: Example, frozen: Params, random: np.random.Generator) -> Arrays:
        return self._task.arrays(record, example, frozen, random)

    def longest_row(self, stage: Stage) -> RowShapes:
        return self._task.longest_row(stage)

    def predictor(self, params: Params) -> Predictor:
        return self._task.predictor(merged(params))


def _adapted_loss(loss: Callable[[Params, Batch], Loss], params: Params, batch: Batch) -> Loss:
    return loss(attached(params), batch)
