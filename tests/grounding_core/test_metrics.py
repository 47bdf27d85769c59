import math

import numpy as np
import pytest

from grounding_core.errors import InputError
from grounding_core.metrics import average_precision, baseline_predictions, compute_metrics, iop, iou
from grounding_core.protocol import Protocol
from grounding_core.records import Cue, Question, Record, VideoInfo


def choice(name, answer=0, spans=(), **categories):
    return Question(name, "?", spans, ("yes", "no"), answer, categories)


def score(questions, predictions, **protocol):
    return compute_metrics([Record("video", tuple(questions))], predictions, Protocol(**protocol))


def random_span(random):
    return tuple(sorted(random.choice(13, 2, replace=False).tolist()))


def shared_seconds(first, second):
    first, second = set(range(*first)), set(range(*second))
    return len(first & second), len(first), len(first | second)


def counted_iou(first, second):
    both, _, either = shared_seconds(first, second)
    return both / either


def test_grounding_and_evidence_equal_counting_seconds():
    random = np.random.default_rng(0)
    questions = [choice(str(n), spans=tuple(random_span(random) for _ in range(1 + n % 3))) for n in range(500)]
    predictions = [{"id": n, "interval": random_span(random), "answer_index": n % 2} for n in range(500)]
    counts = [[shared_seconds(p["interval"], s) for s in q.spans] for q, p in zip(questions, predictions, strict=True)]
    ious = np.array([max(both / either for both, _, either in row) for row in counts])
    iops = np.array([max(both / predicted for both, predicted, _ in row) for row in counts])
    expected = {"accuracy": 0.5, "mIoU": ious, "mIoP": iops, "grounded_accuracy": (iops >= 0.5) * np.tile([1, 0], 250)}
    expected |= {f"R1@{t}": ious >= t for t in (0.3, 0.5, 0.7)} | {f"IoP@{t}": iops >= t for t in (0.3, 0.5)}
    expected = {"n": 500} | {name: 100 * np.mean(values) for name, values in expected.items()}
    assert score(questions, predictions[::-1]) == pytest.approx(expected)


def test_instants():
    assert (iou((2, 2), (2, 2)), iou((2, 2), (1, 3))) == (0, 0)
    assert [iop((time, time), (1, 3)) for time in (0, 1, 2, 3, 4)] == [0, 1, 1, 1, 0]


def test_average_precision_is_the_area_under_the_interpolated_curve():
    random = np.random.default_rng(1)
    for _ in range(300):
        ranked, labelled = ([random_span(random) for _ in range(random.integers(1, most))] for most in (11, 5))
        claimed, curve = set(), []
        for rank, span in enumerate(ranked, 1):
            order = np.argsort([counted_iou(span, label) for label in labelled], kind="stable")[::-1]
            claimed.update([j for j in order if j not in claimed and counted_iou(span, labelled[j]) >= 0.5][:1])
            curve.append((len(claimed), len(claimed) / rank))
        heights = [max((p for found, p in curve if found > level), default=0) for level in range(len(labelled))]
        assert average_precision(ranked, labelled, 0.5) == pytest.approx(np.mean(heights))


def test_map_ranks_the_first_ten_spans_by_score_or_takes_the_interval():
    def mean_precision(**fields):
        prediction = {"id": "a", "interval": [0, 1], **fields}
        return score([Question("a", "?", ((0, 1), (5, 6)))], [prediction], moment_map=True)["mAP"]

    assert mean_precision() == 50
    assert mean_precision(spans=[[8, 9, 0.1], [0, 1, 0.9], [5, 6, 0.5]]) == 100
    assert mean_precision(spans=[[8, 9, 0.1]] * 10 + [[0, 1, 0.9]]) == 0


def test_breakdowns_and_the_mean_over_groups():
    questions = [choice("a", 0, task=("x",), skill=("s", "t"))] + [choice(n, 1, task=("y",)) for n in "bcd"]
    predictions = [{"id": name, "answer_index": 0} for name in "abcd"]
    assert score(questions, predictions)["accuracy"] == 25
    right, wrong = {"n": 1, "accuracy": 100}, {"n": 3, "accuracy": 0}
    by = {"task": {"x": right, "y": wrong}, "skill": {"s": right, "t": right}}
    assert score(questions, predictions, average_over="task") == {"n": 4, "accuracy": 50, "by": by}


