"""Labelled questions about a video as rows of a training batch."""

from collections.abc import Sequence

import jax
import numpy as np
from jax.typing import DTypeLike

from grounding_core.padding import Arrays, bucket, pad_to
from grounding_core.records import Question
from grounding_core.training.task import RowShapes
from jevjax.backbones.delta_rule import CHUNK
from jevjax.prompt import PRIMING_WORDS, Prompt, whole_chunks
from jevjax.rows import deciders, pictures_of, token_row
from jevjax.timeline import Timeline
from jevjax.watching import Features

_PROMPT_FIELDS = tuple(Prompt.__dataclass_fields__)


def example_arrays(prompt: Prompt, features: Features, questions: Sequence[Question], timeline: Timeline) -> Arrays:
    """One video with its questions, not yet padded. Labels and durations have an entry for each candidate in turn."""
    labels = [np.arange(len(q.options)) == q.answer_index if q.options else timeline.labels(q.spans) for q in questions]
    durations = [np.zeros(len(q.options)) if q.options else np.diff(timeline.bounds)[:, 0] for q in questions]
    if len(shown := prompt.pairs[prompt.is_visual][len(features) :]):
        sums = features.reshape(len(timeline.centres), -1, features.shape[1]).sum(1, np.float32)
        features = np.concatenate([features, pictures_of(sums, len(features))[shown].astype(features.dtype)])
    return vars(prompt) | {
        "features": features,
        "labels": np.concatenate(labels, dtype=np.float32),
        "durations": np.concatenate(durations, dtype=np.float32),
        "counts": np.array([len(candidates) for candidates in labels]),
        "is_choice": np.array([question.task == "choice" for question in questions]),
    }


def packed_row(examples: Sequence[Arrays]) -> Arrays:
    """The examples one after another, padded to one of a few shapes."""
    prompts = [Prompt(*(example[name] for name in _PROMPT_FIELDS)) for example in examples]
    joined = {name: np.concatenate([x[name] for x in examples]) for name in examples[0] if name not in _PROMPT_FIELDS}
    counts = joined["counts"]
    length = bucket(sum(whole_chunks(len(prompt)) for prompt in prompts), CHUNK, per_doubling=2)
    # These follow the length where they can, so that it alone says what is compiled.
    needed = int(counts.sum()) + len(counts)
    readouts = max(min(bucket(needed), length // 2 if needed <= length // 2 else length - 1), length // 8)
    shape = bucket(len(counts), 16), bucket(int(counts.max()), min(max(length // 16, 16), 1024))

    mask = np.arange(shape[1]) < pad_to(counts, shape[0])[:, None]
    own_decider = deciders(counts.tolist())

    def by_question(values: np.ndarray) -> np.ndarray:
        table = np.zeros(shape, values.dtype)
        table[mask] = values
        return table

    return {
        **token_row(prompts, joined["features"], length, readouts),
        "deciders": pad_to(own_decider, readouts),
        "candidates": by_question(np.flatnonzero(own_decider != np.arange(len(own_decider))).astype(np.int32)),
        "mask": mask,
        "labels": by_question(joined["labels"]),
        "durations": by_question(joined["durations"]),
        "is_choice": pad_to(joined["is_choice"], shape[0]),
    }


def longest_row(tokens: int, width: int, dtype: DTypeLike, primed: bool) -> RowShapes:
    """A row that one video fills, with a question for every 2,048 tokens and up to 1,024 candidates in each."""
    length = bucket(tokens, CHUNK, per_doubling=2)
    readouts, table = length // 8, (bucket(length // 2048, 16), min(length // 8, 1024))
    shapes: dict[type, dict[str, tuple[int, ...]]] = {
        np.int32: {"ids": (length,), "positions": (length, 3), "candidates": table}
        | {"readouts": (readouts,), "deciders": (readouts,)}
        | ({"words": (readouts, PRIMING_WORDS)} if primed else {}),
        np.bool_: {"is_visual": (length,), "mask": table, "is_choice": table[:1]},
        np.float32: {"labels": table, "durations": table},
    }
    row = {name: jax.ShapeDtypeStruct(shape, kind) for kind, group in shapes.items() for name, shape in group.items()}
    return {**row, "features": jax.ShapeDtypeStruct((length, width), dtype), "segments": np.ones(length, np.int32)}
