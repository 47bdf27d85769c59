"""The benchmarks' metrics, in percent, with 95% intervals by a bootstrap over videos."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from grounding_core.calibration import calibration
from grounding_core.errors import InputError
from grounding_core.predictions import Prediction, match_predictions
from grounding_core.protocol import Protocol
from grounding_core.records import Question, Record, Span

IOU_THRESHOLDS = (0.3, 0.5, 0.7)
IOP_THRESHOLDS = (0.3, 0.5)
MAP_THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))
MAP_SPANS = 10
RESAMPLES = 1000


@dataclass(frozen=True)
class _Scored:
    video: int
    categories: Mapping[str, tuple[str, ...]]
    scores: dict[str, float]


def compute_metrics(
    records: Iterable[Record], predictions: Iterable[Mapping[str, Any]], protocol: Protocol, *, intervals: bool = True
) -> dict[str, Any]:
    """`n` and each metric that applies; their intervals under `ci95`; under `by`, each breakdown's groups; and
    each task's `calibration`, where the predictions state their confidence.

    Every question needs exactly one prediction: see `grounding_core.predictions`.
    """
    asked = [(video, question) for video, record in enumerate(records) for question in record.questions]
    if not asked:
        raise InputError("There are no questions to score")
    matched = match_predictions([question for _, question in asked], predictions)
    rows = [
        _Scored(video, question.categories, _question_scores(question, prediction, protocol))
        for (video, question), prediction in zip(asked, matched, strict=True)
    ]
    totals = _Totals(rows, protocol.average_over)
    metrics: dict[str, Any] = {"n": len(rows), **totals.means()}
    # One video says nothing about how videos differ.
    if intervals and totals.videos > 1:
        metrics["ci95"] = totals.intervals()
    if breakdowns := _breakdowns(rows):
        metrics["by"] = breakdowns
    if all(isinstance(x.confidence, float) and 0 <= x.confidence <= 1 for x in matched):
        pairs = defaultdict(list)
        for (_, question), prediction, row in zip(asked, matched, rows, strict=True):
            pairs[question.task].append((prediction.confidence, row.scores["accuracy" if question.options else "mIoU"]))
        metrics["calibration"] = {task: calibration(own) for task, own in pairs.items()}
    return metrics


def baseline_predictions(records: Iterable[Record]) -> list[dict[str, Any]]:
    """What needs no model: the whole video, and the first option."""
    rows = []
    for record in records:
        whole = [0.0, _duration(record)]
        for question in record.questions:
            row: dict[str, Any] = {"id": question.id}
            if question.options:
                row["answer_index"] = 0
            if question.spans or not question.options:
                row["interval"] = whole
            rows.append(row)
    return rows


def iou(predicted: Span, labelled: Span) -> float:
    overlap = _overlap(predicted, labelled)
    return overlap / (max(predicted[1], labelled[1]) - min(predicted[0], labelled[0])) if overlap > 0 else 0.0


def best_iou(predicted: Span, labelled: Iterable[Span]) -> float:
    return max(iou(predicted, span) for span in labelled)


def iop(predicted: Span, labelled: Span) -> float:
    """The share of the prediction that lies in the label. As in NExT-GQA, an instant is all inside or all outside."""
    overlap, length = _overlap(predicted, labelled), predicted[1] - predicted[0]
    return max(overlap, 0.0) / length if length else float(overlap == 0)


def average_precision(ranked: Sequence[Span], labelled: Sequence[Span], threshold: float) -> float:
    """Each span in turn claims the free label that it fits best. Precision is interpolated, as in PASCAL VOC."""
    free = list(labelled)
    precisions: list[float] = []
    for rank, span in enumerate(ranked, 1):
        # Of equal fits the official scorer takes the last.
        fit, index = max(((iou(span, label), index) for index, label in enumerate(free)), default=(0.0, 0))
        if fit >= threshold:
            del free[index]
            precisions.append((len(precisions) + 1) / rank)
    return sum(max(precisions[hit:]) for hit in range(len(precisions))) / len(labelled)


def _overlap(first: Span, second: Span) -> float:
    return min(first[1], second[1]) - max(first[0], second[0])


def _duration(record: Record) -> float:
    if record.video:
        return record.video.duration
    labelled_ends = (end for question in record.questions for _, end in question.spans)
    return record.duration or max((cue.end for cue in record.cues), default=0.0) or max(labelled_ends, default=0.0)


def _question_scores(question: Question, prediction: Prediction, protocol: Protocol) -> dict[str, float]:
    """A question's part in each metric that applies to it, from 0 to 1."""
    scores: dict[str, float] = {}
    if question.options:
        scores["accuracy"] = prediction.answer_index == question.answer_index
    if not (question.spans and prediction.interval):
        return scores
    scores["mIoU"] = best = best_iou(prediction.interval, question.spans)
    scores |= {f"R1@{threshold}": best >= threshold for threshold in IOU_THRESHOLDS}
    if question.options:
        scores["mIoP"] = inside = max(iop(prediction.interval, span) for span in question.spans)
        scores |= {f"IoP@{threshold}": inside >= threshold for threshold in IOP_THRESHOLDS}
        scores["grounded_accuracy"] = scores["accuracy"] and scores["IoP@0.5"]
    if protocol.moment_map:
        by_score = sorted(prediction.spans[:MAP_SPANS], key=lambda span: -span[2])
        ranked = [span[:2] for span in by_score] or [prediction.interval]
        precision = {threshold: average_precision(ranked, question.spans, threshold) for threshold in MAP_THRESHOLDS}
        scores["mAP"] = sum(precision.values()) / len(precision)
        scores |= {f"mAP@{threshold}": precision[threshold] for threshold in (0.5, 0.75)}
    return scores


