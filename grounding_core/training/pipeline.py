"""Streams a plan's microbatches through grain, ahead of the step. Each host reads only its own devices' rows."""

import math
import os
from collections.abc import Callable, Generator, Iterator

import grain
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from grounding_core.hosts import on_each_host
from grounding_core.loss import Batch
from grounding_core.padding import Arrays, pad_to, stack_padded
from grounding_core.sharding import sharding_of
from grounding_core.training.plan import Row, StagePlan


def stream_steps(
    plan: StagePlan, steps: range, rows: int, mesh: Mesh, arrays: Callable[[Row], Arrays]
) -> Generator[Iterator[Batch]]:
    """For each step its microbatches of `rows` rows, which must all be taken before the next step's."""
    sharding = sharding_of(mesh, ("batch",), (rows,))
    parts = sharding.addressable_devices_indices_map((rows,)).values()
    own = sorted({row for part in parts if part for row in range(rows)[part[0]]})

    def count(step: int) -> int:
        return math.ceil(len(plan.batch(step)) / rows)

    most = count(plan.steps.start)

    def microbatch(index: int) -> Arrays | None:
        step, position = divmod(index, most)
        chosen = plan.batch(step)[position * rows : (position + 1) * rows]
        examples = [arrays(chosen[row]) for row in own if row < len(chosen)]
        # grain passes over the None that fills up a short batch.
        return stack_padded(examples, len(own)) if examples else {} if chosen else None

    threads = min(os.cpu_count() or 1, 8)
    source = grain.MapDataset.range(steps.start * most, steps.stop * most).map(microbatch)
    stream = iter(source.to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)))
    try:
        for step in steps:
            yield (_next_of_all_hosts(stream, sharding, rows, len(own)) for _ in range(count(step)))
    finally:
        stream.close()


def _next_of_all_hosts(stream: Iterator[Arrays], sharding: NamedSharding, rows: int, own_rows: int) -> Batch:
    """Padded to the largest shapes that any host has. A host may have no example at all."""
    own: dict[str, np.ndarray] = {}

    def read() -> dict[str, tuple[str, tuple[int, ...]]]:
        own.update(next(stream))
        return {name: (array.dtype.name, array.shape[1:]) for name, array in own.items()}

    layouts = [layout for layout in on_each_host(read) if layout]
    batch = {}
    for name, (dtype, _) in layouts[0].items():
        shape = tuple(max(sizes) for sizes in zip(*(layout[name][1] for layout in layouts), strict=True))
        local = own[name] if own else np.zeros((own_rows, *shape), dtype)
        padded = local if local.shape[1:] == shape else pad_to(local, own_rows, *shape)
        batch[name] = jax.make_array_from_process_local_data(sharding, padded, (rows, *shape))
    return batch
