"""The frozen vision tower's output, kept for the videos that come again."""

import threading
from collections.abc import Iterator

import numpy as np
import psutil

from grounding_core.layers import Params
from jevjax.model import VideoJev
from jevjax.timeline import Timeline
from jevjax.watching import Features, watch

_MEMORY_SHARE = 0.25


class FeatureCache:
    """It fills up and then keeps what it has: in shuffled epochs, evicting the oldest would only lose hits."""

    def __init__(self, module: VideoJev) -> None:
        self._module, self._lock = module, threading.Lock()
        self._video_locks = [threading.Lock() for _ in range(256)]
        self._kept: dict[tuple, Features] = {}
        self._room = _MEMORY_SHARE * psutil.virtual_memory().available

    def watch(self, vision: Params, path: str, timeline: Timeline) -> Iterator[Features]:
        """As `watching.watch`. A run samples at one rate, so the path and the size are the key."""
        key = path, timeline.size
        # Threads that want the same video wait for the first.
        with self._video_locks[hash(key) % len(self._video_locks)]:
            if (features := self._kept.get(key)) is None:
                features = np.concatenate(list(watch(self._module, vision, path, timeline)))
                with self._lock:
                    if features.nbytes <= self._room:
                        self._kept[key], self._room = features, self._room - features.nbytes
        yield features
