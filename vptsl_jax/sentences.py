"""What a frozen sentence encoder makes of each cue and question, read on its own."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import cachetools
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from grounding_core.layers import Params
from grounding_core.padding import bucket, pad_to
from vptsl_jax.encoders import EncoderConfig, make_encoder
from vptsl_jax.passage import TextEncoder

States = Float[np.ndarray, "tokens width"]
_PIECE, _ROWS = 254, 16
_KEPT_BYTES = 2**30


class CueStates(NamedTuple):
    vectors: Float[np.ndarray, "cues width"]
    """Each cue's mean state, of unit length."""
    openings: Float[np.ndarray, "cues width"]
    """How its first two tokens differ from that: words such as "now" and "so" open a new step."""
    centre: Float[np.ndarray, " width"]
    tokens: States
    """The directions of all the cues' tokens from their `centre`."""
    offsets: Int[np.ndarray, " cues"]

    def matches(self, question: States) -> Float[np.ndarray, " cues"]:
        """As in ColBERT: the mean, over the question's words, of the cosine with the cue's likest token."""
        words = question[1:-1] if len(question) > 2 else question
        return np.maximum.reduceat(self.tokens @ unit(words - self.centre).T, self.offsets).mean(-1)


def unit(x: Float[np.ndarray, "*batch width"]) -> Float[np.ndarray, "*batch width"]:
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-12)


@partial(jax.jit, static_argnums=0)
def _states(
    config: EncoderConfig, params: Params, tokens: Int[Array, "rows length"], lengths: Int[Array, " rows"]
) -> Float[Array, "rows length width"]:
    return jnp.asarray(make_encoder(config).apply({"params": params}, tokens, jnp.zeros_like(tokens), lengths))


class SentenceEncoder:
    """It remembers its recent results, as training comes back to the same texts."""

    def __init__(self, config: EncoderConfig, encode: TextEncoder, params: Params) -> None:
        self._config, self._encode, self._params = config, encode, params
        self.cues: Callable[[tuple[str, ...]], CueStates] = _remembered(self._cues)
        self.question: Callable[[str], States] = _remembered(lambda query: self._read([query])[0])

    def _cues(self, texts: tuple[str, ...]) -> CueStates:
        states = self._read(texts)
        means, openings = (np.stack([x[part].mean(0) for x in states]) for part in (slice(None), slice(1, 3)))
        tokens, offsets = np.concatenate(states), np.cumsum([0, *map(len, states[:-1])])
        return CueStates(unit(means), unit(openings - means), tokens.mean(0), unit(tokens - tokens.mean(0)), offsets)

    def _read(self, texts: Sequence[str]) -> list[States]:
        """With the markers' states. A long text is read in pieces."""
        encode = self._encode
        pieces = [
            (index, np.array([encode.cls, *ids[start : start + _PIECE], encode.sep], np.int32))
            for index, ids in enumerate(encode(texts))
            for start in range(0, max(len(ids), 1), _PIECE)
        ]
        pieces.sort(key=lambda piece: -len(piece[1]))
        read: list[list[States]] = [[] for _ in texts]
        rows = _ROWS if pieces[1:] else 1
        for start in range(0, len(pieces), rows):
            indices, tokens = zip(*pieces[start : start + rows], strict=True)
            lengths = np.array([len(ids) for ids in tokens], np.int32)
            padded = pad_to(np.stack([pad_to(ids, bucket(len(tokens[0]), 32)) for ids in tokens]), rows)
            states = np.asarray(_states(self._config, self._params, padded, pad_to(lengths, rows)))
            for index, length, row in zip(indices, lengths, states, strict=False):
                read[index].append(row[:length])
        return [np.concatenate(parts) for parts in read]


def _remembered(function: Callable[..., Any]) -> Callable[..., Any]:
    """Threads that ask for the same thing wait for the first."""
    kept: Any = cachetools.LRUCache(_KEPT_BYTES, lambda result: sum(x.nbytes for x in jax.tree.leaves(result)))
    return cachetools.cached(kept, condition=threading.Condition())(function)
