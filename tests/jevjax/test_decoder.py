import chex
import jax
import numpy as np

from grounding_core.records import Question
from jevjax.decoder import kadane, top_runs
from jevjax.results import grounding_results
from jevjax.timeline import Timeline


def brute_force(gains, free):
    """Of equal runs the one that ends first, and then the shortest."""
    runs = [
        (first, last) for last in range(len(gains)) for first in range(last, -1, -1) if free[first : last + 1].all()
    ]
    return max(runs, key=lambda run: gains[run[0] : run[1] + 1].sum(), default=None)


def cases():
    """Whole numbers, so that ties are many and exact."""
    random = np.random.default_rng(0)
    mask = (random.random((300, 14)) < 0.9) & (np.arange(14) < random.integers(1, 15, (300, 1)))
    mask[:, 0] = True
    return random.integers(-3, 3, mask.shape).astype(np.float32), mask


class TestDecoder(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_kadane_equals_brute_force(self):
        gains, mask = cases()
        run = jax.device_get(self.variant(kadane)(gains, mask))
        chex.assert_shape(list(run), (300,))
        assert list(zip(run.first, run.last, strict=True)) == list(map(brute_force, gains, mask))
        chex.assert_trees_all_equal(jax.vmap(kadane)(gains, mask), run)

    def test_top_runs_equal_brute_force(self):
        gains, mask = cases()
        for row, free, *runs in zip(gains, mask.copy(), *jax.device_get(top_runs(gains, mask, 5)), strict=True):
            for first, last, gain in zip(*runs, strict=True):
                if free.any():
                    assert ((first, last), gain) == (brute_force(row, free), row[first : last + 1].sum())
                else:
                    assert gain == -np.inf
                free[first : last + 1] = False


def decoded(logits, top_k):
    timeline = Timeline(np.arange(2 * len(logits)) + 0.5, 2.0 * len(logits), 1.0, (32, 32))
    return grounding_results([Question("0", "?")], [np.array(logits, np.float32)], timeline, 0.5, 1, top_k)[0]


def test_an_event_that_happens_twice():
    result = decoded([2, 2, -9, -9, 5, -9], top_k=4)
    assert result.found and result.spans == ((8, 10, 5), (0, 4, 4))


def test_an_event_that_never_happens():
    result = decoded([-5, -1, -3], top_k=4)
    assert not result.found and result.spans == ((2, 4, -1),)


def test_several_spans_part_at_a_clear_gap_and_not_at_a_dip():
    logits, timeline = np.array([9, -2, 9, -8, 9, 9, -9.0]), Timeline(np.arange(14) / 2 + 0.25, 7.0, 2.0, (32, 32))
    (one,), (several,) = (grounding_results([Question("0", "q")], [logits], timeline, 0.25, 1, k) for k in (1, 3))
    assert one.interval == several.interval == one.spans[0][:2] == (0, 6)
    assert [span[:2] for span in several.spans] == [(4, 6), (0, 3)]
    assert one.finding().confidence < 0.8 and several.finding().confidence > 0.99, "each is that of the span shown"
