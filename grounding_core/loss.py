"""What a loss function takes and returns."""

from collections.abc import Mapping
from typing import NamedTuple

from jaxtyping import Array, Float, Int

Batch = Mapping[str, Array]


class Loss(NamedTuple):
    """Sums over questions and their count, so that accumulation and sharding give the same mean."""

    total: Float[Array, ""]
    count: Float[Array, ""]  # type: ignore[assignment]  # It hides `tuple.count`.
    parts: dict[str, Float[Array, ""]]
    """The unweighted terms, for the curves."""
    tokens: Int[Array, ""] | int = 0
    """Without padding, for the logged speed."""
    loop_flops: Float[Array, ""] | float = 0.0
    """The step's FLOPs in loops whose length depends on the data. All others are counted from its shapes."""
