"""From a video file to VPTSL's visual features: an I3D vector a second."""

import hashlib
import logging
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array, Float, UInt8
from tqdm.auto import tqdm

from grounding_core.cache import cache_folder, files_fingerprint
from grounding_core.errors import InputError
from grounding_core.folders import claim, drafting, require_kind
from grounding_core.layers import Params
from grounding_core.media.video import probe_video, read_frames
from grounding_core.paths import locate
from grounding_core.records import VideoInfo
from grounding_core.sharding import local_mesh, place
from grounding_core.weights import load_weights, open_tensor_file
from vptsl_jax.i3d import I3D, init_i3d

_log = logging.getLogger(__name__)

FPS = 16
SIDE = 224
_KIND = "folder of features"
_UNUSED = r"logits\.|.*\.num_batches_tracked$"


def read_i3d(path: Path) -> Params:
    """`rgb_imagenet.pt`, or its tensors as safetensors."""
    return load_weights(open_tensor_file(path), _i3d_shapes(), np.array, source=path, unused=_UNUSED, dtype=np.float32)


@cache
def _i3d_shapes() -> Params:
    return place(jax.eval_shape(init_i3d, jax.random.key(0)), local_mesh())


def _frame_count(info: VideoInfo) -> int:
    """A video of under a second holds its last frame."""
    return max(round(info.duration * FPS), FPS)


def _clip_count(info: VideoInfo) -> int:
    return -(-_frame_count(info) // FPS)


def read_clips(video: Path, info: VideoInfo) -> Iterator[UInt8[np.ndarray, "time side side 3"]]:
    """Each second's frames, scaled and cropped to the centre. The last clip reaches back to be full."""
    height, width = (round(side * SIDE / min(info.height, info.width)) for side in (info.height, info.width))
    top, left, total = (height - SIDE) // 2, (width - SIDE) // 2, _frame_count(info)
    clip: deque[np.ndarray] = deque(maxlen=FPS)
    for count, frame in enumerate(read_frames(video, np.arange(total) / FPS, (height, width)), 1):
        clip.append(frame[top : top + SIDE, left : left + SIDE])
        if count % FPS == 0 or count == total:
            yield np.stack(clip)


@jax.jit
def _describe(params: Params, clip: UInt8[Array, "time side side 3"]) -> Float[Array, " 1024"]:
    return I3D().apply({"params": params}, clip[None] / 127.5 - 1)[0]


def _write_features(params: Params, videos: dict[Path, tuple[Path, VideoInfo]]) -> None:
    """`videos` has the video for each file to write. A file appears only once it is complete."""
    with tqdm(desc="I3D", total=sum(_clip_count(info) for _, info in videos.values()), unit="clip") as bar:
        for path, (video, info) in videos.items():
            vectors: list[Array] = []
            for clip in read_clips(video, info):
                # The clip before this one is computed while this one is decoded.
                jax.block_until_ready(vectors[-1:])
                vectors.append(_describe(params, clip))
                bar.update()
            features = np.stack(jax.device_get(vectors))
            if not np.isfinite(features).all():
                raise InputError(f"{video}: its features are not finite: the I3D weights are damaged")
            with drafting(path) as draft, draft.open("wb") as file:
                np.save(file, features)


def extract_features(videos: Sequence[str | Path], weights: str | Path, out: str | Path) -> list[Path]:
    """Writes `out/NAME.npy` for each `NAME.mp4` that has none yet, and returns the path for every video."""
    out = locate(out)
    require_kind(out, _KIND)
    paths = [out / f"{Path(video).stem}.npy" for video in videos]
    owners: dict[str, Path] = {}
    for video, path in zip(map(Path, videos), paths, strict=True):
        # Some file systems ignore case.
        if (other := owners.setdefault(path.name.casefold(), video)).resolve() != video.resolve():
            raise InputError(f"{other} and {video} would both be written to {path}; rename one")
    left = {path: Path(video) for video, path in zip(videos, paths, strict=True) if not path.exists()}
    probed = {path: (video, probe_video(video)) for path, video in left.items()}
    params = read_i3d(Path(weights))
    with claim(out, _KIND, {"weights": _digest(params)}, work="*.npy"):
        if finished := len(owners) - len(left):
            _log.info("%d of the %d videos already have their features in %s.", finished, len(owners), out)
        if probed:
            _write_features(params, probed)
    return paths


def cached_features(video: Path, weights: Path) -> Path:
    """The file of a video's features, which are computed once for any number of questions."""
    info, params = probe_video(video), read_i3d(weights)
    path = cache_folder("features") / f"{files_fingerprint([video])}-{_digest(params)}.npy"
    if not path.exists():
        _write_features(params, {path: (video, info)})
    return path


def _digest(params: Params) -> str:
    return hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(params))).hexdigest()[:16]
