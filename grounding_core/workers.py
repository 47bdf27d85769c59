"""Dividing videos among every copy of a model, on every host."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

import jax
from tqdm.auto import tqdm

from grounding_core.copies import devices_per_copy, local_copies
from grounding_core.hosts import is_first_host, on_each_host
from grounding_core.layers import Params
from grounding_core.records import Record
from grounding_core.training.task import Predictor

Row = dict[str, Any]
_VIDEOS_A_ROUND = 8
"""For each copy, between the hosts' meetings. More evens out long and short videos."""


class Copyable(NamedTuple):
    """A model that can be rebuilt around a copy of its weights, and so can use all devices at once."""

    params: Params
    predictor: Callable[[Params], Predictor]


def predict_each(model: Copyable, records: Sequence[Record], name: str, start: int = 0) -> Iterator[list[Row]]:
    """Each record's rows from `start` on, in order and on every host."""
    idle: SimpleQueue[Predictor] = SimpleQueue()
    for copy in local_copies(model.params, devices_per_copy(model.params)):
        idle.put(model.predictor(copy))
    copies, hosts = idle.qsize(), jax.process_count()
    del model

    def predict(index: int) -> list[Row]:
        predictor = idle.get()
        try:
            return predictor(records[index])
        finally:
            idle.put(predictor)

    def own_share(indices: range) -> list[list[Row]]:
        return list(each(predict, indices[jax.process_index() :: hosts]))

    size = 1 if copies * hosts == 1 else copies * hosts * _VIDEOS_A_ROUND
    bar = tqdm(desc=name, total=len(records), initial=start, unit="video", leave=False, disable=not is_first_host())
    with bar, ThreadPoolExecutor(copies) as pool:
        each: Callable[..., Iterator[list[Row]]] = pool.map if copies > 1 else map
        for first in range(start, len(records), size):
            indices = range(first, min(first + size, len(records)))
            shares = on_each_host(partial(own_share, indices))
            bar.update(len(indices))
            yield from (shares[place % hosts][place // hosts] for place in range(len(indices)))


def predict_all(model: Copyable, records: Sequence[Record], name: str) -> list[Row]:
    return [row for rows in predict_each(model, records, name) for row in rows]
