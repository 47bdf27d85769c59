"""The distribution over spans, against the table of all of them."""

import jax
import numpy as np
import pytest

from grounding_core.metrics import iou
from grounding_core.padding import pad_to
from grounding_core.records import Cue
from vptsl_jax.alignment import near_answers
from vptsl_jax.cue_head import CueHead
from vptsl_jax.decoder import ranked_spans, span_marginals, spread_spans
from vptsl_jax.dropout import Dropout
from vptsl_jax.losses import joint_span_loss
from vptsl_jax.sentences import cohesion

CUES, SLOTS = 12, 16
MASK = np.arange(SLOTS) < CUES


def case(seed):
    """Logits with large values in their padding, the cues' times, and each span's probability."""
    random = np.random.default_rng(seed)
    starts, ends = np.where(MASK, random.normal(0, 2, (2, SLOTS)), 30).astype(np.float32)
    edges, table = random.uniform(1, 5, CUES + 1).cumsum(), np.triu(np.exp(np.add.outer(starts, ends)[:CUES, :CUES]))
    return starts, ends, np.stack([edges[:-1], edges[1:]], 1), table / table.sum()


def ious(times, first, last):
    span = times[first, 0], times[last, 1]
    return np.triu([[iou(span, (start, end)) for end in times[:, 1]] for start in times[:, 0]])


@pytest.mark.parametrize("seed", range(10))
def test_the_best_expected_overlap(seed):
    starts, ends, times, table = case(seed)
    marginals = jax.jit(span_marginals)(starts, ends, MASK)
    np.testing.assert_allclose(marginals, pad_to(np.stack([table.sum(1), table.sum(0)]), 2, SLOTS), atol=1e-6)
    expected = {span: (ious(times, *span) * table).sum() for span in zip(*np.triu_indices(CUES), strict=True)}
    ranked = ranked_spans(times, np.stack(jax.jit(spread_spans)(starts, ends, MASK), 1), None, 3)
    assert expected[ranked[0][:2]] == pytest.approx(max(expected.values()), abs=0.01)
    assert [score for *_, score in ranked] == pytest.approx([expected[span[:2]] for span in ranked], abs=0.01)
    taken = [cue for first, last, _ in ranked for cue in range(first, last + 1)]
    assert len(taken) == len(set(taken))


def test_the_joint_loss_is_the_cross_entropy_over_all_spans():
    starts, ends, times, table = case(0)
    target = ious(times, 3, 8) ** 12 / (ious(times, 3, 8) ** 12).sum()
    marginals = near_answers([Cue(*span, "") for span in times], 3, 8)
    np.testing.assert_allclose(marginals, [target.sum(1), target.sum(0)], atol=1e-6)
    loss = jax.jit(jax.value_and_grad(joint_span_loss))
    expected = -(target[target > 0] * np.log(table[target > 0])).sum()
    assert loss(starts, ends, *pad_to(marginals, 2, SLOTS), MASK)[0] == pytest.approx(expected, rel=1e-4)
    assert not any(np.any(x) for x in loss(starts, ends, *np.zeros((2, SLOTS)), MASK & False))


def test_padding_does_not_change_the_cue_head():
    random = np.random.default_rng(0)
    shapes = {
        "cue_times": (1, SLOTS, 3),
        "shared_words": (1, SLOTS),
        "cue_vectors": (1, SLOTS, 8),
        "question_vector": (1, 8),
        "cue_cohesion": (1, SLOTS, 4),
    }
    padded = {name: random.normal(size=shape) for name, shape in shapes.items()} | {"cue_mask": MASK[None]}
    exact = {name: x[:, :CUES] for name, x in padded.items()}
    params = jax.tree.map(
        lambda x: random.normal(0, 0.2, x.shape),
        jax.eval_shape(CueHead().init, jax.random.key(0), exact, 0.0, Dropout()),
    )
    long, short = (np.array(jax.jit(CueHead().apply)(params, batch, 0.0, Dropout())) for batch in (padded, exact))
    np.testing.assert_allclose(long[..., :CUES], short, atol=1e-4)


def test_cohesion_drops_where_the_topic_changes():
    likeness = cohesion(np.eye(2).repeat(4, axis=0))[:, 0]
    np.testing.assert_allclose(likeness, [0, 1, 1, 1, -1, 1, 1, 1], atol=1e-6)
