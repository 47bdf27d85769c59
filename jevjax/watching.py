"""A video file's frames through the vision tower, as they stream."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Float, UInt8

from grounding_core.layers import Params, as_bits
from grounding_core.padding import pad_to
from jevjax.compiled import compiled_for
from jevjax.model import VideoJev
from jevjax.timeline import Timeline

Features = Float[np.ndarray, "tokens width"]


def watch(module: VideoJev, vision: Params, path: Path | str, timeline: Timeline) -> Iterator[Features]:
    """The video's tokens, a few pairs of frames at a time."""
    from grounding_core.media.video import read_frames

    return see_frames(module, vision, read_frames(path, timeline.pair_times.ravel(), timeline.size), timeline)


def see_frames(
    module: VideoJev, vision: Params, frames: Iterable[UInt8[np.ndarray, "height width 3"]], timeline: Timeline
) -> Iterator[Features]:
    """While the device works on some frames, the next ones are decoded."""
    tower = module.config.backbone_config.vision_config
    patches, most_pairs = (1024, 16) if jax.default_backend() == "cpu" else (8192, 64)
    pairs = min(math.ceil(patches * tower.patch_size**2 / (tower.passes * math.prod(timeline.size))), most_pairs)
    see, stream, vision = compiled_for(module, vision).see, iter(frames), as_bits(vision)

    def fetched(features: jax.Array, count: int) -> Features:
        return np.asarray(features)[:count].reshape(-1, features.shape[-1])

    pending = None
    while chunk := list(islice(stream, 2 * pairs)):
        pixels = pad_to(np.reshape(chunk, (-1, 2, *timeline.size, 3)), pairs)
        ready, pending = pending, (see(vision, pixels), len(chunk) // 2)
        if ready:
            yield fetched(*ready)
    if pending:
        yield fetched(*pending)
