"""The one question that both sides of the DeBERTa rows read."""

import numpy as np

QUESTION_TOKENS, CUE_TOKENS, SECONDS, FEATURE_WIDTH = 16, 20, 256, 1024


def vptsl_batch(tokens: int) -> dict[str, np.ndarray]:
    """One window, whose last place is the visual prompt's."""
    random = np.random.default_rng(0)
    ids = random.integers(4, 128_000, (1, 1, tokens), np.int32)
    starts = np.arange(QUESTION_TOKENS, tokens - CUE_TOKENS, CUE_TOKENS, dtype=np.int32)
    places, cues = np.stack([0 * starts, starts], axis=-1)[None], np.eye(len(starts), dtype=np.float32)
    return {
        "tokens": ids,
        "lengths": np.array([[tokens - 1]], np.int32),
        "question_tokens": ids[0, :, :QUESTION_TOKENS],
        "question_length": np.array([QUESTION_TOKENS], np.int32),
        "cue_starts": places,
        "cue_ends": places + np.array([0, CUE_TOKENS - 1], np.int32),
        "cue_mask": np.ones((1, len(starts)), bool),
        "start_targets": cues[1:2],
        "end_targets": cues[3:4],
        "features": random.random((1, SECONDS, FEATURE_WIDTH), np.float32),
        "feature_mask": np.ones((1, SECONDS), bool),
        "highlight_labels": (np.arange(SECONDS) < 40)[None].astype(np.float32),
    }
