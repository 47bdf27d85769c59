"""Which examples each step trains on. Metadata and the seed decide, so the step number says where a run stands."""

import math
from bisect import bisect_left, insort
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


Row = list[Draw]
_OPEN_ROWS = 64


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
        self._rows = pack([example.size for _, example in self._examples], stage.packing.size if stage.packing else -1)
        self._epoch_steps = math.ceil(len(self._rows) / settings.batch_size)
        self.steps = range(first_step, first_step + max(stage.min_steps, math.ceil(stage.epochs * self._epoch_steps)))
        self._order = lru_cache(maxsize=2)(self._shuffle)

    def _shuffle(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self._seed, self.steps.start, epoch]).permutation(len(self._rows))

    def batch(self, step: int) -> list[Row]:
        """Smallest first. An epoch's last batch may be short: no example is dropped or repeated."""
        epoch, position = divmod(step - self.steps.start, self._epoch_steps)
        chosen = self._order(epoch)[position * self._batch_size : (position + 1) * self._batch_size]
        rows = [[Draw(*self._examples[i], (self._seed, step, i)) for i in self._rows[row]] for row in chosen]
        return sorted(rows, key=lambda row: sum(draw.example.size for draw in row))


def pack(sizes: Sequence[int], limit: int) -> list[list[int]]:
    """Best fit: each index goes into the fullest of the open rows that still has room for its size."""
    rows: list[list[int]] = []
    rooms: list[tuple[int, int]] = []
    for index, size in enumerate(sizes):
        place = bisect_left(rooms, (size, 0))
        room, row = rooms.pop(place) if place < len(rooms) else (limit, len(rows))
        if row == len(rows):
            rows.append([])
        rows[row].append(index)
        insort(rooms, (room - size, row))
        del rooms[:-_OPEN_ROWS]
    return rows


def plan_stages(
    stages: Sequence[Stage], examples: Sequence[Sequence[Example]], settings: TrainingSettings
) -> list[StagePlan]:
    """`examples` has an entry for each training record."""
    plans: list[StagePlan] = []
    for stage in stages:
        plans.append(StagePlan(stage, examples, settings, plans[-1].steps.stop if plans else 0))
    return plans
