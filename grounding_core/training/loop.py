"""The training loop: stages, validation, checkpoints and curves."""

import logging
import math
import signal
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache, partial
from threading import Event

import jax
import numpy as np
from jax.sharding import Mesh
from tqdm.auto import tqdm

from grounding_core.chips import find_chip
from grounding_core.copies import local_copies
from grounding_core.datasets import Dataset
from grounding_core.errors import InputError
from grounding_core.hosts import is_first_host, on_each_host
from grounding_core.layers import Params
from grounding_core.loss import Batch
from grounding_core.metrics import compute_metrics
from grounding_core.padding import Arrays
from grounding_core.settings import DTypeName, TrainingSettings
from grounding_core.sharding import cast_like, narrowed, place
from grounding_core.training.checkpoints import Checkpoints, Validation
from grounding_core.training.curves import Curves
from grounding_core.training.optimizer import make_optimizer
from grounding_core.training.pipeline import stream_steps
from grounding_core.training.plan import Row, StagePlan, plan_stages
from grounding_core.training.signals import deferred_sigterm
from grounding_core.training.step import TrainState, TrainStep, microbatch_rows, training_target
from grounding_core.training.task import Stage, Task
from grounding_core.workers import Copyable, predict_all

_log = logging.getLogger(__name__)


