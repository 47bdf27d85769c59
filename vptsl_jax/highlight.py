"""The visual branch: which moments of the video concern the question, as scores and as one prompt token."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from grounding_core.layers import MASKED, Linear, contract, weight
from vptsl_jax.dropout import Dropout

Video = Float[Array, "batch positions width"]
Words = Float[Array, "batch words width"]
VideoMask = Bool[Array, "batch positions"]
WordMask = Bool[Array, "batch words"]


def _softmax(scores: Array, mask: Array, axis: int) -> Array:
    return jax.nn.softmax(jnp.where(mask, scores.astype(jnp.float32), MASKED), axis).astype(scores.dtype)


def _vector(module: nn.Module, name: str, width: int) -> Float[Array, " width"]:
    return weight(module, name, nn.initializers.normal(width**-0.5), (width,))


class ContextQueryAttention(nn.Module):
    """Equation 1: FFN([V; A; V ⊙ A; V ⊙ B]), over the trilinear similarity v·w₁ + q·w₂ + (v ⊙ w₃)·q."""

    @nn.compact
    def __call__(
        self, video: Video, words: Words, video_mask: VideoMask, word_mask: WordMask, dropout: Dropout
    ) -> Video:
        width = video.shape[-1]
        w1, w2, w3 = (_vector(self, name, width).astype(video.dtype) for name in ("w1", "w2", "w3"))
        v, q = dropout.at(0)(video, 0.2), dropout.at(1)(words, 0.2)
        similarity = contract("bvd,bqd->bvq", v, q * w3 + w1) + contract("bqd,d->bq", q, w2)[:, None]
        over_words = _softmax(similarity, word_mask[:, None], axis=2)
        over_video = _softmax(similarity, video_mask[..., None], axis=1)
        a = contract("bvq,bqd->bvd", over_words, words)
        # Through the words first: the paper's order makes a positions × positions matrix.
        b = contract("bvq,bqd->bvd", over_words, contract("bvq,bvd->bqd", over_video, video))
        return Linear(width, name="mix")(jnp.concatenate([video, a, video * a, video * b], axis=-1))


class Highlight(nn.Module):
    width: int
    max_positions: int

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "batch positions feature_width"],
        question: Float[Array, "batch words encoder_width"],
        video_mask: VideoMask,
        word_mask: WordMask,
        dropout: Dropout,
    ) -> tuple[Float[Array, "batch positions"], Float[Array, "batch encoder_width"]]:
        """Each position's highlight logit, and the visual prompt (equation 4)."""
        video = Linear(self.width, name="video")(dropout.at(0)(features.astype(question.dtype), 0.1))
        words = Linear(self.width, name="question")(question)
        attended = ContextQueryAttention(name="attention")(video, words, video_mask, word_mask, dropout.at(1))

        pooling = _softmax(contract("bqd,d->bq", words, _vector(self, "pooling", self.width)), word_mask, axis=1)
        summary = jnp.broadcast_to(contract("bq,bqd->bd", pooling, words)[:, None], attended.shape)
        joined = Linear(self.width, name="join")(jnp.concatenate([attended, summary], axis=-1))
        logits = Linear(1, name="score")(joined.astype(jnp.float32))[..., 0]

        scores = jnp.where(video_mask, jax.nn.sigmoid(logits), 0)
        scores = jnp.pad(scores, [(0, 0), (0, self.max_positions - scores.shape[1])])
        return logits, Linear(question.shape[-1], name="prompt")(scores)
