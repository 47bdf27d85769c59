import re

import numpy as np
import pytest

from grounding_core.records import Cue
from grounding_core.recutting import like_captions, merged_and_split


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
