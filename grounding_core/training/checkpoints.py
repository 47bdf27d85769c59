"""A run's Orbax checkpoints: written atomically in the background, and pruned to the best and the last."""

from pathlib import Path
from typing import Any, NamedTuple

import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers

from grounding_core.errors import InputError
from grounding_core.folders import SAVED
from grounding_core.layers import Params
from grounding_core.training.step import TrainState


class Validation(NamedTuple):
    score: float
    predictions: list[dict[str, Any]]


def _score(metrics: dict[str, float]) -> float:
    return metrics["score"]


class Checkpoints:
    """Each is named after the number of steps taken."""

    def __init__(self, run: Path, *, read_only: bool = False) -> None:
        self._folder = run.absolute() / "checkpoints"
        best = checkpoint_managers.BestN(get_metric_fn=_score, n=1, keep_checkpoints_without_metrics=False)
        options = ocp.CheckpointManagerOptions(
            best_fn=_score,
            preservation_policy=checkpoint_managers.AnyPreservationPolicy([best, checkpoint_managers.LatestN(n=1)]),
            read_only=read_only,
            create=not read_only,
            cleanup_tmp_directories=not read_only,
        )
        self._manager = ocp.CheckpointManager(self._folder, options=options)

    @property
    def last(self) -> int:
        """Zero before the first save."""
        return self._manager.latest_step() or 0

    @property
    def best(self) -> int:
        """By validation score, or the last where nothing was validated."""
        self._manager.wait_until_finished()
        return self._manager.best_step() or self.last

    def save(self, step: int, state: TrainState, validation: Validation | None) -> None:
        items = ocp.args.Composite(
            params=ocp.args.StandardSave(state.params),
            optimizer=ocp.args.StandardSave(state.optimizer),
            validation=ocp.args.JsonSave({"predictions": validation and validation.predictions}),
        )
        self._manager.save(step, args=items, metrics=validation and {"score": validation.score}, force=True)

    def predictions(self, step: int) -> list[dict[str, Any]] | None:
        """Those of the validation split, if this step was validated."""
        self._manager.wait_until_finished()
        restored = self._manager.restore(step, args=ocp.args.Composite(validation=ocp.args.JsonRestore()))
        return restored["validation"]["predictions"]

    def restore(self, step: int, item: str, target: Any) -> Any:
        """The `params` or the `optimizer` state, with the types and shardings of `target`."""
        self._manager.wait_until_finished()
        return restore_tree(self._folder / str(step) / item, target)

    def close(self) -> None:
        self._manager.close()


def best_checkpoint(run: Path) -> Path:
    """Where the run's best weights are."""
    step = Checkpoints(run, read_only=True).best if any(run.glob(SAVED)) else 0
    if not step:
        raise InputError(f"{run}: this run has no checkpoint yet")
    return run / "checkpoints" / str(step) / "params"


def save_tree(path: Path, tree: Params) -> None:
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(path.absolute(), tree)


def restore_tree(path: Path, target: Any) -> Any:
    try:
        with ocp.StandardCheckpointer() as checkpointer:
            return checkpointer.restore(path.absolute(), target)
    except Exception as error:  # Orbax raises plain `Exception` for damaged files.
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"{path}: not a readable checkpoint of this model: {cause}") from error
