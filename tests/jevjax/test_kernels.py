"""Each fast operation against its slow, obvious twin."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jevjax.backbones import attention, grouped
from jevjax.backbones.blockwise import attend_blockwise, merge
from jevjax.backbones.delta_rule import delta_rule
from jevjax.backbones.experts import apply_experts
from jevjax.backbones.splash import splash_attention


def normal(*shapes, seed=0):
    random = np.random.default_rng(seed)
    return [random.normal(size=shape).astype(np.float32) for shape in shapes]


def assert_same_with_gradients(fast, slow, *inputs):
    def with_gradients(function):
        outputs, pull_back = jax.vjp(function, *inputs)
        return outputs, pull_back(jax.tree.map(lambda x: normal(x.shape, seed=1)[0], outputs))

    chex.assert_trees_all_close(*(jax.jit(partial(with_gradients, f))() for f in (fast, slow)), rtol=1e-4, atol=1e-4)


def plain_attention(queries, keys, values, ranges):
    keys, values = (jnp.repeat(x, queries.shape[2] // x.shape[2], axis=2) for x in (keys, values))
    places = jnp.arange(keys.shape[1])
    seen = ((ranges[..., :1] <= places) & (places < ranges[..., 1:]))[:, None]
    return jnp.einsum(
        "bhqk,bkhd->bqhd", jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", queries, keys), where=seen), values
    )


def packed_ranges(*lengths):
    first = np.repeat(np.cumsum([0, *lengths[:-1]]), lengths)
    return np.stack([first, np.arange(len(first)) + 1], axis=-1)[None]


def test_blockwise_attention_over_any_ranges():
    ranges = np.sort(np.random.default_rng(0).integers(46, size=(2, 37, 2)))
    ranges[:, 25:] = 0
    assert_same_with_gradients(
        lambda *inputs: attend_blockwise(*inputs, ranges, block=8)[0],
        partial(plain_attention, ranges=ranges),
        *normal((2, 37, 4, 8), (2, 45, 2, 8), (2, 45, 2, 8)),
    )


def test_merged_halves_are_the_whole():
    first, second, whole = (np.broadcast_to(ends, (1, 5, 2)) for ends in ([0, 7], [7, 20], [0, 20]))
    assert_same_with_gradients(
        lambda *inputs: merge(attend_blockwise(*inputs, first, 4), attend_blockwise(*inputs, second, 4)),
        partial(plain_attention, ranges=whole),
        *normal((1, 5, 2, 8), (1, 20, 1, 8), (1, 20, 1, 8)),
    )


def test_splash_attention_at_a_head_width_of_256():
    ranges, (queries, keys, values) = packed_ranges(64, 320), normal((1, 384, 2, 256), *[(1, 384, 1, 256)] * 2)
    splash = partial(splash_attention, ranges=ranges, interpret=True)
    assert_same_with_gradients(splash, partial(plain_attention, ranges=ranges), queries / 16, keys, values)


@pytest.mark.parametrize(("lengths", "cached"), [((24,), 0), ((24,), 5), ((8, 16), 0)])
def test_the_choice_of_the_gpu_kernel(lengths, cached, monkeypatch):
    """With XLA behind the same interface in place of cuDNN."""
    monkeypatch.setattr(attention, "_has_cudnn", lambda queries: True)
    monkeypatch.setattr(attention, "_cudnn", partial(attention._cudnn, implementation="xla"))
    queries, keys, values, *cache = normal((1, 24, 4, 8), *[(1, 24, 2, 8)] * 4)
    ranges, earlier = packed_ranges(*lengths), attention.Earlier(*cache, np.array([0, cached]))
    joined = (np.concatenate([old[:, :cached], new], axis=1) for old, new in zip(cache, (keys, values), strict=True))
    expected = jax.jit(plain_attention)(queries, *joined, ranges + np.array([0, cached]))
    actual = jax.jit(lambda: attention.causal_attention(queries, keys, values, ranges, earlier))()
    chex.assert_trees_all_close(actual, expected, atol=1e-4)


@pytest.mark.parametrize("likeness", [0, 30], ids=["different keys", "nearly equal keys"])
def test_delta_rule_token_by_token(likeness):
    starts = np.array([[True, False, True], [True, False, False]])

    def token_by_token(queries, keys, values, log_decay, beta, initial):
        def step(state, token):
            query, key, value, log_decay, beta, start = token
            state = jnp.where(start[:, None, None, None], initial, state) * jnp.exp(log_decay)[..., None, None]
            change = beta[..., None] * (value - jnp.einsum("bhk,bhkv->bhv", key, state))
            state += key[..., None] * change[..., None, :]
            return state, jnp.einsum("bhk,bhkv->bhv", query, state)

        begins = np.repeat(starts, 64, axis=1) & (np.arange(192) % 64 == 0)
        tokens = jnp.repeat(queries, 2, 2), jnp.repeat(keys, 2, 2), values, log_decay, beta, begins
        state, outputs = jax.lax.scan(step, initial, [x.swapaxes(0, 1) for x in tokens])
        return outputs.swapaxes(0, 1), state

    queries, keys, values, a, b, initial = normal(
        *[(2, 192, 2, 8)] * 2, (2, 192, 4, 6), *[(2, 192, 4)] * 2, (2, 4, 8, 6)
    )
    keys = (keys + likeness) / np.linalg.norm(keys + likeness, axis=-1, keepdims=True)
    log_decay, beta = -np.abs(a) * np.float32([1e-4, 1e-2, 1, 10]), 1 / (1 + np.exp(-b - 2))
    inputs = queries / 8, keys, values, log_decay, beta, initial
    assert_same_with_gradients(lambda *x: delta_rule(*x[:5], starts, x[5]), token_by_token, *inputs)


def test_experts_drop_no_token_even_if_all_choose_alike():
    chosen = np.stack([np.full(20, 2), np.resize([-1, 0, 3, 4], 20)], axis=1)

    def every_expert(x, shares, gate_up, down):
        gate, up = jnp.split(jnp.einsum("td,eid->tei", x, gate_up), 2, axis=-1)
        return jnp.einsum("tk,tke,tei,edi->td", shares, jax.nn.one_hot(chosen, 4), jax.nn.silu(gate) * up, down)

    inputs = normal((20, 6), (20, 2), (4, 10, 6), (4, 6, 5))
    assert_same_with_gradients(lambda x, *rest: apply_experts(x, chosen, *rest), every_expert, *inputs)


@pytest.mark.parametrize("product", [grouped._tiled, grouped._ragged])
@pytest.mark.parametrize("sizes", [(0, 37, 0, 3), (8, 16, 1, 9), (0, 0, 0, 0)])
def test_each_row_meets_its_groups_matrix(product, sizes):
    groups = np.eye(5, 4)[np.repeat(range(5), [*sizes, 40 - sum(sizes)])]
    fast, slow = partial(product, sizes=jnp.array(sizes)), partial(jnp.einsum, "rg,ri,goi->ro", groups)
    assert_same_with_gradients(fast, slow, *normal((40, 6), (4, 5, 6)))
