"""A head that sees all the cues of a video in a row, and scores a span by its start, its end and its members.

It goes beyond the paper, whose two linear maps look at one token each.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from grounding_core.layers import Linear
from grounding_core.loss import Batch
from vptsl_jax.dropout import Dropout

PerCue = Float[Array, "batch cues width"]
Mask = Bool[Array, "batch cues"]
WIDTH = 32
_DISTANCES = (1, 2, 4)


def _mean(x: PerCue, mask: Mask) -> Float[Array, "batch 1 width"]:
    return jnp.sum(x, 1, keepdims=True, where=mask[..., None]) / jnp.maximum(mask.sum(1), 1)[:, None, None]


def standardised(x: PerCue, mask: Mask) -> PerCue:
    """Over the cues of each video: what sets a cue apart counts, and not what the whole video is about."""
    centred = x - _mean(x, mask)
    return centred * jax.lax.rsqrt(_mean(jnp.square(centred), mask) + 1e-6)


def _cosine(left: PerCue, right: PerCue) -> Float[Array, "batch cues 1"]:
    left, right = (x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-6) for x in (left, right))
    return (left * right).sum(-1, keepdims=True)


class CueHead(nn.Module):
    times: bool = True
    membership: bool = True

    @nn.compact
    def __call__(self, batch: Batch, read: PerCue | float, dropout: Dropout) -> tuple[Array, Array]:
        """Start and end logits, given what the encoder has `read` in each cue.

        The members of a span add up to a difference of running sums, so their scores fold into these two.
        """
        mask = batch["cue_mask"]
        inputs = [
            dropout.at(8)(batch["cue_times"], 0.1) * self.times,
            2 * standardised(batch["shared_words"][..., None], mask),
        ]
        if "cue_vectors" in batch:
            cues, question = batch["cue_vectors"], batch["question_vector"][:, None]
            topic, likeness = _mean(cues, mask), _cosine(cues, question)
            content = Linear(WIDTH // 2, name="content")(dropout.at(0)(standardised(cues, mask), 0.75))
            relative = jnp.concatenate([likeness, _cosine(cues - topic, question - topic)], axis=-1)
            inputs += [5 * likeness, standardised(relative, mask), content / 2]
        if "cue_cohesion" in batch:
            inputs.append(dropout.at(9)(standardised(batch["cue_cohesion"], mask), 0.2))

        x = Linear(WIDTH, name="inputs")(jnp.concatenate(inputs, axis=-1)) + read
        for layer, distance in enumerate(_DISTANCES, 1):
            padded = jnp.pad(jnp.where(mask[..., None], jax.nn.gelu(x), 0), [(0, 0), (distance, distance), (0, 0)])
            around = jnp.concatenate([padded[:, n * distance :][:, : mask.shape[1]] for n in range(3)], axis=-1)
            x += dropout.at(layer)(Linear(WIDTH, name=f"context_{distance}")(around), 0.1)

        start, end, member = jnp.unstack(Linear(3, init_weight=nn.initializers.zeros, name="scores")(x), axis=-1)
        member *= self.membership
        running = jnp.cumsum(jnp.where(mask, member, 0), axis=-1)
        return start + member - running, end + running
