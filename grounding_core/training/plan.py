"""Which examples each step trains on. Metadata and the seed decide, so the step number says where a run stands."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from grounding_core.settings import TrainingSettings
from grounding_core.training.task import Example, Stage


class Draw(NamedTuple):
    """One use of an example, with the seed of all that is random about it."""

    record: int
    example: Example
    seed: tuple[int, ...]


class StagePlan:
    """The steps of one stage, numbered from the start of the run."""

    def __init__(
        self, stage: Stage, examples: Sequence[Sequence[Example]], settings: TrainingSettings, first_step: int
    ) -> None:
        self.stage, self._seed, self._batch_size = stage, settings.seed, settings.batch_size
        videos = np.random.default_rng(settings.seed).permutation(len(examples))
        start, stop = (round(share * len(videos)) for share in stage.videos)
        start = min(start, len(videos) - 1)
        chosen = videos[start : max(stop, start + 1)]
        self._examples = [(int(video), example) for video in chosen for example in examples[video]]
        self._epoch_steps = math.ceil(len(self._examples) / settings.batch_size)
        self.steps = range(first_step, first_step + max(stage.min_steps, math.ceil(stage.epochs * self._epoch_steps)))
        self._order = lru_cache(maxsize=2)(self._shuffle)

    def _shuffle(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self._seed, self.steps.start, epoch]).permutation(len(self._examples))

    def batch(self, step: int) -> list[Draw]:
        """Smallest first. An epoch's last batch may be short: no example is dropped or repeated."""
        epoch, position = divmod(step - self.steps.start, self._epoch_steps)
        indices = self._order(epoch)[position * self._batch_size : (position + 1) * self._batch_size]
        draws = [Draw(*self._examples[index], (self._seed, step, int(index))) for index in indices]
        return sorted(draws, key=lambda draw: draw.example.size)


def plan_stages(
    stages: Sequence[Stage], examples: Sequence[Sequence[Example]], settings: TrainingSettings
) -> list[StagePlan]:
    """`examples` has an entry for each training record."""
    plans: list[StagePlan] = []
    for stage in stages:
        plans.append(StagePlan(stage, examples, settings, plans[-1].steps.stop if plans else 0))
    return plans
