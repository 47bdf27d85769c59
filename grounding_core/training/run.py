"""A whole run: from a recipe to a folder with checkpoints, predictions and metrics."""

import dataclasses
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter

from grounding_core.datasets import Dataset, Media, load_dataset
from grounding_core.errors import InputError
from grounding_core.evaluation import predict_all, write_results
from grounding_core.folders import SAVED, claim, require_kind
from grounding_core.settings import Recipe
from grounding_core.sharding import make_mesh
from grounding_core.training.checkpoints import Checkpoints
from grounding_core.training.loop import Trainer
from grounding_core.training.task import Task

# These leave the result as it is. The data is compared by its content, wherever it lies.
_FREE = (
    *("summary", "out", "data", "data_dir", "validation", "test", "mesh"),
    *("training.microbatch_size", "training.remat", "training.save_minutes"),
)


def run_training(
    settings: Recipe, kind: str, media: Media, make_task: Callable[[Dataset], Task]
) -> dict[str, dict[str, Any]]:
    """`Recipe.train` for a model that needs `media`, and whose run folders are of this `kind`."""
    if not settings.data:
        raise InputError("this recipe trains on your own questions: add --data FILE.jsonl")
    out = settings.out
    if Path(settings.model).resolve().is_relative_to(out.resolve()):
        raise InputError(f"{out}: holds the model that training starts from; choose another --out")
    require_kind(out, kind)
    mesh = make_mesh(settings.mesh)
    dataset = load_dataset(settings, media, validation=settings.validation, hold_out=True)
    if "train" not in dataset.splits:
        raise InputError(f"{settings.data}: has no train split, only {', '.join(dataset.splits)}")
    task = make_task(dataset)

    config = dataclasses.asdict(settings) | {"data_content": dataset.fingerprint}
    with claim(out, kind, config, work=SAVED, free=_FREE):
        if not any(out.glob(SAVED)):
            (out / "model").mkdir(exist_ok=True)
            task.describe(out / "model")
        with closing(Checkpoints(out)) as checkpoints, SummaryWriter(str(out / "tensorboard")) as curves:
            predictor = task.predictor(Trainer(task, dataset, settings.training, mesh, checkpoints, curves).fit())
            validated = checkpoints.predictions(checkpoints.best)
        predictions = {"validation": validated} if validated else {}
        if settings.test and "test" in dataset.splits:
            predictions["test"] = predict_all(predictor, dataset.splits["test"], "test")
        return write_results(
            out, dataset, predictions or {"train": predict_all(predictor, dataset.splits["train"], "train")}
        )
