"""Self-contained HTML. The templates escape every value, so users' text stays text."""

import base64
import math
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from grounding_core.folders import write_text
from grounding_core.metrics import best_iou
from grounding_core.predictions import Prediction, match_predictions
from grounding_core.records import Question, Record
from grounding_core.showing.finding import Finding, clock, clock_span

_WORST_CASES = 25
_BINS = 10


def _curve(finding: Finding) -> str:
    """An SVG path over a width of `duration` and a height of one."""
    return "".join(f"M{start:.2f} 1V{1 - score:.3f}H{end:.2f}V1Z" for start, end, score in finding.cells)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters |= {"clock": clock, "clock_span": clock_span, "curve": _curve, "percent": "{:.0%}".format}


def finding_html(finding: Finding) -> str:
    """A fragment without scripts, for a notebook."""
    return _TEMPLATES.get_template("notebook.html").render(finding=finding)


def write_answers(path: Path, title: str, findings: Sequence[Finding], video: str | Path | None) -> None:
    """With a small copy of the video inside the page."""
    preview = None
    if video:
        from grounding_core.media.writing import write_preview

        with tempfile.TemporaryDirectory() as scratch:
            write_preview(video, Path(scratch, "preview.mp4"))
            preview = base64.b64encode(Path(scratch, "preview.mp4").read_bytes()).decode()
    write_text(path, _TEMPLATES.get_template("answers.html").generate(title=title, findings=findings, preview=preview))


def write_evaluation(
    path: Path,
    records: Mapping[str, Sequence[Record]],
    predictions: Mapping[str, Sequence[Mapping[str, Any]]],
    metrics: Mapping[str, Mapping[str, Any]],
) -> None:
    splits = {name: {"metrics": metrics[name], **_cases(records[name], rows)} for name, rows in predictions.items()}
    write_text(path, _TEMPLATES.get_template("evaluation.html").generate(title=path.parent.name, splits=splits))


def _cases(records: Sequence[Record], rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The IoU's histogram, and the worst cases of each task. Of equally bad ones, the more confident come first."""
    asked = [(record.key, question) for record in records for question in record.questions]
    matched = match_predictions([question for _, question in asked], rows)
    cases = [_case(key, question, prediction) for (key, question), prediction in zip(asked, matched, strict=True)]
    cases.sort(key=lambda case: (case["score"], -(case["prediction"].confidence or 0)))
    spans = [case for case in cases if not case["question"].options]
    counts = [0] * _BINS
    for case in spans:
        counts[min(math.floor(case["score"] * _BINS), _BINS - 1)] += 1
    return {
        "histogram": counts if spans else None,
        "worst_spans": [case for case in spans[:_WORST_CASES] if case["score"] < 1],
        "wrong_choices": [case for case in cases if case["question"].options and not case["score"]][:_WORST_CASES],
    }


def _case(video: str, question: Question, prediction: Prediction) -> dict[str, Any]:
    if question.options:
        score = float(prediction.answer_index == question.answer_index)
    else:
        assert prediction.interval is not None
        score = best_iou(prediction.interval, question.spans)
    return {"video": video, "question": question, "prediction": prediction, "score": score}
