"""Makes orderly cues from text whose times may be missing, reversed or out of order."""

import logging
import math
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from grounding_core.errors import InputError
from grounding_core.records import Cue

logger = logging.getLogger(__name__)

RawCue = tuple[float | None, float | None, str]
CHARACTERS_PER_SECOND = 15
"""Ordinary speech; it times what is said before the first known time or after the last."""
_JITTER = 1.0
"""Seconds by which a half-timed cue may claim to start after its successor, and still be put before it."""


def tidy_cues(raw: Iterable[RawCue], source: object = None) -> tuple[Cue, ...]:
    """One cue for each text that is not blank, on one line, sorted by start. Overlaps stay.

    A cue with a missing or impossible time takes it from its neighbours, so such cues must come in spoken order.
    With a `source`, the log says how many of its cues did.
    """
    spoken = [(start, end, " ".join(text.split())) for start, end, text in raw if text.strip()]
    if not spoken:
        return ()
    texts = [text for _, _, text in spoken]
    known = _believable(np.array([(start, end) for start, end, _ in spoken], np.float64))
    if np.isnan(known).all():
        raise InputError("no cue has a time")
    times = _interpolated(known, texts).tolist()
    guessed = np.flatnonzero(np.isnan(known).any(axis=1))
    for index in guessed[::-1]:
        start, end = times[index]
        if math.isnan(known[index, 0]):
            start = min(start, end)
        if index + 1 < len(times) and 0 < start - times[index + 1][0] < _JITTER:
            start = times[index + 1][0]
        times[index] = start, max(start, end)
    if len(guessed) and source:
        logger.info("%s: repaired the missing or reversed times of %d of %d cues", source, len(guessed), len(times))
    cues = (Cue(start, end, text) for (start, end), text in zip(times, texts, strict=True))
    return tuple(sorted(cues, key=lambda cue: cue.start))


def _believable(times: Float[np.ndarray, "cues 2"]) -> Float[np.ndarray, "cues 2"]:
    """NaN for what is unknown. Reversed times are swapped if they then follow the cue before, else the end is wrong."""
    times = np.where(np.isfinite(times), np.maximum(times, 0), np.nan)
    for index in np.flatnonzero(times[:, 1] < times[:, 0]):
        start, end = times[index]
        times[index] = (end, start) if end > 0 and (index == 0 or end >= times[index - 1, 1]) else (start, np.nan)
    return times


def _interpolated(times: Float[np.ndarray, "cues 2"], texts: list[str]) -> Float[np.ndarray, "cues 2"]:
    """Shares the time between two known ones among the text between them, by its length."""
    # The slight pause before each start keeps it apart from the end before it.
    said = np.cumsum([(1e-6, len(text) / CHARACTERS_PER_SECOND) for text in texts]).reshape(-1, 2)
    known = ~np.isnan(times)
    # Interpolating the lag behind ordinary speech, not the time itself, carries that pace on past both ends.
    guesses = said + np.interp(said, said[known], (times - said)[known])
    return np.where(known, times, np.maximum(guesses, 0).round(3))
