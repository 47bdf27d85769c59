"""An encoded video on disk: one safetensors file, which says what made it."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from jax.typing import DTypeLike

from grounding_core.configs import parse_config
from grounding_core.errors import InputError
from grounding_core.folders import drafting
from grounding_core.layers import Params
from grounding_core.padding import pad_to
from grounding_core.paths import local_file, require_output
from grounding_core.records import Cue, VideoInfo
from jevjax.backbones.language import Memory
from jevjax.backbones.mixers import Recurrent
from jevjax.description import Description
from jevjax.requests import SAVED_SUFFIX
from jevjax.settings import Sampling
from jevjax.watching import Features

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Identity:
    name: str
    weights: str
    """From their values, so that the model may be moved, or downloaded again."""
    dtype: str


@dataclass(frozen=True, kw_only=True)
class Header:
    format_version: int = _FORMAT_VERSION
    model: Identity
    source: str
    """Where the video was."""
    video: VideoInfo
    sampling: Sampling
    cues: tuple[Cue, ...] = ()

    def require_settings(self, path: str | Path, dtype: DTypeLike, **sampling: float | None) -> None:
        """`None` accepts what the file has."""
        saved, wanted = {"dtype": self.model.dtype, **vars(self.sampling)}, {"dtype": jnp.dtype(dtype).name, **sampling}
        if changes := [f"{name} {saved[name]}, not {x}" for name, x in wanted.items() if x not in (None, saved[name])]:
            raise InputError(f"{path}: was encoded with {' and '.join(changes)}")


@jax.jit
def _checksum(weights: jax.Array) -> jax.Array:
    """The sum of the rows' bits. Integers add up alike in any order, and so on any device."""
    bits = jax.lax.bitcast_convert_type(weights.astype(jnp.float32), jnp.uint32)
    return (bits ^ (bits >> 16)).sum(tuple(range(bits.ndim - 1)), jnp.uint32)


def identify(description: Description, params: Params, dtype: DTypeLike) -> Identity:
    digest = hashlib.sha256()
    for checksum in [_checksum(leaf) for leaf in jax.tree.leaves([params["vision"], params["language"]])]:
        digest.update(np.asarray(checksum).tobytes())
    return Identity(str(description.folder), digest.hexdigest(), jnp.dtype(dtype).name)


def write_saved(path: str | Path, header: Header, memory: Memory, pictures: Features) -> None:
    require_output(path, SAVED_SUFFIX)
    tensors = {**memory.recurrent._asdict(), "keys": memory.keys, "values": memory.values}
    tensors |= {"pictures": pictures} if pictures.size else {}
    with drafting(Path(path)) as draft:
        try:
            safetensors.numpy.save_file(
                {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()},
                draft,
                {"encoded_video": json.dumps(dataclasses.asdict(header))},
            )
        except safetensors.SafetensorError as error:
            raise InputError(f"{path}: could not be written: {error}") from error


@contextmanager
def _opened(path: str | Path) -> Iterator[Any]:
    try:
        with local_file(path) as local, safetensors.safe_open(local, "numpy") as file:
            yield file
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: not a readable encoded video: {error}") from error


def read_header(path: str | Path) -> Header:
    with _opened(path) as file:
        values = json.loads((file.metadata() or {}).get("encoded_video", "{}"))
    if not values:
        raise InputError(f"{path}: not an encoded video")
    if values["format_version"] != _FORMAT_VERSION:
        raise InputError(f"{path}: has format {values['format_version']}, which needs a newer jevjax")
    return parse_config(Header, values, Path(path))


def read_memory(path: str | Path, capacity: int) -> tuple[Memory, Features | None]:
    with _opened(path) as file:
        periods, rows, length, *_ = file.get_slice("keys").get_shape()
        keys, values = (pad_to(file.get_tensor(name), periods, rows, capacity) for name in ("keys", "values"))
        memory = Memory(Recurrent(*map(file.get_tensor, Recurrent._fields)), keys, values, np.int32(length))  # type: ignore[arg-type]
        return memory, file.get_tensor("pictures") if "pictures" in set(file.keys()) else None
