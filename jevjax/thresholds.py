"""Picking the decoder's threshold on validation data."""

import logging
from collections.abc import Sequence

import numpy as np

from grounding_core.errors import InputError
from grounding_core.metrics import best_iou
from grounding_core.records import Record
from grounding_core.workers import Copyable, predict_all

_log = logging.getLogger(__name__)

THRESHOLDS = tuple(percent / 100 for percent in range(5, 100, 5))


def pick_threshold(model: Copyable, records: Sequence[Record], usual: float) -> float:
    """The one with the best mIoU, and of equals the nearest to `usual`. `model` predicts with `sweep=THRESHOLDS`."""
    labels = {question.id: question.spans for record in records for question in record.questions}
    rows = [row for row in predict_all(model, records, "validation") if "sweep" in row]
    if not rows:
        raise InputError("the validation split has no grounding questions to pick a threshold on")
    overlaps = [[best_iou(span, labels[row["id"]]) for span in row["sweep"]] for row in rows]
    scores = dict(zip(THRESHOLDS, 100 * np.mean(overlaps, axis=0), strict=True))
    best = max(scores, key=lambda threshold: (scores[threshold], -abs(threshold - usual)))
    _log.info(
        "The threshold %g is best on %d validation questions, with an mIoU of %.1f.", best, len(rows), scores[best]
    )
    return best
