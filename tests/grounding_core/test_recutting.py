import re

import numpy as np
import pytest

from grounding_core.records import Cue
from grounding_core.recutting import like_captions, merged_and_split, unpunctuated


@pytest.mark.parametrize("seed", range(5))
def test_every_word_stays_at_its_time(seed):
    random = np.random.default_rng(seed)
    counts = random.integers(1, 30, 20)
    starts = counts.cumsum() - counts
    cues = [Cue(s, s + n, " ".join(f"W{s + i}," for i in range(n))) for s, n in zip(starts, counts, strict=True)]
    for recut, pattern in ((like_captions, r"w(\d+)"), (merged_and_split, r"W(\d+),")):
        new = recut(cues, random)
        said = [[int(re.fullmatch(pattern, word)[1]) for word in cue.text.split()] for cue in new]
        assert said == [list(range(round(cue.start), round(cue.end))) for cue in new]
        assert sum(map(len, said)) == counts.sum() and [cue.start for cue in new] != starts.tolist()


def test_overlapping_cues_keep_their_order_and_vowel_signs_stay():
    cues = like_captions([Cue(0, 4, "a b c d"), Cue(2, 6, "e f g h")], np.random.default_rng(0))
    assert " ".join(cue.text for cue in cues) == "a b c d e f g h"
    assert unpunctuated("It's — लड़की।") == "it's लड़की"
