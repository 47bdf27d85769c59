"""How well the stated confidence foretells the outcome: the IoU of a span, or whether a choice is right."""

from collections.abc import Sequence
from typing import Any

import numpy as np

BINS = 10


def calibration(pairs: Sequence[tuple[float, float]]) -> dict[str, Any]:
    """For (confidence, outcome) pairs: each tenth's means, and the mean gap between the two over all, in percent."""
    confidences, outcomes = np.array(pairs, np.float64).T
    tenth = np.minimum(confidences * BINS, BINS - 1).astype(int)
    bins = [
        {"n": int(own.sum()), "confidence": 100 * confidences[own].mean(), "outcome": 100 * outcomes[own].mean()}
        for own in (tenth == value for value in np.unique(tenth))
    ]
    return {"error": sum(x["n"] * abs(x["confidence"] - x["outcome"]) for x in bins) / len(pairs), "bins": bins}
