"""The one weight loader: published tensors into sharded arrays, with every tensor accounted for."""

import pickle
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax
import ml_dtypes  # noqa: F401  (It teaches numpy, and so safetensors, bfloat16.)
import numpy as np
import safetensors
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import DTypeLike
from jaxtyping import Shaped

from grounding_core.errors import InputError
from grounding_core.folders import read_json
from grounding_core.layers import Params

NameTable = Callable[[str], Shaped[np.ndarray, "*layers"]]
"""From a parameter's dotted path to its published name, or to an array of names where layers are stacked."""


@dataclass(frozen=True)
class StoredTensor:
    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]


def open_tensors(folder: Path) -> dict[str, StoredTensor]:
    """The tensors of a folder's safetensors files, or else of its `pytorch_model.bin`."""
    index = folder / "model.safetensors.index.json"
    if index.exists():
        files = sorted({folder / name for name in read_json(index).get("weight_map", {}).values()})
    elif (folder / "model.safetensors").exists():
        files = [folder / "model.safetensors"]
    elif (folder / "pytorch_model.bin").exists():
        return _open_torch(folder / "pytorch_model.bin")
    else:
        raise InputError(f"{folder}: no weights: it has neither model.safetensors, its index, nor pytorch_model.bin")
    return {name: tensor for file in files for name, tensor in _open_safetensors(file).items()}


def open_tensor_file(path: Path) -> dict[str, StoredTensor]:
    """The tensors of one safetensors file, or of one that `torch.save` wrote."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    return _open_safetensors(path) if path.suffix == ".safetensors" else _open_torch(path)


def _open_safetensors(path: Path) -> dict[str, StoredTensor]:
    def read(name: str) -> np.ndarray:
        # Opened anew each time, or the whole mapped file would stay resident beside the loaded weights.
        with safetensors.safe_open(path, "numpy") as file:
            return file.get_tensor(name)

    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.keys()
            return {name: StoredTensor(tuple(file.get_slice(name).get_shape()), partial(read, name)) for name in names}
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: not readable as safetensors: {error}") from error


def _open_torch(path: Path) -> dict[str, StoredTensor]:
    try:
        import torch
    except ImportError as error:
        raise InputError(f"{path}: reading this format needs torch: pip install torch") from error
    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, LookupError, OSError, ValueError, pickle.UnpicklingError) as error:
        raise InputError(f"{path}: damaged, or not a file of plain tensors") from error
    if not isinstance(tensors, dict) or not all(map(torch.is_tensor, tensors.values())):
        raise InputError(f"{path}: holds more than named tensors; save the model's state_dict alone")
    return {
        name: StoredTensor(tuple(tensor.shape), partial(lambda tensor: tensor.detach().float().numpy(), tensor))
        for name, tensor in tensors.items()
    }


def load_weights(
    tensors: Mapping[str, StoredTensor],
    target: Params,
    table: NameTable,
    *,
    source: Path,
    unused: str | None = None,
    dtype: DTypeLike | None = None,
) -> Params:
    """Fills `target`, a tree of shapes with shardings, one parameter at a time, in `dtype` or else as stored.

    A tensor that is missing, misshapen, or neither wanted nor matched by the pattern `unused` is an error.
    """
    leaves = flatten_dict(target, sep=".")
    names = {path: table(path) for path in leaves}
    wanted = {name: leaves[path].shape[stack.ndim :] for path, stack in names.items() for name in stack.flat}
    unknown = [name for name in tensors if name not in wanted and not (unused and re.match(unused, name))]
    faults = [
        *(f"tensor {name} is missing" for name in wanted if name not in tensors),
        *(f"tensor {name} is unknown" for name in unknown),
        *(
            f"tensor {name} has shape {tensors[name].shape}, where the config needs {shape}"
            for name, shape in wanted.items()
            if name in tensors and tensors[name].shape != shape
        ),
    ]
    if faults:
        raise InputError(f"{source}: {faults[0]}" + (f" (and {len(faults) - 1} more)" if faults[1:] else ""))

    def load(leaf: jax.ShapeDtypeStruct, stack: np.ndarray) -> jax.Array:
        def read_shard(index: tuple[slice, ...] | None) -> np.ndarray:
            assert index is not None
            shard = None
            for layer, name in np.ndenumerate(stack):
                # Copied at once, as a slice keeps its whole tensor in memory.
                part = tensors[name].read()[index[stack.ndim :]]
                shard = np.empty(stack.shape + part.shape, dtype or part.dtype) if shard is None else shard
                shard[layer] = part
            return np.asarray(shard)

        return jax.make_array_from_callback(leaf.shape, leaf.sharding, read_shard).block_until_ready()

    return unflatten_dict({path: load(leaf, names[path]) for path, leaf in leaves.items()}, sep=".")


def save_weights(params: Params, table: NameTable, path: Path) -> None:
    """The inverse of `load_weights`, into one safetensors file."""
    tensors = {
        # A copy in C order: safetensors writes wrong values for other layouts.
        str(name): np.array(np.asarray(leaf)[layer], order="C")
        for key, leaf in flatten_dict(params, sep=".").items()
        for layer, name in np.ndenumerate(table(key))
    }
    safetensors.numpy.save_file(tensors, path, metadata={"format": "pt"})
