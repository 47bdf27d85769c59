"""Rounding lengths up to a few static shapes, so that little is compiled."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Shaped

Arrays = Mapping[str, Shaped[np.ndarray, "..."]]


def bucket(length: int, smallest: int = 1, per_doubling: int = 1) -> int:
    """The next of the sizes that divide each doubling into `per_doubling` equal steps of at least `smallest`."""
    step = max(smallest, (1 << (max(length, 1) - 1).bit_length()) // (2 * per_doubling))
    return max(1, -(-length // step)) * step


def pad_to(array: Shaped[np.ndarray, "..."], *sizes: int) -> Shaped[np.ndarray, "..."]:
    """Fills the leading axes with zeros up to `sizes`."""
    padded = np.zeros((*sizes, *array.shape[len(sizes) :]), array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def stack_padded(examples: Sequence[Arrays], rows: int) -> Arrays:
    """One batch of `rows` examples. All padding is zero, so every mask is false there."""

    def stack(arrays: list[np.ndarray]) -> np.ndarray:
        shape = [max(sizes) for sizes in zip(*(array.shape for array in arrays), strict=True)]
        return pad_to(np.stack([pad_to(array, *shape) for array in arrays]), rows)

    return {name: stack([example[name] for example in examples]) for name in examples[0]}