def _breakdowns(rows: Sequence[_Scored]) -> dict[str, dict[str, dict[str, float]]]:
    members: dict[str, dict[str, list[_Scored]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for breakdown, groups in row.categories.items():
            for group in groups:
                members[breakdown][group].append(row)
    return {
        breakdown: {group: {"n": len(part), **_Totals(part).means()} for group, part in sorted(groups.items())}
        for breakdown, groups in members.items()
    }


class _Totals:
    """Each metric's sum and count for every video, in each of the groups that the metric is averaged over."""

    def __init__(self, rows: Sequence[_Scored], average_over: str | None = None) -> None:
        self.names = list(dict.fromkeys(name for row in rows for name in row.scores))
        scores = np.array([[row.scores.get(name, np.nan) for name in self.names] for row in rows], np.float64)
        video = _numbered(row.video for row in rows)
        group = _numbered(row.categories[average_over] if average_over else None for row in rows)
        self.videos = int(video.max()) + 1
        self._sums, self._counts = np.zeros((2, self.videos, group.max() + 1, len(self.names)))
        np.add.at(self._sums, (video, group), np.nan_to_num(scores))
        np.add.at(self._counts, (video, group), ~np.isnan(scores))

    def means(self) -> dict[str, float]:
        return dict(zip(self.names, self._weighted(np.ones(self.videos)).tolist(), strict=True))

    def intervals(self) -> dict[str, list[float]]:
        """Whole videos are drawn, because one video's questions succeed and fail together."""
        random = np.random.default_rng(0)
        draws = (random.integers(self.videos, size=self.videos) for _ in range(RESAMPLES))
        samples = [self._weighted(np.bincount(draw, minlength=self.videos).astype(np.float64)) for draw in draws]
        return dict(zip(self.names, np.nanpercentile(samples, [2.5, 97.5], axis=0).T.tolist(), strict=True))

    def _weighted(self, weights: Float[np.ndarray, " videos"]) -> Float[np.ndarray, " metrics"]:
        """A group without questions is left out of the average. A metric without any is NaN."""
        sums, counts = np.tensordot(weights, self._sums, 1), np.tensordot(weights, self._counts, 1)
        with np.errstate(invalid="ignore"):
            return 100 * (sums / np.maximum(counts, 1)).sum(0) / (counts > 0).sum(0)


def _numbered(values: Iterable[object]) -> Int[np.ndarray, " values"]:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values])
