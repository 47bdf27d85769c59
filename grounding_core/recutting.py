"""The same speech, cut into cues as other sources would cut it."""

import unicodedata
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from grounding_core.records import Cue

_CAPTION_WORDS = (4, 11)
_MIXED_WORDS = (6, 40)


def like_captions(cues: Sequence[Cue], random: np.random.Generator) -> tuple[Cue, ...]:
    """As speech recognition writes them: a few words each, in lower case, with no punctuation and no sentences."""
    return _recut([Cue(x.start, x.end, unpunctuated(x.text) or x.text) for x in cues], _CAPTION_WORDS, random)


def unpunctuated(text: str) -> str:
    """In lower case. An apostrophe stays."""
    kept = (" " if unicodedata.category(letter)[0] == "P" and letter != "'" else letter for letter in text.lower())
    return " ".join("".join(kept).split())


def merged_and_split(cues: Sequence[Cue], random: np.random.Generator) -> tuple[Cue, ...]:
    """From part of a sentence to several, with the text as it is."""
    return _recut(cues, _MIXED_WORDS, random)


def _recut(cues: Sequence[Cue], lengths: tuple[int, int], random: np.random.Generator) -> tuple[Cue, ...]:
    """A cue's words share equally its time until the next cue starts."""
    words = []
    for cue, following in zip(cues, [*(cue.start for cue in cues[1:]), np.inf], strict=True):
        own = cue.text.split()
        edges = np.linspace(cue.start, min(cue.end, following), len(own) + 1).tolist()
        words += [Cue(start, end, word) for word, (start, end) in zip(own, pairwise(edges), strict=True)]
    cuts = random.integers(*lengths, size=len(words)).cumsum()
    groups = (words[first:stop] for first, stop in pairwise([0, *cuts[cuts < len(words)], len(words)]))
    return tuple(Cue(x[0].start, x[-1].end, " ".join(word.text for word in x)) for x in groups)