def test_each_metric_of_a_mixed_set_covers_its_own_questions():
    records = [Record("v", (choice("a"),)), Record("w", (Question("b", "?", ((0, 4),)),))]
    metrics = compute_metrics(records, [{"id": "a", "answer_index": 0}, {"id": "b", "interval": [0, 1]}], Protocol())
    assert (metrics["n"], metrics["accuracy"], metrics["mIoU"], metrics["ci95"]["mIoU"]) == (2, 100, 25, [25, 25])


def test_the_interval_is_as_wide_as_the_number_of_videos_says():
    records = [Record(str(v), tuple(choice(f"{v}_{n}", v % 2) for n in range(10))) for v in range(400)]
    predictions = baseline_predictions(records)
    margin = 100 * 1.96 * math.sqrt(0.25 / 400)
    metrics = compute_metrics(iter(records), iter(predictions), Protocol())
    assert metrics["ci95"]["accuracy"] == pytest.approx([50 - margin, 50 + margin], abs=0.6)
    assert metrics == compute_metrics(records, predictions, Protocol())
    assert compute_metrics(records, predictions, Protocol(), intervals=False) == {"n": 4000, "accuracy": 50}


def test_the_baseline_is_the_whole_video_and_the_first_option():
    records = [
        Record("u", (choice("a"), choice("b", spans=((1, 2),))), duration=99, video=VideoInfo(8, 32, 32)),
        Record("v", (Question("c", "?", ((1, 2),)),), cues=(Cue(0, 6, "long"), Cue(1, 2, "short"))),
    ]
    assert baseline_predictions(records) == [
        {"id": "a", "answer_index": 0},
        {"id": "b", "answer_index": 0, "interval": [0, 8]},
        {"id": "c", "interval": [0, 6]},
    ]


GOOD = {"id": "a", "interval": [0, 1]}


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ([], "no prediction for id a"),
        ([GOOD, GOOD], "more than one prediction for id a"),
        ([{**GOOD, "id": "z"}], "no such question for id z; no prediction for id a"),
        ([{"id": "a", "answer_index": 0}], "no `interval`"),
        ([{**GOOD, "interval": [0, math.nan]}], "non-finite `interval`"),
        ([{**GOOD, "spans": [[0, 1, math.inf]]}], "non-finite `spans`"),
        ([{**GOOD, "interval": [2, 1]}], "ends before it starts"),
    ],
)
def test_faulty_predictions_are_refused(predictions, message):
    with pytest.raises(InputError, match=message):
        score([Question("a", "?", ((0, 1),))], predictions)


def test_choices_need_a_label_an_option_and_evidence_for_all_or_none():
    questions = [choice(name, spans=((0, 1),)) for name in "ab"]
    answers = [{"id": name, "answer_index": 0} for name in "ab"]
    assert score(questions, answers) == {"n": 2, "accuracy": 100}
    with pytest.raises(InputError, match="no `interval` for id b"):
        score(questions, [answers[0] | GOOD, answers[1]])
    with pytest.raises(InputError, match="among the options for 2 ids"):
        score(questions, [{"id": "a", "answer_index": 2}, {"id": "b", "answer_index": -1}])
    with pytest.raises(InputError, match="no label for id a"):
        score([choice("a", None)], answers[:1])


def test_calibration_is_the_gap_between_confidence_and_outcome():
    questions = [Question(str(n), "q", spans=((0, 10),)) for n in range(3)]
    questions.append(Question("3", "q", options=("a", "b"), answer_index=0))
    stated = [(0.95, 10), (1.0, 5), (0.2, 4)]
    rows = [{"id": n, "interval": [0, end], "confidence": confidence} for n, (confidence, end) in enumerate(stated)]
    rows.append({"id": 3, "answer_index": 1, "confidence": 0.6})
    found = compute_metrics([Record("v", tuple(questions))], rows, Protocol())["calibration"]
    assert found["grounding"]["error"] == pytest.approx((2 * (97.5 - 75) + (40 - 20)) / 3)
    assert found["choice"] == {"error": 60, "bins": [{"n": 1, "confidence": 60, "outcome": 0}]}
    rows[0]["confidence"] = "high"
    assert "calibration" not in compute_metrics([Record("v", tuple(questions))], rows, Protocol())
