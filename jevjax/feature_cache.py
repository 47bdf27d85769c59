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
        self._videos: dict[tuple, list[Features]] = {}
        self._pairs: dict[tuple, Future[Features]] = {}
        self._room = _MEMORY_SHARE * psutil.virtual_memory().available

    def watch(self, vision: Params, path: str, timeline: Timeline) -> Iterator[Features]:
        """As `watching.watch`. A run samples at one rate, so the path and the size tell a video."""
        key = path, timeline.size
        # Threads that want the same video wait for the first.
        with self._video_locks[hash(key) % len(self._video_locks)]:
            if (pairs := self._videos.get(key)) is None:
                claims = self._see(vision, path, timeline)
                pairs = [future.result() for _, future in claims]
                if all(self._pairs.get(name) is future for name, future in claims):
                    self._videos[key] = pairs
        yield np.concatenate(pairs)

    def _see(self, vision: Params, path: str, timeline: Timeline) -> list[tuple[tuple, Future[Features]]]:
        """Each pair's name and features. It encodes those that are neither kept nor in another thread's hands."""
        claims: list[tuple[tuple, Future[Features]]] = []
        own: dict[tuple, Future[Features]] = {}

        def new_frames() -> Iterator[np.ndarray]:
            frames = read_frames(path, timeline.pair_times.ravel(), timeline.size)
            for pair in zip(frames, frames, strict=True):
                name = timeline.size, hashlib.sha256(np.stack(pair).data).digest()
                new: Future[Features] = Future()
                with self._lock:
                    claims.append((name, self._pairs.setdefault(name, new)))
                if claims[-1][1] is new:
                    own[name] = new
                    yield from pair

        try:
            parts = see_frames(self._module, vision, new_frames(), timeline)
            seen = [x for part in parts for x in part.reshape(-1, math.prod(timeline.grid), part.shape[-1]).copy()]
        except BaseException as error:
            self._keep_if_room(own, math.inf)
            for future in own.values():
                future.set_exception(error)
            raise
        self._keep_if_room(own, sum(features.nbytes for features in seen))
        for future, features in zip(own.values(), seen, strict=True):
            future.set_result(features)
        return claims

    def _keep_if_room(self, names: Iterable[tuple], size: float) -> None:
        with self._lock:
            if size <= self._room:
                self._room -= size
            else:
                for name in names:
                    del self._pairs[name]
