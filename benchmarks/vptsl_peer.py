"""The peer's side of the DeBERTa rows: transformers' encoder, and the rest of VPTSL in plain PyTorch."""

from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from benchmarks.measuring import Setting, Work
from benchmarks.published import DEBERTA_BASE, DEBERTA_LARGE
from benchmarks.torch_side import fill, random_model, stepper, variants
from benchmarks.vptsl_inputs import FEATURE_WIDTH, vptsl_batch


def forward(setting: Setting, tokens: int) -> Work:
    model = random_model(DEBERTA_LARGE).to(setting.device, getattr(torch, setting.dtype))
    ids = torch.tensor(vptsl_batch(tokens)["tokens"][0], device=setting.device)

    def run(encode: Any) -> Any:
        with torch.inference_mode():
            return encode(ids).last_hidden_state.float().cpu().numpy()

    return Work([partial(run, encode) for encode in variants(model, setting)])


class _Highlight(nn.Module):
    def __init__(self, hidden: int, width: int = 1024) -> None:
        super().__init__()
        self.video, self.question = nn.Linear(FEATURE_WIDTH, width), nn.Linear(hidden, width)
        self.join, self.score, self.prompt = nn.Linear(2 * width, width), nn.Linear(width, 1), nn.Linear(1024, hidden)
        self.pooling = nn.Parameter(torch.empty(width))
        self.attention = nn.ParameterDict({name: torch.empty(width) for name in ("w1", "w2", "w3")})
        self.attention.add_module("mix", nn.Linear(4 * width, width))

    def forward(self, features: Any, question: Any) -> tuple[Any, Any]:
        weights, drop = self.attention, partial(functional.dropout, training=self.training)
        video, words = self.video(drop(features, 0.1)), self.question(question)
        v, q = drop(video, 0.2), drop(words, 0.2)
        similarity = v @ (q * weights["w3"] + weights["w1"]).T + q @ weights["w2"]
        a, b = similarity.softmax(1) @ words, similarity.softmax(1) @ (similarity.softmax(0).T @ video)
        attended = weights.mix(torch.cat([video, a, video * a, video * b], -1))
        summary = (words @ self.pooling).softmax(0) @ words
        logits = self.score(self.join(torch.cat([attended, summary.expand_as(attended)], -1)))[:, 0].float()
        return logits, self.prompt(functional.pad(logits.sigmoid(), (0, 1024 - len(logits))))


def train(setting: Setting, tokens: int) -> Work:
    encoder, hidden = random_model(DEBERTA_BASE), DEBERTA_BASE["hidden_size"]
    highlight, pointer = fill(_Highlight(hidden), "highlight."), fill(nn.Linear(hidden, 2), "pointer.")
    model = nn.ModuleList([encoder, highlight, pointer]).to(setting.device)
    row = {name: torch.tensor(array[0], device=setting.device) for name, array in vptsl_batch(tokens).items()}

    def loss() -> Any:
        with torch.no_grad():
            question = encoder(row["question_tokens"][None]).last_hidden_state[0]
        scores, prompt = highlight(row["features"], question)
        embedded = torch.cat([encoder.embeddings(row["tokens"][:, :-1]), prompt[None, None]], 1)
        logits = pointer(encoder.encoder(embedded, torch.ones_like(row["tokens"])).last_hidden_state[0]).float()
        start = functional.cross_entropy(logits[row["cue_starts"][:, 1], 0], row["start_targets"])
        end = functional.cross_entropy(logits[row["cue_ends"][:, 1], 1], row["end_targets"])
        labels = row["highlight_labels"]
        return (start + end) / 2 + 0.1 * functional.binary_cross_entropy_with_logits(scores, labels, 1 + labels)

    take_step = stepper(model, setting)

    def step(compute_loss: Any, dropout: bool) -> list[float]:
        model.train(dropout)
        return take_step(compute_loss)

    return Work([partial(step, variant, True) for variant in variants(loss, setting)], partial(step, loss, False))
