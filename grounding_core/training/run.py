"""A whole run: from a recipe to a folder with checkpoints, predictions and metrics."""

import dataclasses
import logging
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from jax.sharding import Mesh

from grounding_core.datasets import Dataset, Media
from grounding_core.errors import InputError
from grounding_core.evaluation import write_results
from grounding_core.folders import SAVED, require_kind
from grounding_core.hosts import join_hosts, on_first_host
from grounding_core.paths import copy_file, exists, locate, resolved, staged
from grounding_core.records import Record
from grounding_core.settings import Recipe
from grounding_core.sharding import describe_mesh, make_mesh, shard_count
from grounding_core.sharing import shared_claim, shared_dataset
from grounding_core.training.adapted import AdaptedTask
from grounding_core.training.budget import budget_report
from grounding_core.training.checkpoints import Checkpoints
from grounding_core.training.curves import open_curves
from grounding_core.training.loop import Trainer
from grounding_core.training.task import Task
from grounding_core.workers import predict_all

_log = logging.getLogger(__name__)

# These leave the result as it is. The data is compared by its content, wherever it lies.
_FREE = (
    *("summary", "sample", "out", "data", "data_dir", "validation", "test", "mesh", "hosts", "hardware"),
    *("training.microbatch_size", "training.remat", "training.save_minutes"),
)


def run_training(
    settings: Recipe, kind: str, media: Media, make_task: Callable[[Dataset], Task]
) -> dict[str, dict[str, Any]]:
    """`Recipe.train` for a model that needs `media`, and whose run folders are of this `kind`.

    Under `--plan` the dataset has no splits, and the task must be made without weights or a tokenizer.
    """
    if settings.plan:
        print(budget_report(_adapted(make_task(Dataset({}, "")), settings), settings))
        return {}
    if not settings.data:
        raise InputError("this recipe trains on your own data: add --data FILE.jsonl, or a folder of clips")
    out = locate(settings.out)
    if resolved(settings.model).is_relative_to(resolved(out)):
        raise InputError(f"{out}: holds the model that training starts from; choose another --out")
    join_hosts(settings.hosts)
    on_first_host(lambda: require_kind(out, kind))
    mesh = make_mesh(settings.mesh)
    dataset = shared_dataset(settings, media, validation=settings.validation)
    if "train" not in dataset.splits:
        raise InputError(f"{settings.data}: has no train split, only {', '.join(dataset.splits)}")
    task = _adapted(make_task(dataset), settings)
    tested = [split for split in dataset.splits if settings.test and split not in ("train", "validation")]
    for split in ("validation", *tested):
        for record in dataset.splits.get(split, ()):
            task.require_answerable(record)

    config = dataclasses.asdict(settings) | {"out": out, "data_content": dataset.fingerprint}
    with shared_claim(out, kind, config, work=SAVED, free=_FREE, defaults=_defaults(settings)):
        on_first_host(lambda: _describe(task, out))
        _announce(mesh, settings.training.batch_size)
        with closing(Checkpoints(out)) as checkpoints, open_curves(out / "tensorboard", checkpoints.last) as curves:
            best = Trainer(task, dataset, settings.training, mesh, checkpoints, curves, settings.dtype).fit()
            validated = checkpoints.predictions(checkpoints.best)
        predictions = {"validation": validated} if validated else {}
        predictions |= {split: predict_all(best, dataset.splits[split], split) for split in tested}
        predictions = predictions or {"train": predict_all(best, dataset.splits["train"], "train")}
        if settings.sample and "test" in dataset.splits:
            on_first_host(lambda: _leave_sample(dataset.splits["test"][0], out))
        return on_first_host(lambda: write_results(out, dataset, predictions))


def _defaults(settings: Any) -> dict[str, Any]:
    """What a run that is older than a setting was trained with."""
    values = {field: getattr(settings, field.name) for field in dataclasses.fields(settings)}
    return {
        field.name: _defaults(value) if dataclasses.is_dataclass(value) else field.default
        for field, value in values.items()
        if dataclasses.is_dataclass(value) or field.default is not dataclasses.MISSING
    }


def _adapted(task: Task, settings: Recipe) -> Task:
    return AdaptedTask(task, settings.lora, settings.training.seed) if settings.lora.rank else task


def _describe(task: Task, out: Path) -> None:
    if not any(out.glob(SAVED)):
        with staged(out / "model") as folder:
            task.describe(folder)


def _leave_sample(record: Record, out: Path) -> None:
    for file in filter(None, (record.video_path, record.subtitles_path, record.features_path)):
        if exists(file):
            copy_file(file, out / f"sample{Path(file).suffix}")


def _announce(mesh: Mesh, batch_size: int) -> None:
    if mesh.size > 1:
        _log.info("Mesh: %s.", describe_mesh(mesh))
    if (shards := shard_count(mesh, "batch")) > batch_size:
        _log.warning(
            "A batch of %d leaves some of its %d shards with padding: raise --training.batch_size or --mesh.tensor.",
            *(batch_size, shards),
        )
