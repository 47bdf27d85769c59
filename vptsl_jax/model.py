"""VPTSL: the encoder reads each window with the visual prompt, and two linear maps point at the answer's cues."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from grounding_core.layers import Linear, Params
from grounding_core.loss import Batch
from vptsl_jax.cue_head import WIDTH, CueHead, standardised
from vptsl_jax.dropout import Dropout
from vptsl_jax.encoders import EncoderConfig, init_encoder, make_encoder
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
    cue_head: bool = False
    sentences: EncoderConfig | None = None
    """The frozen sentence encoder whose vectors the cue head also sees."""
    cue_times: bool = True
    membership: bool = True
    cohesion: bool = False
    decoding: Literal["likeliest", "overlap"] = "likeliest"


class Logits(NamedTuple):
    start: Float[Array, "batch cues"]
    end: Float[Array, "batch cues"]
    highlight: Float[Array, "batch positions"] | None


class VPTSL(nn.Module):
    """Its parameter groups are `encoder`, `pointer`, and perhaps `highlight`, `cues` and `sentences`."""

    config: VPTSLConfig
    dtype: DTypeLike = jnp.float32
    remat: bool = False
    reads: bool = True
    """Off, the cue head works without the encoder, as it does while the pointer is still zero."""

    def setup(self) -> None:
        self.encoder = make_encoder(self.config.encoder, self.dtype, self.remat)
        self.highlight = Highlight(self.config.visual_width, self.config.max_positions)
        self.cues = CueHead(self.config.cue_times, self.config.membership)
        width, deviation = (WIDTH, 0) if self.config.cue_head else (2, 0.02)
        self.pointer = Linear(width, init_weight=nn.initializers.normal(deviation))

    def __call__(self, batch: Batch) -> Logits:
        """`batch` is made of rows from `VideoInputs.question`. Dropout is on where it has a `seed`."""
        dropout = Dropout(batch.get("seed"))
        if not self.reads:
            return Logits(*self.cues(batch, 0.0, dropout.at(2)), None)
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

        states = states.astype(jnp.float32).reshape(questions, windows, length, -1)
        starts, ends = jnp.asarray(batch["cue_starts"]), jnp.asarray(batch["cue_ends"])

        def at(tokens: Array, places: Array) -> Float[Array, "batch cues width"]:
            return tokens[jnp.arange(questions)[:, None], places[..., 0], places[..., 1]]

        if not self.config.cue_head:
            logits = self.pointer(states)
            return Logits(at(logits, starts)[..., 0], at(logits, ends)[..., 1], highlight)
        # The mean of a cue's tokens; of a cue that is split among windows, those of its last piece's window.
        first = jnp.where(starts[..., 0] == ends[..., 0], starts[..., 1], batch["question_length"][:, None])
        running = jnp.cumsum(states, axis=2)
        sums = at(running, ends) - at(running, ends.at[..., 1].set(jnp.maximum(first - 1, 0)))
        means = sums / jnp.maximum(ends[..., 1] - first + 1, 1)[..., None]
        read = self.pointer(dropout.at(3)(standardised(means, batch["cue_mask"]), 0.5))
        return Logits(*self.cues(batch, read, dropout.at(2)), highlight)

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
        "cue_mask": jnp.ones((1, 1), bool),
        "cue_times": jnp.zeros((1, 1, 3)),
        "shared_words": jnp.zeros((1, 1)),
    }
    if config.sentences:
        width = config.sentences.hidden_size
        batch |= {"cue_vectors": jnp.zeros((1, 1, width)), "question_vector": jnp.zeros((1, width))}
        batch |= {"cue_cohesion": jnp.zeros((1, 1, 4))} if config.cohesion else {}
    params = VPTSL(config).init(key, batch)["params"]
    return {**params, "sentences": init_encoder(config.sentences, key)} if config.sentences else params
