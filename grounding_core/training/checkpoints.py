"""A run's Orbax checkpoints: written atomically in the background, and pruned to the best and the last."""

import logging
import multiprocessing
import os
import re
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import orbax.checkpoint as ocp
import tensorstore
from flax.traverse_util import flatten_dict
from jax.sharding import NamedSharding, PartitionSpec
from orbax.checkpoint import checkpoint_managers

from grounding_core.errors import InputError
from grounding_core.folders import SAVED
from grounding_core.hub import origin
from grounding_core.layers import Params
from grounding_core.lora import LORA, merged
from grounding_core.paths import absolute, is_remote
from grounding_core.training.step import TrainState

# Orbax warns of these whenever a checkpoint is read or written as it should be.
_ROUTINE = (
    "CheckpointManagerOptions.read_only=True",
    "Given directory is read only",
    "Metadata file does not exist",
    "Requested `tracked_metric`",
)
logging.getLogger("absl").addFilter(lambda record: not str(record.msg).startswith(_ROUTINE))
_DAMAGED = "its files are missing or damaged"


class Validation(NamedTuple):
    score: float
    predictions: list[dict[str, Any]]


def _score(metrics: dict[str, float]) -> float:
    return metrics["score"]


def _alone() -> ocp.options.MultiprocessingOptions:
    """Reading needs no meeting with the other hosts."""
    return ocp.options.MultiprocessingOptions(primary_host=jax.process_index(), active_processes={jax.process_index()})


def _cause(error: Exception) -> str:
    code = re.search(r"os_error_code='(\d+)'", str(error))
    return os.strerror(int(code[1])) if code else str(error).partition("\n")[0][:200]


class Checkpoints:
    """Each is named after the number of steps taken."""

    def __init__(self, run: Path, *, read_only: bool = False) -> None:
        self._folder = run / "checkpoints"
        best = checkpoint_managers.BestN(get_metric_fn=_score, n=1, keep_checkpoints_without_metrics=False)
        options = ocp.CheckpointManagerOptions(
            best_fn=_score,
            preservation_policy=checkpoint_managers.AnyPreservationPolicy([best, checkpoint_managers.LatestN(n=1)]),
            read_only=read_only,
            create=not read_only,
            cleanup_tmp_directories=not read_only,
            multiprocessing_options=_alone() if read_only else ocp.options.MultiprocessingOptions(),
        )
        self._manager = ocp.CheckpointManager(absolute(self._folder), options=options)

    @property
    def last(self) -> int:
        """Zero before the first save."""
        self._wait()
        return self._manager.latest_step() or 0

    @property
    def best(self) -> int:
        """By validation score, or the last where nothing was validated."""
        self._wait()
        return self._manager.best_step() or self.last

    def save(self, step: int, state: TrainState, validation: Validation | None) -> None:
        """Returns once the state has left the devices. A failure to write it shows in the next call."""
        items = ocp.args.Composite(
            params=ocp.args.StandardSave(state.params),
            optimizer=ocp.args.StandardSave(state.optimizer),
            validation=ocp.args.JsonSave({"predictions": validation and validation.predictions}),
        )
        with self._saving():
            self._manager.save(step, args=items, metrics=validation and {"score": validation.score}, force=True)

    def predictions(self, step: int) -> list[dict[str, Any]] | None:
        """Those of the validation split, if this step was validated."""
        self._wait()
        restored = self._manager.restore(step, args=ocp.args.Composite(validation=ocp.args.JsonRestore()))
        return restored["validation"]["predictions"]

    def restore(self, step: int, item: str, target: Any) -> Any:
        """The `params` or the `optimizer` state, with the types and shardings of `target`."""
        self._wait()
        with _reading(self._folder / str(step) / item) as checkpointer:
            return checkpointer.restore(absolute(self._folder / str(step) / item), target)

    def close(self) -> None:
        with self._saving():
            self._manager.close()

    def _wait(self) -> None:
        with self._saving():
            self._manager.wait_until_finished()

    @contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore raises `ValueError` for a full disk.
            raise InputError(
                f"{self._folder}: could not save; earlier checkpoints are kept: {_cause(error)}"
            ) from error


def best_checkpoint(run: Path) -> Path:
    """Where the run's best weights are."""
    run = origin(run)
    step = Checkpoints(run, read_only=True).best if any(run.glob(SAVED)) else 0
    if not step:
        raise InputError(f"{run}: this run has no checkpoint yet")
    return run / "checkpoints" / str(step) / "params"


def save_tree(path: Path, tree: Params) -> None:
    """Weights that this host holds, without a part for any other host."""
    if jax.process_count() > 1:
        # Orbax refuses one host's own arrays, and silently skips NumPy's on all hosts but the first.
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, spawn, _use_cpu) as lone_process:
            return lone_process.submit(save_tree, path, jax.device_get(tree)).result()
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(absolute(path), tree)


def _use_cpu() -> None:
    jax.config.update("jax_platforms", "cpu")


def restore_tree(path: Path, target: Params) -> Params:
    """Plain weights with the types and shardings of `target`: a LoRA run's adapters are merged in."""
    with _reading(path) as checkpointer:
        if (stored := checkpointer.metadata(absolute(path)).item_metadata) is None:
            raise ValueError(_DAMAGED)
        # Left to Orbax, a wrong shape fails in the middle of many reads, and each of them prints a traceback.
        shapes = {name: leaf.shape for name, leaf in flatten_dict(stored.tree, sep=".").items()}
        for name, leaf in flatten_dict(target, sep=".").items():
            if shapes.get(name) != leaf.shape:
                raise ValueError(f"{name} has shape {shapes.get(name)}, where the config needs {leaf.shape}")
        if (adapters := stored.tree.get(LORA)) is None:
            return checkpointer.restore(absolute(path), target)
        whole = NamedSharding(jax.tree.leaves(target)[0].sharding.mesh, PartitionSpec())
        adapters = jax.tree.map(lambda saved: jax.ShapeDtypeStruct(saved.shape, saved.dtype, sharding=whole), adapters)
        return merged(checkpointer.restore(absolute(path), {**target, LORA: adapters}))


def _require_whole(path: Path) -> None:
    """At a cut file Orbax abandons its other reads, and each of them prints a traceback at some later time."""
    try:
        base = {"driver": "file", "path": f"{absolute(path)}/"}
        store = tensorstore.KvStore.open({"driver": "ocdbt", "base": base}).result()
        last_bytes = [store.read(key, byte_range=slice(-1, None)) for key in store.list().result()]
        whole = all(read.result().value for read in last_bytes)  # What lay in a missing file reads as empty.
    except ValueError as error:
        raise ValueError(_DAMAGED) from error
    if not whole:
        raise ValueError(_DAMAGED)


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    try:
        if not is_remote(path):  # A bucket shows no file until it is complete.
            _require_whole(path)
        with ocp.StandardCheckpointer(multiprocessing_options=_alone()) as checkpointer:
            yield checkpointer
    except Exception as error:  # Orbax raises plain `Exception` for damaged files.
        raise InputError(f"{path}: not a readable checkpoint of this model: {_cause(error)}") from error
