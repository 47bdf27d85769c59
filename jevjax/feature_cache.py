"""The frozen vision tower's output, kept for the videos and the pictures that come again."""

import hashlib
import math
import threading
from collections.abc import Iterator

import numpy as np
import psutil

from grounding_core.layers import Params
from grounding_core.media.video import read_frames
from jevjax.model import VideoJev
from jevjax.timeline import Timeline
from jevjax.watching import Features, see_frames

_MEMORY_SHARE = 0.25


class FeatureCache:
    """It fills up and then keeps what it has: in shuffled epochs, evicting the oldest would only lose hits.

    A pair of frames is known by its pixels, so a clip that many videos share is encoded once.
    """

    def __init__(self, module: VideoJev) -> None:
        self._module, self._lock = module, threading.Lock()
        self._video_locks = [threading.Lock() for _ in range(256)]
        self._videos: dict[tuple, list[Features]] = {}
        self._pairs: dict[tuple, Features] = {}
        self._room = _MEMORY_SHARE * psutil.virtual_memory().available

    def watch(self, vision: Params, path: str, timeline: Timeline) -> Iterator[Features]:
        """As `watching.watch`. A run samples at one rate, so the path and the size tell a video."""
        key = path, timeline.size
        # Threads that want the same video wait for the first.
        with self._video_locks[hash(key) % len(self._video_locks)]:
            if (pairs := self._videos.get(key)) is None:
                names, new = self._see_new_pairs(vision, path, timeline)
                pairs = [new[name] if name in new else self._pairs[name] for name in names]
                with self._lock:
                    if (size := sum(features.nbytes for features in new.values())) <= self._room:
                        self._pairs.update(new)
                        self._videos[key], self._room = pairs, self._room - size
        yield np.concatenate(pairs)

    def _see_new_pairs(
        self, vision: Params, path: str, timeline: Timeline
    ) -> tuple[list[tuple], dict[tuple, Features]]:
        """The names of all the video's pairs, and the features of those that are not kept yet."""
        names: list[tuple] = []
        unseen: dict[tuple, None] = {}

        def new_frames() -> Iterator[np.ndarray]:
            frames = read_frames(path, timeline.pair_times.ravel(), timeline.size)
            for pair in zip(frames, frames, strict=True):
                names.append(name := (timeline.size, hashlib.sha256(np.stack(pair).data).digest()))
                if name not in self._pairs and name not in unseen:
                    unseen[name] = None
                    yield from pair

        parts = see_frames(self._module, vision, new_frames(), timeline)
        seen = [pair for part in parts for pair in part.reshape(-1, math.prod(timeline.grid), part.shape[-1]).copy()]
        return names, dict(zip(unseen, seen, strict=True))
