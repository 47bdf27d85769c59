"""The frozen vision tower's output, kept for the videos and the pictures that come again."""

import hashlib
import math
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future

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
        self._videos: dict[tuple, list[Future[Features]]] = {}
        self._pairs: dict[tuple, Future[Features]] = {}
        self._room = _MEMORY_SHARE * psutil.virtual_memory().available

    def watch(self, vision: Params, path: str, timeline: Timeline) -> Iterator[Features]:
        """As `watching.watch`. A run samples at one rate, so the path and the size tell a video."""
        key = path, timeline.size
        # Threads that want the same video wait for the first.
        with self._video_locks[hash(key) % len(self._video_locks)]:
            if (pairs := self._videos.get(key)) is None:
                pairs = self._see(vision, path, timeline)
        yield np.concatenate([pair.result() for pair in pairs])

    def _see(self, vision: Params, path: str, timeline: Timeline) -> list[Future[Features]]:
        """Encodes the pairs that are neither kept nor in another thread's hands."""
        pairs: list[Future[Features]] = []
        own: dict[tuple, Future[Features]] = {}

        def new_frames() -> Iterator[np.ndarray]:
            frames = read_frames(path, timeline.pair_times.ravel(), timeline.size)
            for pair in zip(frames, frames, strict=True):
                name = timeline.size, hashlib.sha256(np.stack(pair).data).digest()
                new: Future[Features] = Future()
                with self._lock:
                    pairs.append(self._pairs.setdefault(name, new))
                if pairs[-1] is new:
                    own[name] = new
                    yield from pair

        size = math.inf
        try:
            parts = see_frames(self._module, vision, new_frames(), timeline)
            seen = [x for part in parts for x in part.reshape(-1, math.prod(timeline.grid), part.shape[-1]).copy()]
            size = sum(features.nbytes for features in seen)
        except BaseException as error:
            for future in own.values():
                future.set_exception(error)
            raise
        finally:
            self._keep_or_forget((path, timeline.size), pairs, own, size)
        for future, features in zip(own.values(), seen, strict=True):
            future.set_result(features)
        return pairs

    def _keep_or_forget(self, video: tuple, pairs: list[Future[Features]], new: Iterable[tuple], size: float) -> None:
        with self._lock:
            if size <= self._room:
                self._videos[video], self._room = pairs, self._room - size
            else:
                for name in new:
                    del self._pairs[name]
