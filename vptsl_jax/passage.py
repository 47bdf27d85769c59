"""`[CLS] question [SEP] cue [SEP] cue [SEP] …`, in as many overlapping windows as the subtitles need."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from jaxtyping import Int
from tokenizers import Tokenizer

from grounding_core.errors import InputError


class TextEncoder:
    """Users' text to token ids, among which there is never a marker."""

    def __init__(self, tokenizer: Tokenizer, sentences: Tokenizer | None = None) -> None:
        self.tokenizer = tokenizer
        self.for_sentences: TextEncoder | None = TextEncoder(sentences) if sentences else None
        cls, sep = tokenizer.token_to_id("[CLS]"), tokenizer.token_to_id("[SEP]")
        if cls is None or sep is None:
            raise InputError("the encoder's tokenizer has no [CLS] and [SEP] tokens")
        self.cls, self.sep = cls, sep
        # Each question about a video comes with all its cues again.
        self._ids = lru_cache(maxsize=2**16)(self._encode)
        # SentencePiece vocabularies hold the markers as ordinary pieces, which the text "[SEP]" would match.
        self._spelled = {
            tokenizer.token_to_id(f"[{name}]"): tokenizer.encode(f"[ {name} ]", add_special_tokens=False).ids
            for name in ("CLS", "SEP", "PAD", "MASK")
        }

    def __call__(self, texts: Sequence[str]) -> list[list[int]]:
        return list(map(self._ids, texts))

    def _encode(self, text: str) -> list[int]:
        ids = self.tokenizer.encode(text, add_special_tokens=False).ids
        return [part for token in ids for part in self._spelled.get(token, [token])]


@dataclass(frozen=True)
class Passage:
    question: list[int]
    """With its `[CLS]` and `[SEP]`."""
    windows: list[list[int]]
    starts: Int[np.ndarray, "cues 2"]
    """The window and the position of each cue's first token."""
    ends: Int[np.ndarray, "cues 2"]
    """The same for the `[SEP]` that ends each cue."""


def build_passage(
    question: Sequence[int], cues: Sequence[Sequence[int]], *, cls: int, sep: int, window: int, overlap: int
) -> Passage:
    """Every window keeps one place free for the visual prompt. A cue is read where it is most central."""
    head = [cls, *question, sep]
    if len(head) > window // 2:
        raise InputError(f"a question of {len(question)} tokens is too long: this model takes {window // 2 - 2}")
    room = window - len(head) - 1
    split_cues = [[[*cue[i : i + room - 1], sep] for i in range(0, max(len(cue), 1), room - 1)] for cue in cues]
    pieces = [piece for cue in split_cues for piece in cue]
    offsets = np.cumsum([0, *map(len, pieces)])

    windows: list[list[int]] = []
    places, margins = np.zeros((len(pieces), 2), np.int32), np.full(len(pieces), -1)
    for first, stop in _cover(offsets, room, min(overlap, room // 2)):
        before, after = offsets[first:stop] - offsets[first], offsets[stop] - offsets[first + 1 : stop + 1]
        better = np.flatnonzero(np.minimum(before, after) > margins[first:stop])
        margins[first + better] = np.minimum(before, after)[better]
        places[first + better, 0], places[first + better, 1] = len(windows), len(head) + before[better]
        windows.append(head + [token for piece in pieces[first:stop] for token in piece])

    bounds = np.cumsum([0, *map(len, split_cues)])
    separators = places.copy()
    separators[:, 1] += np.diff(offsets) - 1
    return Passage(head, windows, places[bounds[:-1]], separators[bounds[1:] - 1])


def _cover(offsets: Int[np.ndarray, " pieces+1"], room: int, overlap: int) -> list[tuple[int, int]]:
    """Ranges of whole pieces, of at most `room` tokens each, that leave none out."""
    ranges: list[tuple[int, int]] = []
    stop = 0
    while stop < len(offsets) - 1:
        # Reach back by the overlap, or further to fill the last window, but leave room for the next new piece.
        earliest = max(min(offsets[stop] - overlap, offsets[-1] - room), offsets[stop + 1] - room)
        first = int(np.searchsorted(offsets, earliest))
        stop = int(np.searchsorted(offsets, offsets[first] + room, side="right")) - 1
        ranges.append((first, stop))
    return ranges
