"""Reads a video's precomputed features."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from grounding_core.errors import InputError
from grounding_core.media.files import reading
from grounding_core.paths import local_file

MAX_VALUES = 2**29
"""2 GiB of float32: six days of I3D."""


def read_features(path: Path | str, width: int | None = None) -> Float[np.ndarray, "seconds width"]:
    """A .npy file of one vector a second, as float32."""
    with reading(path), local_file(path) as file:
        try:
            # A memory map cannot unpickle, and shows the shape before anything is read.
            stored = np.lib.format.open_memmap(file, mode="r")
        except ValueError as error:
            raise InputError(f"{path}: not a complete .npy file of numbers; write it with numpy.save") from error
    if stored.dtype.kind not in "fiu":
        raise InputError(f"{path}: features must be real numbers, not {stored.dtype}")
    if stored.ndim != 2 or stored.size == 0:
        raise InputError(f"{path}: features must have the shape (seconds, width) and not be empty: {stored.shape}")
    if width is not None and stored.shape[1] != width:
        hint = "; transpose them" if stored.shape[0] == width else ""
        raise InputError(f"{path}: features have width {stored.shape[1]}, but the model takes {width}{hint}")
    if stored.size > MAX_VALUES:
        raise InputError(f"{path}: features of shape {stored.shape} pass the limit of {MAX_VALUES:,} values")
    with np.errstate(over="ignore"):
        features = np.array(stored, dtype=np.float32, order="C")
    if not (finite := np.isfinite(features).all(axis=1)).all():
        raise InputError(f"{path}: row {finite.argmin()} of the features has NaN or infinity")
    return features
