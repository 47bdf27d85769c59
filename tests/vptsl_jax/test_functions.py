"""The decoder, the losses, the highlight branch and dropout."""

import itertools
import subprocess
import sys

import chex
import jax
import numpy as np
import pytest
import torch
from flax.traverse_util import unflatten_dict

import vptsl_jax
from tests.shared import shared
from vptsl_jax.decoder import best_span
from vptsl_jax.dropout import Dropout
from vptsl_jax.highlight import Highlight
from vptsl_jax.losses import highlight_loss, span_loss


def padded_rows(rows, width):
    random = np.random.default_rng(0)
    return *random.normal(size=(2, rows, width)).astype("f"), np.arange(width) <= random.integers(width, size=(rows, 1))


class DecoderAndLossesTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_best_span_is_the_best_of_all_forward_spans(self):
        starts, ends, mask = padded_rows(200, 9)
        # Padding with the highest scores must still lose.
        firsts, lasts = jax.device_get(self.variant(best_span)(starts + 9 * ~mask, ends + 9 * ~mask, mask))
        chex.assert_shape([firsts, lasts], (200,))
        for row, span in enumerate(zip(firsts, lasts, strict=True)):
            spans = itertools.combinations_with_replacement(range(mask[row].sum()), 2)
            assert span == max(spans, key=lambda span: starts[row, span[0]] + ends[row, span[1]])

    @chex.variants(with_jit=True, without_jit=True)
    def test_span_loss_matches_torch(self):
        starts, ends, mask = padded_rows(8, 6)
        firsts, lasts = np.zeros(8, int), mask.sum(-1) - 1
        losses = self.variant(span_loss)(starts, ends, np.eye(6)[firsts], np.eye(6)[lasts], mask)
        expected = [
            torch.nn.functional.cross_entropy(
                torch.tensor(np.where(mask, logits, -np.inf)), torch.tensor(labels), reduction="none"
            )
            for logits, labels in ((starts, firsts), (ends, lasts))
        ]
        np.testing.assert_allclose(losses, sum(expected) / 2, atol=1e-6)

    @chex.variants(with_jit=True, without_jit=True)
    def test_highlight_loss_matches_torch(self):
        logits, noise, mask = padded_rows(8, 6)
        labels = (noise > 0).astype("f")
        each = torch.nn.functional.binary_cross_entropy_with_logits(
            torch.tensor(logits), torch.tensor(labels), pos_weight=torch.tensor(2.0), reduction="none"
        )
        expected = (each.numpy() * mask).sum(-1) / mask.sum(-1)
        np.testing.assert_allclose(self.variant(highlight_loss)(logits, labels, mask), expected, atol=1e-6)


def test_the_decoder_under_vmap_and_pmap_is_traced_once_and_breaks_ties_early():
    decode = jax.jit(jax.vmap(chex.assert_max_traces(best_span, n=1)))
    starts, ends, mask = padded_rows(4, 5)
    chex.assert_trees_all_equal(decode(starts, ends, mask), jax.jit(best_span)(starts, ends, mask))
    on_devices = jax.pmap(best_span)(starts[None], ends[None], mask[None])
    np.testing.assert_array_equal(np.squeeze(on_devices), decode(starts, ends, mask))
    assert not np.any(decode(0 * starts, 0 * ends, mask))


def test_padding_has_no_loss_and_no_gradient():
    logits, targets = np.array([[1e4, -1e4, 3], [1, 2, 3]], "f"), np.array([[0, 1, 0], [0, 0, 0]], "f")
    mask = np.array([[True, True, False], [False] * 3])

    def both(logits):
        losses = span_loss(logits, logits, targets, targets, mask) + highlight_loss(logits, targets, mask)
        return losses.sum(), losses

    gradient, losses = jax.device_get(jax.jit(jax.grad(both, has_aux=True))(logits))
    np.testing.assert_allclose(losses, [2e4 + 1.5e4, 0])
    np.testing.assert_allclose(gradient, [[1.5, -2, 0], [0, 0, 0]])


