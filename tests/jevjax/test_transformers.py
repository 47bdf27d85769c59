"""Qwen3.5 against transformers, on tiny random models."""

import dataclasses
from functools import partial

import jax
import numpy as np
import pytest
import torch
import transformers
from flax.traverse_util import flatten_dict

from jevjax.backbones.language import Tokens
from jevjax.backbones.names import tensor_names
from jevjax.examples import packed_row
from jevjax.model import VideoJev
from tests.jevjax import tiny

PAIRS = 26


def named(config, params):
    return {
        str(name).removeprefix("backbone."): np.asarray(leaf)[layer]
        for path, leaf in flatten_dict(params, sep=".").items()
        for layer, name in np.ndenumerate(tensor_names(config.backbone_config, path))
        if not path.startswith("head")
    }


def their_model(config, params):
    values = dataclasses.asdict(config.backbone_config)
    values["text_config"] |= {"layer_types": list(tiny.TEXT.layer_types), "num_hidden_layers": 6}
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(**values)).eval()
    report = model.load_state_dict({k: torch.tensor(v) for k, v in named(config, params).items()}, strict=False)
    assert not report.unexpected_keys
    assert all("layers.5.mlp" in name or "layers.5.post" in name for name in report.missing_keys)
    model.language_model.layers[-1].mlp.forward = torch.zeros_like
    return model


@pytest.mark.parametrize("changes", [{}, tiny.EXPERTS], ids=["dense", "experts"])
def test_outputs_and_gradients(changes):
    config, random = tiny.config(**changes), np.random.default_rng(0)
    module, params, example = VideoJev(config, remat=True), tiny.random_params(config), tiny.example(PAIRS, 0)
    row, readouts = packed_row([example]), np.flatnonzero(example["is_readout"])
    assert len(example["ids"]) > 256, "one block of attention would hold it all"
    frames = random.integers(256, size=(PAIRS, 2, 64, 96, 3), dtype=np.uint8)
    probe = random.normal(size=(len(readouts), 32)).astype(np.float32)

    def ours(params):
        apply = partial(module.apply, {"params": params})
        features = apply(frames, method="see").reshape(-1, 32)
        features = jax.numpy.zeros_like(row["features"]).at[row["is_visual"]].set(features)
        tokens = Tokens.of({name: x[None] for name, x in (row | {"features": features}).items()})
        states = apply(tokens, None, method="read")[0][0, : len(readouts)]
        return (states * probe).mean(), states

    gradients, states = jax.jit(jax.grad(ours, has_aux=True))(params)

    model = their_model(config, params)
    pixels = (
        (frames / 127.5 - 1)
        .reshape(PAIRS, 2, 2, 2, 16, 3, 2, 16, 3)
        .transpose(0, 2, 5, 3, 6, 8, 1, 4, 7)
        .reshape(-1, 1536)
    )
    embedded = model.language_model.embed_tokens(torch.tensor(example["ids"]).long())
    embedded[example["is_visual"]] = model.visual(
        torch.tensor(pixels).float(), torch.tensor([[PAIRS, 4, 6]])
    ).pooler_output
    positions = torch.tensor(example["positions"].T[:, None]).long()
    expected = model.language_model(inputs_embeds=embedded[None], position_ids=positions).last_hidden_state[0, readouts]
    (expected * torch.tensor(probe)).mean().backward()

    np.testing.assert_allclose(states, expected.detach(), rtol=0, atol=1e-4)
    theirs = dict(model.named_parameters())
    assert max(theirs[name].grad.abs().max() for name in named(config, params)) > 0.1
    for name, gradient in named(config, gradients).items():
        np.testing.assert_allclose(gradient, theirs[name].grad, rtol=0, atol=1e-4, err_msg=name)
        # The same bound relative to each tensor, which holds whatever the scale of the loss.
        assert np.linalg.norm(gradient - theirs[name].grad.numpy()) <= 1e-4 * theirs[name].grad.norm(), name
