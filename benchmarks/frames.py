"""Both sides of the `frames` row. Run by itself, it measures the memory that sampling an hour takes."""

import multiprocessing
import tempfile
from functools import partial
from itertools import takewhile
from pathlib import Path

import av
import numpy as np

from benchmarks.measuring import Setting, Work
from benchmarks.memory import peak_bytes
from grounding_core.media.video import probe_video, read_frames

FPS = 2
_CHECKED_SECONDS = [0.0, 0.5, 4.0]


def write_video(path: Path, seconds: int, height: int, width: int, rate: int = 30) -> Path:
    """A pan over a texture, in H.264 with B-frames. At most ten seconds are encoded, and then repeated."""
    blocks = np.random.default_rng(0).integers(0, 256, (height // 8, width // 8, 3), np.uint8)
    texture = av.VideoFrame.from_ndarray(blocks).to_ndarray(width=width, height=height)
    loop = min(seconds, 10) * rate
    with av.open(path.with_suffix(".loop.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate, {"preset": "veryfast"}, height=height, width=width)
        stream.bit_rate = 3 * height * width
        for number in range(loop):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(texture, 3 * number, axis=1))))
        container.mux(stream.encode())
    with av.open(path, "w") as container:
        for start in range(0, seconds, 10):
            with av.open(path.with_suffix(".loop.mp4")) as source:
                copy = container.streams.video[0] if start else container.add_stream_from_template(source.streams[0])
                for packet in source.demux():
                    if (
                        packet.pts is not None
                        and packet.dts is not None
                        and packet.dts * packet.time_base < seconds - start
                    ):
                        shift = int(start / packet.time_base)
                        packet.stream, packet.pts, packet.dts = copy, packet.pts + shift, packet.dts + shift
                        container.mux(packet)
    return path


def decode(path: Path) -> None:
    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        for _ in container.decode(video=0):
            pass


def sample(path: Path, size: tuple[int, int] | None = None) -> None:
    for _ in read_frames(path, np.arange(0, probe_video(path).duration, 1 / FPS), size):
        pass


def write_film(setting: Setting) -> None:
    write_video(setting.scratch / "720p.mp4", 180, 720, 1280)


def sampled(setting: Setting) -> Work:
    film = setting.scratch / "720p.mp4"
    return Work([partial(sample, film, (480, 832))], lambda: list(read_frames(film, _CHECKED_SECONDS)))


def decoded(setting: Setting) -> Work:
    def some_frames() -> list[np.ndarray]:
        with av.open(setting.scratch / "720p.mp4") as container:
            frames = takewhile(lambda frame: (frame.time or 0) <= _CHECKED_SECONDS[-1], container.decode(video=0))
            return [frame.to_ndarray(format="rgb24") for frame in frames if frame.time in _CHECKED_SECONDS]

    return Work([partial(decode, setting.scratch / "720p.mp4")], some_frames)


def megabytes_to_sample(path: Path) -> float:
    """How far sampling raises this process's peak memory."""
    before = peak_bytes()
    sample(path, (224, 384))
    return (peak_bytes() - before) / 1e6


def main() -> None:
    # The worker starts before the encoding, whose peak it would otherwise inherit.
    with multiprocessing.get_context("spawn").Pool(1) as worker, tempfile.TemporaryDirectory() as folder:
        hour = write_video(Path(folder, "hour.mp4"), 3600, 96, 128)
        print(f"One hour of 128x96, sampled at 384x224: {worker.apply(megabytes_to_sample, [hour]):.0f} MB more memory")


if __name__ == "__main__":
    main()
