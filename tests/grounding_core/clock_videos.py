"""Writes videos whose frames show their own number, and reads that number back."""

from fractions import Fraction

import av
import numpy as np

BITS = 8
FAST = {
    "libx264": {"preset": "veryfast", "x264-params": "bframes=3:b-adapt=0:keyint=12:scenecut=0"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"},
    "libsvtav1": {"preset": "12", "svtav1-params": "lp=1"},
    "mpeg4": {"bf": "2", "qmax": "4"},
}


def clock(number, height, width):
    """The number's bits as stripes in the top half; a red quarter at the bottom left shows which way is up."""
    picture = np.zeros((height, width, 3), np.uint8)
    picture[: height // 2] = 255 * (number >> (np.arange(width) * BITS // width) & 1)[:, None]
    picture[height // 2 :, : width // 2, 0] = 255
    return picture


def shown_number(picture):
    height, width, _ = picture.shape
    red, green, _ = picture[height * 3 // 4, width // 4]
    assert red > 180 and green < 80, "not upright"
    stripes = picture[height // 4, (2 * np.arange(BITS) + 1) * width // (2 * BITS), 1] > 128
    return int(stripes @ (1 << np.arange(BITS)))


def write_clock(
    path,
    codec="libx264",
    *,
    milliseconds=range(0, 3000, 100),
    size=(64, 96),
    pix_fmt="yuv420p",
    first_number=0,
    stored=lambda picture: picture,
    prepare=lambda container, stream: None,
    before=lambda container: lambda: None,
    options=None,
):
    """`stored` turns the upright picture into what is encoded. `before` adds streams, and returns their writer."""
    with av.open(f"file:{path}", "w", container_options=options or {}) as container:
        write_others = before(container)
        stream = container.add_stream(codec, rate=10, options=FAST.get(codec, {}))
        encoder = stream.codec_context
        encoder.height, encoder.width, _ = stored(clock(0, *size)).shape
        encoder.pix_fmt = pix_fmt
        encoder.thread_count = 1
        if any(time % 100 for time in milliseconds):
            encoder.time_base = Fraction(1, 1000)
        prepare(container, stream)
        write_others()
        for number, time in enumerate(milliseconds, first_number):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(stored(clock(number, *size))), format="rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
