"""Algorithm 1, the pooled features, and the windows."""

import numpy as np
import pytest

from grounding_core.errors import InputError
from grounding_core.records import Cue
from tests.vptsl_jax.tiny import DEBERTA, ENCODE, random_cues
from vptsl_jax.alignment import answer_cues, highlight_labels, pool_features
from vptsl_jax.inputs import VideoInputs
from vptsl_jax.model import VPTSLConfig
from vptsl_jax.passage import build_passage

CLS, SEP = -1, -2


def algorithm_1(cues, start, end):
    """As the paper prints it."""
    nearest_start = nearest_end = np.inf
    for index, cue in enumerate(cues):
        if abs(cue.start - start) < nearest_start:
            nearest_start, first = abs(cue.start - start), index
        if abs(cue.end - end) <= nearest_end:
            nearest_end, last = abs(cue.end - end), index
    return first, last


def test_answer_cues_follow_algorithm_1_but_never_run_backwards(random):
    backwards = 0
    for _ in range(500):
        # Whole seconds make ties common.
        cues = [Cue(start, start + random.integers(6), "") for start in np.sort(random.integers(30, size=8))]
        span = tuple(np.sort(random.integers(36, size=2)))
        first, last = algorithm_1(cues, *span)
        if last < first:
            backwards, last = backwards + 1, first + algorithm_1(cues[first:], *span)[1]
        assert answer_cues(cues, span) == (first, last)
    assert 0 < backwards < 250


def test_features_are_pooled_only_when_there_are_too_many(random):
    features = random.normal(size=(12, 3)).astype("f")
    np.testing.assert_array_equal(pool_features(features, 12), features)
    np.testing.assert_array_equal(pool_features(features, 100), features)
    np.testing.assert_allclose(pool_features(features, 4), features.reshape(4, 3, 3).mean(1), atol=1e-6)
    shares = pool_features(np.eye(1025, dtype="f"), 1024)
    assert ((shares > 0).sum(0) == 1).all() and np.allclose(shares.sum(1), 1)


@pytest.mark.parametrize(
    ("spans", "seconds", "positions", "marked"),
    [
        ([(4, 8)], 20, 1024, range(3, 9)),
        ([(40, 80)], 200, 20, range(3, 9)),
        ([(0, 4), (18, 30)], 20, 1024, [*range(5), *range(15, 20)]),
        ([(5.2, 5.3)], 20, 1024, [5]),
    ],
)
def test_the_highlight_target_is_the_extended_span_by_time(spans, seconds, positions, marked):
    assert np.flatnonzero(highlight_labels(spans, seconds, positions, 0.25)).tolist() == list(marked)


def test_a_passage_that_fits_is_laid_out_as_in_the_paper():
    passage = build_passage([7], [[1, 2], [], [3]], cls=CLS, sep=SEP, window=32, overlap=8)
    assert passage.windows == [[CLS, 7, SEP, 1, 2, SEP, SEP, 3, SEP]]
    assert (passage.starts.tolist(), passage.ends.tolist()) == ([[0, 3], [0, 6], [0, 7]], [[0, 5], [0, 6], [0, 8]])


def test_windows_drop_nothing_and_read_each_cue_where_it_is_most_central(random):
    for _ in range(300):
        window, overlap = int(random.integers(16, 60)), int(random.integers(40))
        sizes = random.integers(1, random.choice([4, 15, 150]), size=random.integers(1, 30))
        cues = [part.tolist() for part in np.split(np.arange(sizes.sum()), np.cumsum(sizes)[:-1])]
        passage = build_passage([-3, -3], cues, cls=CLS, sep=SEP, window=window, overlap=overlap)

        assert all(len(row) < window and row[:4] == [CLS, -3, -3, SEP] and row[-1] == SEP for row in passage.windows)
        read = dict.fromkeys(token for row in passage.windows for token in row if token >= 0)
        assert list(read) == list(range(sizes.sum()))
        for cue, (row, start), (end_row, end) in zip(cues, passage.starts, passage.ends, strict=True):
            assert passage.windows[row][start] == cue[0]
            assert passage.windows[end_row][end - 1 : end + 1] == [cue[-1], SEP]
            if len(cue) < window - 5:
                margins = {
                    number: min(tokens.index(cue[0]) - 4, len(tokens) - tokens.index(cue[-1]) - 2)
                    for number, tokens in enumerate(passage.windows)
                    if cue[0] in tokens
                }
                assert row == end_row and margins[row] == max(margins.values())


def test_neighbouring_windows_overlap():
    windows = build_passage([], [[n] for n in range(60)], cls=CLS, sep=SEP, window=43, overlap=10).windows
    assert [(row[2], row[-2]) for row in windows] == [(0, 19), (15, 34), (30, 49), (40, 59)]


def test_a_question_that_crowds_out_the_subtitles_is_refused():
    with pytest.raises(InputError, match="a question of 15 tokens is too long: this model takes 14"):
        build_passage([1] * 15, [[2]], cls=CLS, sep=SEP, window=32, overlap=0)


def test_several_spans_share_the_target():
    inputs = VideoInputs(VPTSLConfig(encoder=DEBERTA, window=64, overlap=8), ENCODE, random_cues(5), None)
    targets = inputs.targets([(0, 4), (0, 10)], 0.25)
    assert targets["start_targets"][:5].tolist() == [1, 0, 0, 0, 0]
    assert targets["end_targets"][:5].tolist() == [0, 0.5, 0, 0, 0.5]


def test_many_lengths_give_few_shapes():
    config, cues = VPTSLConfig(encoder=DEBERTA, window=512, overlap=64), random_cues(1000)
    shapes = {
        tuple(array.shape for array in VideoInputs(config, ENCODE, cues[:count], None).question("crop").values())
        for count in range(1, 1000, 10)
    }
    assert len(shapes) <= 18
