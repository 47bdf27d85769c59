"""Streams a plan's microbatches through grain, ahead of the step."""

import math
import os
from collections.abc import Callable, Generator, Iterator
from itertools import islice

import grain

from grounding_core.padding import Arrays, stack_padded
from grounding_core.training.plan import Row, StagePlan


def stream_steps(
    plan: StagePlan, steps: range, rows: int, arrays: Callable[[Row], Arrays]
) -> Generator[Iterator[Arrays]]:
    """For each step its microbatches of `rows` rows, which must all be taken before the next step's."""

    def count(step: int) -> int:
        return math.ceil(len(plan.batch(step)) / rows)

    most = count(plan.steps.start)

    def microbatch(index: int) -> Arrays | None:
        step, position = divmod(index, most)
        chosen = plan.batch(step)[position * rows : (position + 1) * rows]
        # grain passes over the None that fills up a short batch.
        return stack_padded([arrays(row) for row in chosen], rows) if chosen else None

    threads = min(os.cpu_count() or 1, 8)
    source = grain.MapDataset.range(steps.start * most, steps.stop * most).map(microbatch)
    stream = iter(source.to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)))
    try:
        for step in steps:
            yield islice(stream, count(step))
    finally:
        stream.close()
