"""The training loop: stages, validation, checkpoints and curves."""

import logging
import math
import time
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
from jax.sharding import Mesh
from tensorboardX import SummaryWriter
from tqdm.auto import tqdm

from grounding_core.datasets import Dataset
from grounding_core.errors import InputError
from grounding_core.evaluation import predict_all
from grounding_core.layers import Params
from grounding_core.metrics import compute_metrics
from grounding_core.padding import Arrays
from grounding_core.settings import TrainingSettings
from grounding_core.sharding import place, shard_count
from grounding_core.training.checkpoints import Checkpoints, Validation
from grounding_core.training.pipeline import stream_steps
from grounding_core.training.plan import Row, StagePlan, plan_stages
from grounding_core.training.step import TrainState, TrainStep, make_optimizer
from grounding_core.training.task import Stage, Task

_log = logging.getLogger(__name__)


@dataclass
class Trainer:
    task: Task
    dataset: Dataset
    settings: TrainingSettings
    mesh: Mesh
    checkpoints: Checkpoints
    curves: SummaryWriter

    def __post_init__(self) -> None:
        self._target = place(self.task.parameter_shapes(), self.mesh)

    def fit(self) -> Params:
        """Goes on from the last checkpoint to the end of the last stage, and returns the best weights."""
        examples = [self.task.examples(record) for record in self.dataset.splits["train"]]
        plans = plan_stages(self.task.stages, examples, self.settings)
        if self.checkpoints.last < plans[-1].steps.stop:
            self._train(plans)
        return self.checkpoints.restore(self.checkpoints.best, "params", self._target)

    def _train(self, plans: list[StagePlan]) -> None:
        done = self.checkpoints.last
        if done:
            _log.info("Resuming after step %d.", done)
        params = (
            self.checkpoints.restore(done, "params", self._target)
            if done
            else self.task.initial_parameters(self._target)
        )
        for plan in plans:
            if done < plan.steps.stop:
                validations = self.settings.validations if plan is plans[-1] else 1
                params = self._train_stage(plan, params, max(done, plan.steps.start), validations)

    def _train_stage(self, plan: StagePlan, params: Params, first: int, validations: int) -> Params:
        stage, total = plan.stage, len(plan.steps)
        take_step = TrainStep(stage, make_optimizer(stage, self.settings, total), self._target, self.mesh)
        state = take_step.start(params)
        if first > plan.steps.start:
            state = state._replace(optimizer=self.checkpoints.restore(first, "optimizer", state.optimizer))

        milestones = {plan.steps.start + math.ceil(total * (i + 1) / validations) for i in range(validations)}
        devices = shard_count(self.mesh, "batch")
        rows = devices * min(self.settings.microbatch_size, math.ceil(len(plan.batch(plan.steps.start)) / devices))
        batches = stream_steps(plan, range(first, plan.steps.stop), rows, partial(self._arrays, stage, state.frozen))
        saved_at = time.monotonic()
        with closing(batches), tqdm(desc=stage.name, total=total, initial=first - plan.steps.start, unit="step") as bar:
            for done, microbatches in enumerate(batches, first + 1):
                state, scalars = take_step(state, microbatches)
                self._record(done, jax.device_get(scalars), bar)
                if done in milestones or time.monotonic() - saved_at >= 60 * self.settings.save_minutes:
                    self.checkpoints.save(done, state, self._validate(done, state) if done in milestones else None)
                    saved_at = time.monotonic()
        return state.params

    def _arrays(self, stage: Stage, frozen: Params, row: Row) -> Arrays:
        records = self.dataset.splits["train"]
        parts = [self.task.arrays(records[d.record], d.example, frozen, np.random.default_rng(d.seed)) for d in row]
        return stage.packing.join(parts) if stage.packing else parts[0]

    def _record(self, step: int, scalars: dict[str, np.ndarray], bar: tqdm) -> None:
        for name in ("loss", "gradient_norm", "weight_norm"):
            if not np.isfinite(scalars[name]):
                last = self.checkpoints.last
                kept = f"the checkpoint of step {last} is kept" if last else "nothing had been saved yet"
                raise InputError(f"the {name} is {scalars[name]} at step {step}; {kept}. Try a lower learning rate.")
        for name, value in scalars.items():
            self.curves.add_scalar(f"train/{name}", float(value), step)
        bar.set_postfix(loss=f"{scalars['loss']:.3f}", refresh=False)
        bar.update()

    def _validate(self, step: int, state: TrainState) -> Validation | None:
        """The best checkpoint is picked by the mean of mIoU and accuracy, as they apply."""
        records = self.dataset.splits.get("validation")
        if records is None:
            return None
        rows = predict_all(self.task.predictor(state.params), records, "validation")
        metrics = compute_metrics(records, rows, self.dataset.protocol, intervals=False)
        headline = {name: metrics[name] for name in ("mIoU", "accuracy") if name in metrics}
        for name, value in headline.items():
            self.curves.add_scalar(f"validation/{name}", value, step)
        _log.info("Step %d, validation: %s", step, ", ".join(f"{name} {value:.1f}" for name, value in headline.items()))
        return Validation(sum(headline.values()) / len(headline), rows)
