"""VPTSL: the encoder reads each window with the visual prompt, and two linear maps point at the answer's cues."""

from dataclasses import dataclass
from typing import NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from grounding_core.layers import Linear, Params
from grounding_core.training.task import Batch
from vptsl_jax.dropout import Dropout
from vptsl_jax.encoders import EncoderConfig, make_encoder
from vptsl_jax.highlight import Highlight


@dataclass(frozen=True, kw_only=True)
class VPTSLConfig:
    encoder: EncoderConfig
    window: int
    """The most tokens that the encoder reads at once."""
    overlap: int
    """The most tokens that neighbouring windows share."""
    feature_width: int | None = None
    """`None` for a model that reads text only."""
    visual_width: int = 1024
    max_positions: int = 1024
    visual_prompt: bool = True


class Logits(NamedTuple):
    start: Float[Array, "batch cues"]
    end: Float[Array, "batch cues"]
    highlight: Float[Array, "batch positions"] | None


class VPTSL(nn.Module):
    """Its parameter groups are `encoder`, `pointer` and, with features, `highlight`."""

    config: VPTSLConfig
    dtype: DTypeLike = jnp.float32
    remat: bool = False

    def setup(self) -> None:
        self.encoder = make_encoder(self.config.encoder, self.dtype, self.remat)
        self.highlight = Highlight(self.config.visual_width, self.config.max_positions)
        self.pointer = Linear(2, init_weight=nn.initializers.normal(0.02))

    def __call__(self, batch: Batch) -> Logits:
        """`batch` is made of rows from `VideoInputs.question`. Dropout is on where it has a `seed`."""
        dropout = Dropout(batch.get("seed"))
        questions, windows, length = batch["tokens"].shape
        highlight = prompt = None
        if self.config.feature_width:
            words, word_counts = batch["question_tokens"], batch["question_length"]
            states = jax.lax.stop_gradient(self.encoder(words, jnp.zeros_like(words), word_counts))
            word_mask = jnp.arange(words.shape[1]) < word_counts[:, None]
            highlight, token = self.highlight(
                batch["features"], states, batch["feature_mask"], word_mask, dropout.at(0)
            )
            prompt = jnp.repeat(token, windows, axis=0) if self.config.visual_prompt else None

        segments = jnp.arange(length) >= jnp.repeat(batch["question_length"], windows)[:, None]
        states = self.encoder(
            batch["tokens"].reshape(-1, length),
            segments.astype(int),
            batch["lengths"].ravel(),
            prompt,
            dropout.at(1).repeat(windows),
        )

        def logits_at(places: Array, column: int) -> Float[Array, "batch cues"]:
            return token_logits[jnp.arange(questions)[:, None], places[..., 0], places[..., 1], column]

        token_logits = self.pointer(states.astype(jnp.float32)).reshape(questions, windows, length, 2)
        return Logits(logits_at(batch["cue_starts"], 0), logits_at(batch["cue_ends"], 1), highlight)

    @nn.nowrap
    def logits(self, params: Params, batch: Batch) -> Logits:
        return cast(Logits, self.apply({"params": params}, batch))


def init_vptsl(config: VPTSLConfig, key: jax.Array) -> Params:
    batch = {
        "tokens": jnp.zeros((1, 1, 2), int),
        "lengths": jnp.ones((1, 1), int),
        "cue_starts": jnp.zeros((1, 1, 2), int),
        "cue_ends": jnp.zeros((1, 1, 2), int),
        "question_tokens": jnp.zeros((1, 2), int),
        "question_length": jnp.ones(1, int),
        "features": jnp.zeros((1, 1, config.feature_width or 0)),
        "feature_mask": jnp.ones((1, 1), bool),
    }
    return VPTSL(config).init(key, batch)["params"]
