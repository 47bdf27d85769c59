"""The peer's side of the VideoJev rows: transformers' Qwen3.5 without its last MLP, and the head in plain PyTorch."""

import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from benchmarks.measuring import Setting, Work, seconds_of
from benchmarks.torch_side import fill, random_model, stepper, variants
from benchmarks.videojev_inputs import Inputs, backbone
from jevjax.prompt import Prompt


class _Peer(nn.Module):
    def __init__(self, config: dict[str, Any], inputs: Inputs, device: str) -> None:
        super().__init__()
        self.inputs, self.tensor = inputs, partial(torch.as_tensor, device=device)
        self.whole = Prompt.join([inputs.video, *inputs.turns])
        model, width = random_model(config, "backbone."), config["text_config"]["hidden_size"]
        self.visual, self.language = model.visual, model.language_model
        self.language.layers[-1].mlp.forward = torch.zeros_like
        self.head = nn.ModuleDict({name: nn.Linear(width, 512) for name in "qk"})
        self.head.bias = nn.Parameter(torch.empty(()))
        fill(self.head, "head.")

    def see(self) -> Any:
        frames = self.tensor(self.inputs.frames)
        pairs, rows, columns = len(frames) // 2, *self.inputs.timeline.grid
        patches = frames.view(pairs, 2, rows, 2, 16, columns, 2, 16, 3).permute(0, 2, 5, 3, 6, 8, 1, 4, 7)
        grid = self.tensor([[pairs, 2 * rows, 2 * columns]])
        return self.visual((patches.reshape(-1, 1536) / 127.5 - 1).to(self.visual.dtype), grid).pooler_output

    def read(self, language: Any, prompt: Prompt, features: Any = None, **caching: Any) -> Any:
        embedded = self.language.embed_tokens(self.tensor(prompt.ids))
        if features is not None:
            embedded = embedded.masked_scatter(self.tensor(prompt.is_visual)[:, None], features)
        positions = self.tensor(prompt.positions.T[:, None].astype(np.int64))
        return language(inputs_embeds=embedded[None], position_ids=positions, **{"use_cache": False} | caching)

    def logits(self, language: Any, prompt: Prompt, features: Any = None, **caching: Any) -> Any:
        states = self.read(language, prompt, features, **caching).last_hidden_state[0, self.tensor(prompt.is_readout)]
        states = states.float().unflatten(0, (len(self.inputs.questions), -1))
        cosines = functional.cosine_similarity(self.head["q"](states[:, -1:]), self.head["k"](states[:, :-1]), -1)
        return 10 * cosines.float().flatten() + self.head.bias


def _for_asking(setting: Setting, **sizes: int) -> _Peer:
    torch.set_grad_enabled(False)
    peer = _Peer(backbone(setting)(), Inputs(**sizes), setting.device).to(setting.device, getattr(torch, setting.dtype))
    peer.head.float()
    return peer


def _from_the_start(peer: _Peer, language: Any) -> np.ndarray:
    return peer.logits(language, peer.whole, peer.see()).cpu().numpy()


def first(setting: Setting, **sizes: int) -> Work:
    peer = _for_asking(setting, **sizes)
    return Work([partial(_from_the_start, peer, language) for language in variants(peer.language, setting)])


def next_question(setting: Setting, **sizes: int) -> Work:
    peer = _for_asking(setting, **sizes)
    cache = peer.read(peer.language, peer.inputs.video, peer.see(), use_cache=True).past_key_values

    def cached(language: Any) -> Any:
        # A question changes the cache, so each needs a copy. Making them is not counted.
        copies = [copy.deepcopy(cache) for _ in range(setting.repeats + 1)]
        return lambda: (
            peer.logits(language, peer.inputs.turns[0], past_key_values=copies.pop(), use_cache=True).cpu().numpy()
        )

    again = seconds_of(partial(_from_the_start, peer, peer.language))
    return Work([cached(language) for language in variants(peer.language, setting)], other_seconds={"rerun": again})


def train(setting: Setting, **sizes: int) -> Work:
    config, inputs = backbone(setting)(layers=8), Inputs(**sizes)
    peer = _Peer(config, inputs, setting.device).to(setting.device)
    del peer.visual
    features, timeline = peer.tensor(inputs.features(config["text_config"]["hidden_size"])), inputs.timeline
    labels = peer.tensor(timeline.labels(inputs.questions[0].spans)).float()
    durations = peer.tensor(np.diff(timeline.bounds)[:, 0]).float()

    def loss(language: Any) -> Any:
        logits = peer.logits(language, peer.whole, features)
        overlap, union = (durations @ x for x in (logits.sigmoid() * labels, labels + logits.sigmoid() * (1 - labels)))
        return functional.binary_cross_entropy_with_logits(logits, labels) + 2 * (1 - overlap / union)

    step = stepper(peer, setting)
    return Work([partial(step, partial(loss, language)) for language in variants(peer.language, setting)])