@dataclass
class Trainer:
    task: Task
    dataset: Dataset
    settings: TrainingSettings
    mesh: Mesh
    checkpoints: Checkpoints
    curves: Curves
    dtype: DTypeName | None = None

    def __post_init__(self) -> None:
        self._train_record = lru_cache(maxsize=1024)(self.dataset.splits["train"].__getitem__)
        self._target = training_target(self.task, self.mesh, self.dtype)
        self._inference_target = place(narrowed(self.task.parameter_shapes(), self.dtype), self.mesh)

    def fit(self) -> Copyable:
        """Goes on from the last checkpoint to the end of the last stage, and returns the best model."""
        examples = [self.task.examples(record) for record in self.dataset.splits["train"]]
        plans = plan_stages(self.task.stages, examples, self.settings)
        if self.checkpoints.last < plans[-1].steps.stop:
            self._train(plans)
        best = self.checkpoints.restore(self.checkpoints.best, "params", self._inference_target)
        return Copyable(best, self.task.predictor)

    def _train(self, plans: list[StagePlan]) -> None:
        if done := self.checkpoints.last:
            _log.info("Resuming after step %d.", done)
            params = self.checkpoints.restore(done, "params", self._target)
        else:
            params = cast_like(self.task.initial_parameters(self._target), self._target)
        with deferred_sigterm() as terminated:
            for plan in plans:
                if done < plan.steps.stop:
                    validations = self.settings.validations if plan is plans[-1] else 1
                    params = self._train_stage(plan, params, max(done, plan.steps.start), validations, terminated)
            self._exit_if(any(on_each_host(terminated.is_set)))

    def _train_stage(self, plan: StagePlan, params: Params, first: int, validations: int, terminated: Event) -> Params:
        stage, total = plan.stage, len(plan.steps)
        optimizer = make_optimizer(stage, self.settings, total, self.task.parameter_shapes())
        step = TrainStep(stage, optimizer, self._target, self.mesh)
        state = step.start(params)
        if first > plan.steps.start:
            state = state._replace(optimizer=self.checkpoints.restore(first, "optimizer", state.optimizer))

        milestones = {plan.steps.start + math.ceil(total * (i + 1) / validations) for i in range(validations)}
        rows = microbatch_rows(self.mesh, self.settings.microbatch_size, len(plan.batch(plan.steps.start)))
        # On one device each, as threads that launched collectives beside the step's could deadlock with it.
        copies = local_copies({group: state.frozen[group] for group in stage.input_groups}, 1)
        arrays = partial(self._arrays, stage, [{**state.frozen, **copy} for copy in copies])
        batches = stream_steps(plan, range(first, plan.steps.stop), rows, self.mesh, arrays)
        saved_at = time.monotonic()

        def wishes() -> tuple[bool, bool]:
            return terminated.is_set(), time.monotonic() - saved_at >= 60 * self.settings.save_minutes

        bar = tqdm(None, stage.name, total, initial=first - plan.steps.start, unit="step", disable=not is_first_host())
        with closing(batches), bar:
            for done, microbatches in enumerate(batches, first + 1):
                state, scalars = self._measured(step, state, microbatches)
                self._record(done, scalars, bar)
                stop, overdue = np.any(on_each_host(wishes), axis=0)
                if stop or overdue or done in milestones:
                    self.checkpoints.save(done, state, self._validate(done, state) if done in milestones else None)
                    saved_at = time.monotonic()
                self._exit_if(stop)
        return state.params

    def _exit_if(self, terminated: bool) -> None:
        if terminated:
            _log.warning("Stopped after step %d, which is saved. Run the same command to go on.", self.checkpoints.last)
            raise SystemExit(128 + signal.SIGTERM)

    def _arrays(self, stage: Stage, copies: Sequence[Params], row: Row) -> Arrays:
        arrays, frozen = stage.arrays or self.task.arrays, copies[row[0].record % len(copies)]
        parts = [arrays(self._train_record(d.record), d.example, frozen, np.random.default_rng(d.seed)) for d in row]
        return stage.packing.join(parts) if stage.packing else parts[0]

    def _measured(
        self, step: TrainStep, state: TrainState, microbatches: Iterable[Batch]
    ) -> tuple[TrainState, dict[str, float]]:
        """Takes the step, and adds its speed to its scalars. The wait for input is part of its time."""
        chip, flops, began = find_chip(self.mesh.devices.flat[0].device_kind), [], time.perf_counter()

        waits: list[float] = []

        def watched() -> Iterator[Batch]:
            asked = time.perf_counter()
            for batch in microbatches:
                waits.append(time.perf_counter() - asked)
                flops.append(step.flops(batch) if chip else 0)
                yield batch
                asked = time.perf_counter()

        state, on_device = step(state, watched())
        scalars = {name: float(value) for name, value in jax.device_get(on_device).items()}
        seconds = time.perf_counter() - began
        scalars["tokens_per_second"] = scalars.pop("tokens") / seconds
        flops.append(scalars.pop("loop_flops"))
        scalars["share_waiting_for_input"] = sum(waits) / seconds
        if chip:
            scalars["share_of_peak_flops"] = sum(flops) / seconds / (self.mesh.size * chip.teraflops * 1e12)
        return state, scalars

    def _record(self, step: int, scalars: dict[str, float], bar: tqdm) -> None:
        for name in ("loss", "gradient_norm", "weight_norm"):
            if not math.isfinite(scalars[name]):
                last = self.checkpoints.last
                kept = f"the checkpoint of step {last} is kept" if last else "nothing had been saved yet"
                raise InputError(f"the {name} is {scalars[name]} at step {step}; {kept}. Try a lower learning rate.")
        self.curves("train", step, scalars)
        shown = f"loss {scalars['loss']:.3f}, {scalars['tokens_per_second']:,.0f} tokens/s"
        share = scalars.get("share_of_peak_flops")
        bar.set_postfix_str(shown if share is None else f"{shown}, {share:.0%} of peak", refresh=False)
        bar.update()

    def _validate(self, step: int, state: TrainState) -> Validation | None:
        """The best checkpoint is picked by the mean of mIoU and accuracy, as they apply."""
        records = self.dataset.splits.get("validation")
        if records is None:
            return None
        model = Copyable(cast_like(state.params, self._inference_target), self.task.predictor)
        rows = predict_all(model, records, "validation")
        metrics = compute_metrics(records, rows, self.dataset.protocol, intervals=False)
        headline = {name: value for name, value in metrics.items() if name in ("mIoU", "accuracy")}
        self.curves("validation", step, headline)
        _log.info("Step %d, validation: %s", step, ", ".join(f"{name} {value:.1f}" for name, value in headline.items()))
        return Validation(sum(headline.values()) / len(headline), rows)
