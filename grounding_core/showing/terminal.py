"""Answers and metrics as text."""

import re
import sys
import textwrap
from collections.abc import Mapping
from typing import Any

from grounding_core.showing.finding import Finding, clock, clock_span

Metrics = Mapping[str, Mapping[str, Any]]
_COLUMNS = ("n", "mIoU", "R1@0.3", "R1@0.5", "R1@0.7", "mAP", "accuracy")
_WIDTH = 60


def plain(text: str) -> str:
    """On one line, and without the control characters through which a file could command the terminal."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()


def finding_text(finding: Finding) -> str:
    lines = _options(finding) if finding.options else _spans(finding)
    return "\n  ".join([plain(finding.query), *lines])


def _options(finding: Finding) -> list[str]:
    marks = [">" if index == finding.answer_index else " " for index in range(len(finding.options))]
    return [f"{mark} {share:4.0%}  {plain(text)}" for mark, (text, share) in zip(marks, finding.options, strict=True)]


def _spans(finding: Finding) -> list[str]:
    best, *others = map(clock_span, finding.spans)
    headline = (
        f"{best if finding.found else f'not found; the nearest is {best}'}  (confidence {finding.confidence:.0%})"
    )
    levels = "▁▂▃▄▅▆▇█" if "utf" in (sys.stdout.encoding or "utf").lower() else "_.:-=+*#"
    step, curve, marks = finding.duration / _WIDTH, "", ""
    for left in (column * step for column in range(_WIDTH)):
        peak = max((score for start, end, score in finding.cells if start < left + step and left < end), default=0)
        curve += levels[min(int(peak * len(levels)), len(levels) - 1)]
        marks += "^" if any(start < left + step and left < end for start, end in finding.spans) else " "
    return [
        headline,
        *(f"also {other}" for other in others),
        f"{clock(0)} {curve} {clock(finding.duration)}",
        " " * len(clock(0)) + f" {marks}".rstrip(),
        *textwrap.wrap(plain(" ".join(finding.cues[index].text for index in finding.answer_cues)), _WIDTH + 14),
    ]


def results_table(runs: Mapping[str, Metrics]) -> str:
    """A row for each split of each run, over its baseline: the whole video, or the first option."""
    rows: list[tuple[str, str, Mapping[str, Any]]] = []
    for name, splits in runs.items():
        for split, metrics in splits.items():
            rows.append((name, split, metrics))
            if "baseline" in metrics:
                rows.append(("  trivial baseline", split, metrics["baseline"]))
    columns = [column for column in (*_COLUMNS, "left_out") if any(column in metrics for *_, metrics in rows)]

    def cell(value: float | None) -> str:
        return "" if value is None else str(value) if isinstance(value, int) else f"{value:.2f}"

    lines = [("", "split", *columns)]
    lines += [(name, split, *(cell(metrics.get(column)) for column in columns)) for name, split, metrics in rows]
    width = max(len(line[0]) for line in lines)
    return "\n".join(
        f"{name:{width}}  {split:10}{''.join(f'{cell:>10}' for cell in cells)}".rstrip()
        for name, split, *cells in lines
    )
