"""A frozen sentence encoder's vector for each cue and question, read on its own."""

import threading
from collections.abc import Sequence
from functools import partial

import cachetools
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from grounding_core.layers import Params, masked_mean
from grounding_core.padding import bucket, pad_to
from vptsl_jax.encoders import EncoderConfig, make_encoder
from vptsl_jax.passage import TextEncoder

Vectors = Float[np.ndarray, "texts width"]
_PIECE, _ROWS = 254, 16
_KEPT_BYTES = 2**30


@partial(jax.jit, static_argnums=0)
def _mean_states(
    config: EncoderConfig, params: Params, tokens: Int[Array, "rows length"], lengths: Int[Array, " rows"]
) -> Float[Array, "rows width"]:
    states = jnp.asarray(make_encoder(config).apply({"params": params}, tokens, jnp.zeros_like(tokens), lengths))
    return masked_mean(states.mT, (jnp.arange(tokens.shape[1]) < lengths[:, None])[:, None])


def _unit(x: Vectors) -> Vectors:
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-12)


def cohesion(vectors: Vectors) -> Float[np.ndarray, "cues 4"]:
    """As in TextTiling, the likeness of the 1, 2 and 4 cues on either side of a cue's start; then how typical it is."""
    topic, places = vectors.mean(0), np.arange(len(vectors))
    sums = np.pad(_unit(vectors - topic).cumsum(0), [(1, 0), (0, 0)])
    sides = ([sums[np.clip(places + x, 0, len(places))] - sums[places] for x in (-n, n)] for n in (1, 2, 4))
    return np.stack([*(-(_unit(before) * _unit(after)).sum(-1) for before, after in sides), vectors @ topic], -1)


class SentenceEncoder:
    """It remembers its recent results, as training comes back to the same texts."""

    def __init__(self, config: EncoderConfig, encode: TextEncoder, params: Params) -> None:
        self._config, self._encode, self._params = config, encode, params
        kept: cachetools.LRUCache = cachetools.LRUCache(_KEPT_BYTES, lambda vectors: vectors.nbytes)
        # With a condition, threads that ask for the same texts wait for the first.
        self.vectors = cachetools.cached(kept, condition=threading.Condition())(self._vectors)

    def _vectors(self, texts: Sequence[str]) -> Vectors:
        """Of unit length. A long text is read in pieces."""
        encode = self._encode
        pieces = [
            (index, np.array([encode.cls, *ids[start : start + _PIECE], encode.sep], np.int32))
            for index, ids in enumerate(encode(texts))
            for start in range(0, max(len(ids), 1), _PIECE)
        ]
        pieces.sort(key=lambda piece: len(piece[1]))
        vectors, rows = np.zeros((len(texts), self._config.hidden_size), np.float32), _ROWS if pieces[1:] else 1
        for start in range(0, len(pieces), rows):
            indices, tokens = zip(*pieces[start : start + rows], strict=True)
            lengths = np.array([len(ids) for ids in tokens], np.int32)
            padded = pad_to(np.stack([pad_to(ids, bucket(len(tokens[-1]), 16)) for ids in tokens]), rows)
            means = np.asarray(_mean_states(self._config, self._params, padded, pad_to(lengths, rows)))
            np.add.at(vectors, list(indices), means[: len(lengths)] * lengths[:, None])
        return _unit(vectors)
