"""The same speech, cut into cues as other sources would cut it."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from grounding_core.records import Cue

_CAPTION_WORDS = (4, 11)
_MIXED_WORDS = (6, 40)


def like_captions(cues: Sequence[Cue], random: np.random.Generator) -> tuple[Cue, ...]:
    """As speech recognition writes them: a few words each, in lower case, with no punctuation and no sentences."""
    bare = [Cue(cue.start, cue.end, re.sub(r"[^\w\s']+", " ", cue.text.lower()).strip() or cue.text) for cue in cues]
    return _recut(bare, _CAPTION_WORDS, random)


def merged_and_split(cues: Sequence[Cue], random: np.random.Generator) -> tuple[Cue, ...]:
    """From part of a sentence to several, with the text as it is."""
    return _recut(cues, _MIXED_WORDS, random)


def _recut(cues: Sequence[Cue], lengths: tuple[int, int], random: np.random.Generator) -> tuple[Cue, ...]:
    """A cue's words share its time equally."""
    words = [
        Cue(start, end, word)
        for cue in cues
        for own in [cue.text.split()]
        for word, (start, end) in zip(
            own, pairwise(np.linspace(cue.start, cue.end, len(own) + 1).tolist()), strict=True
        )
    ]
    words.sort(key=lambda word: word.start)
    cuts = random.integers(*lengths, size=len(words)).cumsum()
    groups = (words[first:stop] for first, stop in pairwise([0, *cuts[cuts < len(words)], len(words)]))
    return tuple(Cue(x[0].start, max(word.end for word in x), " ".join(word.text for word in x)) for x in groups)
