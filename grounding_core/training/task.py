"""What a model hands to the trainer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from grounding_core.layers import Params
from grounding_core.loss import Batch, Loss
from grounding_core.padding import Arrays
from grounding_core.records import Record

RowShapes = Mapping[str, np.ndarray | jax.ShapeDtypeStruct]
Predictor = Callable[[Record], list[dict[str, Any]]]
"""Gives a row of `predictions.jsonl` for each of a record's questions."""


class Packing(NamedTuple):
    """Several examples in one row of a batch."""

    size: int
    """The most that their sizes add up to. A larger example has a row to itself."""
    join: Callable[[Sequence[Arrays]], Arrays]


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A stretch of training with its own optimizer and schedule."""

    name: str
    learning_rates: Mapping[str, float]
    """For each group that trains. A group is a top-level key of the parameters; the others are frozen."""
    loss: Callable[[Params, Batch], Loss]
    epochs: float
    min_steps: int = 1
    videos: tuple[float, float] = (0.0, 1.0)
    """The part of the shuffled training videos that it sees."""
    packing: Packing | None = None
    input_groups: tuple[str, ...] = ()
    """The frozen groups that `Task.arrays` computes with. It gets them whole, on one of its host's devices."""
    arrays: "Callable[[Record, Example, Params, np.random.Generator], Arrays] | None" = None
    """Takes the place of `Task.arrays`, for a stage that needs less."""


class Example(NamedTuple):
    """Some of a record's questions, which go into one row of a batch."""

    questions: tuple[int, ...]
    size: int
    """Grows with the row's length. Examples of like size share a microbatch."""


class Task(Protocol):
    @property
    def stages(self) -> Sequence[Stage]: ...

    def parameter_shapes(self) -> Params:
        """`eval_shape` of the model's `init`, with the logical axes."""

    def initial_parameters(self, target: Params) -> Params:
        """The weights to start from, with the shapes and shardings of `target`. The trainer casts them."""

    def describe(self, folder: Path) -> None:
        """Writes all that loading the trained model needs besides its weights."""

    def require_answerable(self, record: Record) -> None:
        """Refuses, from metadata alone, a held-out record that the predictor would refuse."""

    def examples(self, record: Record) -> Sequence[Example]:
        """From metadata alone."""

    def arrays(self, record: Record, example: Example, frozen: Params, random: np.random.Generator) -> Arrays:
        """One row of a batch, in which zero is padding. Several threads call this at once."""

    def longest_row(self, stage: Stage) -> RowShapes:
        """The shapes and types of the largest row that the recipe is meant for, from which `--plan` works.

        Only what `Loss.loop_flops` is computed from needs its values.
        """

    def predictor(self, params: Params) -> Predictor:
        """`params` lie on some of this host's devices. Several predictors may run at once, a thread each."""
