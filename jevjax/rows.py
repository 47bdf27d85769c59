"""Prompts packed into one row of arrays."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from grounding_core.padding import Arrays, pad_to
from jevjax.prompt import Prompt, whole_chunks


def token_row(
    prompts: Sequence[Prompt], features: Float[np.ndarray, "visual width"], length: int, readouts: int
) -> Arrays:
    """The fields of `Tokens`, without the batch axis. `features` are those of all the prompts' video tokens in turn."""

    def laid_out(arrays: list[np.ndarray]) -> np.ndarray:
        return pad_to(np.concatenate([pad_to(array, whole_chunks(len(array))) for array in arrays]), length)

    row = {name: laid_out([vars(prompt)[name] for prompt in prompts]) for name in vars(prompts[0])}
    row["segments"] = laid_out([np.full(len(prompt), number, np.int32) for number, prompt in enumerate(prompts, 1)])
    places, words, _ = np.flatnonzero(row.pop("is_readout")).astype(np.int32), row.pop("words"), row.pop("pairs")
    row["readouts"] = pad_to(places + 1, readouts)
    if words.size:
        row["words"] = pad_to(words[places], readouts)
    row["features"] = np.zeros((length, features.shape[1]), features.dtype)
    row["features"][row["is_visual"]] = features
    return row


def pictures_of(sums: Float[np.ndarray, "pairs width"], tokens: int) -> Float[np.ndarray, "pairs+1 width"]:
    """What `Prompt.pairs` points at in a question: the mean of each pair's share of the `tokens`, then that of all."""
    means = sums / (tokens / len(sums))
    return np.vstack([means, means.mean(0)]).astype(np.float32)


def deciders(candidate_counts: Sequence[int]) -> np.ndarray:
    """For each readout of some questions in turn, the index of its question's last, which is `<|decide|>`."""
    readouts = np.array(candidate_counts, np.int32) + 1
    return np.repeat(readouts.cumsum(dtype=np.int32) - 1, readouts)