def test_highlight_matches_the_authors_code():
    reference = np.load(shared("reference/vptsl/highlight.npz"))
    linears = {
        "video": "video_affine.linear.conv1d",
        "question": "query_linear",
        "attention.mix": "cq_attention.cqa_linear.conv1d",
        "join": "cq_concat.conv1d.conv1d",
        "score": "highlight.conv1d.conv1d",
        "prompt": "prompt",
    }
    vectors = {
        "attention.w1": "cq_attention.w4C",
        "attention.w2": "cq_attention.w4Q",
        "attention.w3": "cq_attention.w4mlu",
        "pooling": "cq_concat.weighted_pool.weight",
    }
    params = {ours: reference[f"w.{theirs}"].ravel() for ours, theirs in vectors.items()}
    for ours, theirs in linears.items():
        params[f"{ours}.bias"] = bias = reference[f"w.{theirs}.bias"]
        params[f"{ours}.weight"] = reference[f"w.{theirs}.weight"].reshape(len(bias), -1)
    mask = reference["in.video_mask"] > 0
    inputs = reference["in.video"], reference["in.question_states"], mask, reference["in.question_mask"] > 0

    @jax.jit
    def outputs(params):
        (logits, prompt), state = Highlight(16, 24).apply(
            {"params": params}, *inputs, Dropout(), capture_intermediates=True
        )
        return {
            "attended": state["intermediates"]["attention"]["__call__"][0],
            "scores": jax.nn.sigmoid(logits) * mask,
            "prompt": prompt,
            "loss": highlight_loss(logits, reference["in.labels"], mask),
        }

    for name, values in outputs(unflatten_dict(params, sep=".")).items():
        np.testing.assert_allclose(values, reference[f"out.{name}"], rtol=0, atol=1e-4, err_msg=name)


@jax.jit
def dropped(dropout, ones):
    return dropout(ones, 0.25)


def test_dropout_keeps_the_mean_and_its_masks_are_independent():
    dropout, ones = Dropout(np.arange(4, dtype=np.uint32)), np.ones((4, 256, 256), "f")
    values = np.asarray(dropped(dropout, ones))
    np.testing.assert_allclose(np.unique(values), [0, 4 / 3])
    kept = values > 0
    # The limits are five standard deviations.
    assert abs(kept.mean() - 0.75) < 5 * (0.75 * 0.25 / kept.size) ** 0.5
    for axis in (1, 2):
        assert np.abs(kept.mean(axis) - 0.75).max() < 5 * (0.75 * 0.25 / 256) ** 0.5
    others = [np.roll(kept, 1, axis) for axis in range(3)]
    others += [dropped(other, ones) for other in (dropout.at(0), dropout.at(1), Dropout(np.uint32([9])).repeat(4))]
    correlations = np.corrcoef([np.ravel(mask) for mask in (kept, *others)])
    assert np.abs(correlations - np.eye(7)).max() < 5 / kept.size**0.5


def test_dropout_depends_on_a_rows_own_seed_alone():
    ones = np.ones((4, 256, 256), "f")
    among_others = dropped(Dropout(np.arange(4, dtype=np.uint32)), ones)
    alone = dropped(Dropout(np.array([2], np.uint32)), ones[:1, :9, :30])
    np.testing.assert_array_equal(alone[0], np.asarray(among_others)[2, :9, :30])
    assert Dropout()(ones, 0.5) is ones


def test_the_pure_functions_import_nothing_heavy():
    modules = ", ".join(f"vptsl_jax.{name}" for name in ("losses", "decoder", "model", "objective", "i3d"))
    script = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "flax" in loaded
    assert not {"tensorflow_datasets", "grain", "av", "tyro", "transformers", "torch"} & set(loaded)


def test_the_public_names_resolve():
    assert [getattr(vptsl_jax, name).__name__ for name in vptsl_jax.__all__] == vptsl_jax.__all__
    with pytest.raises(AttributeError, match="no attribute 'lode'"):
        _ = vptsl_jax.lode
