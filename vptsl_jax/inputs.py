"""A question, subtitles and features as the arrays that the model takes, padded to a few static shapes."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from grounding_core.padding import Arrays, bucket, pad_to
from grounding_core.records import Cue, Span
from vptsl_jax.alignment import answer_cues, highlight_labels, near_answers, pool_features
from vptsl_jax.model import VPTSLConfig
from vptsl_jax.passage import TextEncoder, build_passage
from vptsl_jax.sentences import SentenceEncoder, cohesion


class VideoInputs:
    """What all questions about one video share."""

    def __init__(
        self,
        config: VPTSLConfig,
        encode: TextEncoder,
        cues: Sequence[Cue],
        features: Float[np.ndarray, "seconds width"] | None,
        sentences: SentenceEncoder | None = None,
        queries: tuple[str, ...] = (),
    ) -> None:
        """`queries` are encoded together, which is quicker, but lets each one's rounding depend on the others."""
        self._queries = queries
        self._config, self._encode, self._cues, self._sentences = config, encode, cues, sentences
        self._cue_tokens = encode([cue.text for cue in cues])
        self._cue_slots = bucket(len(cues), 64 if config.cue_head else 256)
        self._shared = {"cue_mask": np.arange(self._cue_slots) < len(cues)}
        if config.cue_head:
            self._shared["cue_times"] = pad_to(_time_inputs(cues), self._cue_slots)
        if sentences:
            vectors = sentences.vectors(tuple(cue.text for cue in cues))
            self._shared["cue_vectors"] = pad_to(vectors, self._cue_slots)
            if config.cohesion:
                self._shared["cue_cohesion"] = pad_to(cohesion(vectors), self._cue_slots)
        if features is not None:
            pooled = pool_features(features, config.max_positions)
            self._seconds, slots = len(features), min(bucket(len(pooled), 256), config.max_positions)
            self._shared |= {"features": pad_to(pooled, slots), "feature_mask": np.arange(slots) < len(pooled)}

    def question(self, query: str) -> Arrays:
        config, encode = self._config, self._encode
        passage = build_passage(
            encode([query])[0],
            self._cue_tokens,
            cls=encode.cls,
            sep=encode.sep,
            window=config.window,
            overlap=config.overlap,
        )
        windows, lengths = passage.windows, [len(window) for window in passage.windows]
        count = bucket(len(windows), per_doubling=4)
        length = config.window if windows[1:] else min(bucket(lengths[0] + 1, 64, per_doubling=2), config.window)
        arrays = {
            "tokens": pad_to(np.stack([pad_to(np.array(window, np.int32), length) for window in windows]), count),
            "lengths": pad_to(np.array(lengths, np.int32), count),
            "cue_starts": pad_to(passage.starts, self._cue_slots),
            "cue_ends": pad_to(passage.ends, self._cue_slots),
            "question_length": np.array(len(passage.question), np.int32),
        }
        if "features" in self._shared:
            arrays["question_tokens"] = pad_to(np.array(passage.question, np.int32), bucket(len(passage.question), 32))
        return {**arrays, **self.for_cue_head(query)}

    def for_cue_head(self, query: str) -> Arrays:
        """All but what the encoder reads."""
        arrays = dict(self._shared)
        if self._config.cue_head:
            shared = _shared_words(self._encode([query])[0], self._cue_tokens)
            arrays["shared_words"] = pad_to(shared, self._cue_slots)
        if self._sentences:
            queries = self._queries or (query,)
            arrays["question_vector"] = self._sentences.vectors(queries)[queries.index(query)]
        return arrays

    def targets(self, spans: Sequence[Span], extension: float) -> Arrays:
        """Several labelled spans share the probability equally."""
        firsts, lasts = zip(*(answer_cues(self._cues, span) for span in spans), strict=True)
        targets = {
            "start_targets": np.bincount(firsts, minlength=self._cue_slots) / len(spans),
            "end_targets": np.bincount(lasts, minlength=self._cue_slots) / len(spans),
        }
        if self._config.cue_head:
            near = np.mean([near_answers(self._cues, *ends) for ends in zip(firsts, lasts, strict=True)], axis=0)
            targets = dict(zip(targets, pad_to(near, 2, self._cue_slots), strict=True))
        if "features" in self._shared:
            labels = highlight_labels(spans, self._seconds, self._config.max_positions, extension)
            targets["highlight_labels"] = pad_to(labels, len(self._shared["feature_mask"]))
        return {name: values.astype(np.float32) for name, values in targets.items()}


def _time_inputs(cues: Sequence[Cue]) -> Float[np.ndarray, "cues 3"]:
    """Each cue's length, the pause before it, and how far into the subtitles it comes."""
    starts, ends = np.array([(cue.start, cue.end) for cue in cues]).T
    seconds = np.log1p(np.maximum([ends - starts, starts - np.append(0, ends[:-1])], 0))
    return np.vstack([seconds, np.arange(len(cues)) / len(cues)], dtype=np.float32).T


def _shared_words(question: Sequence[int], cues: Sequence[Sequence[int]]) -> Float[np.ndarray, " cues"]:
    """The question's tokens that each cue has, weighted by how rare they are in this video."""
    words = sorted(set(question))
    has = np.array([[token in cue for token in words] for cue in map(set, cues)], bool)
    return (has @ np.log((len(cues) + 1) / (has.sum(0) + 0.5))).astype(np.float32)
