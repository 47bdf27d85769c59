import dataclasses
from functools import cache

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from grounding_core.padding import stack_padded
from tests.vptsl_jax.tiny import DEBERTA, ENCODE, random_cues, random_like
from vptsl_jax.description import parameter_shapes
from vptsl_jax.encoders import make_encoder
from vptsl_jax.inputs import VideoInputs
from vptsl_jax.model import VPTSL, VPTSLConfig
from vptsl_jax.objective import Objective

CONFIG = VPTSLConfig(
    encoder=dataclasses.replace(DEBERTA, position_buckets=8, max_position_embeddings=32, num_hidden_layers=1),
    window=96,
    overlap=16,
    feature_width=6,
    visual_width=8,
    max_positions=512,
)


@pytest.fixture(scope="module")
def params():
    return random_like(parameter_shapes(CONFIG))


def example(cues, seconds, query="crop layer", seed=0):
    features = np.random.default_rng(seed).normal(size=(seconds, 6)).astype("f")
    inputs = VideoInputs(CONFIG, ENCODE, random_cues(cues), features)
    return {**inputs.question(query), **inputs.targets([(2, 6)], 0.25), "seed": np.array(7, np.uint32)}


@cache
def forward(config, dtype=jnp.float32):
    return jax.jit(lambda params, batch: VPTSL(config, dtype).apply({"params": params}, batch))


def test_padding_and_batch_companions_change_nothing_even_with_dropout(params):
    short, long = example(6, 12), example(300, 600, "blur mask " * 20)
    assert all(np.shape(long[name]) > np.shape(short[name]) for name in short if short[name].ndim)
    alone = jax.device_get(forward(CONFIG)(params, stack_padded([short], 1)))
    among = jax.device_get(forward(CONFIG)(params, stack_padded([long, short], 3)))
    chex.assert_shape(list(among), (3, 512))
    chex.assert_tree_all_finite(among)
    for ours, padded, count in zip(alone, among, (6, 6, 12), strict=True):
        np.testing.assert_allclose(padded[1, :count], ours[0, :count], rtol=0, atol=1e-5)
    reseeded = forward(CONFIG)(params, stack_padded([short | {"seed": np.array(8, np.uint32)}], 1))
    assert not np.allclose(reseeded.start, alone.start, atol=1e-3)


def test_features_reach_the_answer_through_the_prompt_alone(params):
    batches = [stack_padded([example(6, 12, seed=seed)], 1) for seed in (0, 1)]
    first, second = (forward(CONFIG)(params, batch) for batch in batches)
    assert not np.allclose(first.start, second.start, atol=1e-4)

    first, second = (forward(dataclasses.replace(CONFIG, visual_prompt=False))(params, batch) for batch in batches)
    chex.assert_trees_all_equal(first[:2], second[:2])
    assert not np.allclose(first.highlight, second.highlight, atol=1e-4)

    text_config = dataclasses.replace(CONFIG, feature_width=None)
    text_params = {group: params[group] for group in parameter_shapes(text_config)}
    text_only = forward(text_config)(text_params, batches[0])
    assert set(text_params) == {"encoder", "pointer"} and text_only.highlight is None
    chex.assert_trees_all_close(text_only[:2], first[:2], atol=1e-6)


def test_the_prompt_is_one_more_token_that_joins_after_the_embedding_norm(params):
    weights, tokens = params["encoder"], np.array([[2, 5, 3, 9, 0, 0]])
    word, norm = weights["words"]["weight"][9], weights["embedding_norm"]
    prompt = (word - word.mean()) / word.std() * norm["weight"] + norm["bias"]
    encode = jax.jit(make_encoder(CONFIG.encoder).apply)
    as_token = encode({"params": weights}, tokens, 0 * tokens, np.array([4]))
    as_prompt = encode({"params": weights}, tokens * (tokens != 9), 0 * tokens, np.array([3]), prompt[None])
    np.testing.assert_allclose(np.asarray(as_prompt)[0, :4], np.asarray(as_token)[0, :4], rtol=0, atol=1e-5)


def test_the_highlight_loss_is_weighted_and_trains_the_visual_branch_alone(params):
    @jax.jit
    @chex.assert_max_traces(n=1)
    def gradients(weight, batch):
        def objective(params):
            loss = Objective(VPTSL(CONFIG), weight)(params, batch)
            return loss.total, loss

        return jax.grad(objective, has_aux=True)(params)

    batch = stack_padded([example(6, 12)], 2)
    (full, loss), (ablated, span_only) = jax.device_get([gradients(weight, batch) for weight in (0.1, 0.0)])
    assert loss.count == 1 and span_only.total == loss.parts["span"]
    assert loss.total == pytest.approx(loss.parts["span"] + 0.1 * loss.parts["highlight"])
    chex.assert_tree_all_finite(full)
    chex.assert_trees_all_close(full["encoder"], ablated["encoder"], atol=1e-7)
    assert not np.allclose(full["highlight"]["score"]["weight"], ablated["highlight"]["score"]["weight"], atol=1e-4)
    assert all(leaf.any() for leaf in jax.tree.leaves(ablated["highlight"]))


def test_bfloat16_stays_close_and_gives_float32_logits(params):
    batch = stack_padded([example(6, 12)], 1)
    exact, rounded = (forward(CONFIG, *dtype)(params, batch) for dtype in ((), (jnp.bfloat16,)))
    chex.assert_type(list(rounded), jnp.float32)
    chex.assert_trees_all_close(rounded, exact, atol=0.05)


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_training_lowers_for_accelerators(params, platform):
    objective = Objective(VPTSL(CONFIG, jnp.bfloat16, remat=True), 0.1)
    step = jax.jit(jax.grad(lambda params, batch: objective(params, batch).total))
    exported = jax.export.export(step, platforms=[platform])(params, stack_padded([example(6, 12)], 1))
    assert [out.shape for out in exported.out_avals] == [leaf.shape for leaf in jax.tree.leaves(params)]
