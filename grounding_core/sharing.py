"""What the first host does on behalf of all: building the dataset, and holding the output folder."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import jax
import pydantic

from grounding_core.datasets import Dataset, DataSettings, Media, fetch_dataset, load_dataset
from grounding_core.folders import claim
from grounding_core.hosts import on_each_host, on_first_host


def shared_dataset(
    settings: DataSettings, media: Media, *, splits: Sequence[str] | None = None, validation: Path | None = None
) -> Dataset:
    """The other hosts are sent the records, as they may share no disk with the first."""
    load = partial(load_dataset, settings, media, splits=splits, validation=validation, hold_out=True)
    if jax.process_count() == 1:
        return load()
    adapter = pydantic.TypeAdapter(Dataset)

    def build() -> Any:
        dataset = load()
        in_memory = {split: list(records) for split, records in dataset.splits.items()}
        return adapter.dump_python(dataclasses.replace(dataset, splits=in_memory), mode="json")

    on_each_host(partial(fetch_dataset, settings, splits))
    return adapter.validate_python(on_first_host(build))


@contextmanager
def shared_claim(folder: Path, kind: str, config: Mapping[str, Any], **rules: Any) -> Iterator[None]:
    """See `folders.claim`."""
    with ExitStack() as stack:
        on_first_host(lambda: stack.enter_context(claim(folder, kind, config, **rules)))
        yield
