import hashlib
import json
import struct
import subprocess
import sys
import wave
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import numpy as np
import pytest
from av.stream import Disposition
from PIL import Image

from grounding_core.errors import InputError
from grounding_core.media.video import probe_video, read_frames
from grounding_core.records import VideoInfo
from tests.grounding_core.clock_videos import clock, shown_number, write_clock
from tests.shared import shared

SMALL, LARGE = (64, 96), (160, 192)  # Large frames are decoded in threads, and skipped where they can be.


def numbers(path, times, size=None):
    return [shown_number(picture) for picture in read_frames(path, times, size)]


def assert_three_second_clock(path, size=SMALL):
    assert probe_video(path) == VideoInfo(3.0, *size)
    assert numbers(path, [0, 0.5, 0.96, 1.44, 2.1, 2.8, 2.99]) == [0, 5, 10, 14, 21, 28, 29]
    assert {picture.shape for picture in read_frames(path, [0, 2.9])} == {(*size, 3)}


def assert_refused(path, cause):
    for read in probe_video, lambda path: list(read_frames(path, [0, 2.9])):
        with pytest.raises(InputError, match=cause) as refusal:
            read(path)
        assert str(refusal.value).startswith(f"{path}: ") and "\n" not in str(refusal.value)


def test_matches_the_official_frames_and_durations():
    folder = shared("reference/videojev")
    for case in json.loads((folder / "cases.json").read_text())["cases"]:
        frames = np.stack(list(read_frames(folder / case["video"], case["frame_times"])))
        assert probe_video(folder / case["video"]).duration == case["sampled_duration"]
        assert hashlib.sha256(frames.tobytes()).hexdigest() == case["frames_sha256"]


@pytest.mark.parametrize("name", ["3MSZA.mp4", "IhwPQL9dFYc_124_129.avi"])
def test_real_clips_give_the_frames_of_a_full_decode(name):
    path = shared(f"data/clips/{name}")
    with av.open(str(path)) as container:
        rate = container.streams.video[0].guessed_rate
        frames = list(container.decode(video=0))
    taken = np.arange(0, len(frames), 13)
    assert probe_video(path).duration == pytest.approx(len(frames) / rate, abs=0.01)
    for index, picture in zip(taken, read_frames(path, taken / float(rate)), strict=True):
        np.testing.assert_array_equal(picture, frames[index].to_ndarray(format="rgb24"))


@pytest.mark.parametrize("size", [SMALL, LARGE])
@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        *((suffix, "libx264") for suffix in ("mp4", "mkv", "mov", "avi", "ts", "flv")),
        *((suffix, "libx265") for suffix in ("mp4", "ts")),
        ("webm", "libvpx-vp9"),
        ("mp4", "libsvtav1"),
        ("avi", "mpeg4"),
    ],
)
def test_containers_and_codecs(tmp_path, suffix, codec, size):
    assert_three_second_clock(write_clock(tmp_path / f"clock.{suffix}", codec, size=size), size)


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_ten_bits(tmp_path, codec):
    assert_three_second_clock(write_clock(tmp_path / "clock.mkv", codec, pix_fmt="yuv420p10le"))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_rotation_flag(tmp_path, degrees, mirrored):
    path = write_clock(
        tmp_path / "phone.mov",
        size=(96, 64),
        stored=lambda picture: np.rot90(picture[:, ::-1] if mirrored else picture, -degrees // 90),
        prepare=lambda _, stream: stream.set_display_rotation(degrees, hflip=mirrored),
    )
    assert_three_second_clock(path, (96, 64))


@pytest.mark.parametrize("degrees", [0, 90])
def test_non_square_pixels(tmp_path, degrees):
    def prepare(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(degrees)

    path = write_clock(tmp_path / "wide.mp4", stored=lambda p: np.rot90(p, -degrees // 90)[:, ::2], prepare=prepare)
    assert_three_second_clock(path)


@pytest.mark.parametrize("size", [SMALL, LARGE])
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_variable_rate_and_late_start(tmp_path, suffix, size):
    offsets = np.array([0, 30, 70, 500, 540, 1500, 1510, 1600, 2400, 2500])
    path = write_clock(tmp_path / f"late.{suffix}", milliseconds=(offsets + 1700).tolist(), size=size)
    times = np.arange(0, 2600, 250)
    assert numbers(path, times / 1000) == np.abs(offsets - times[:, None]).argmin(axis=1).tolist()
    assert 2.5 < probe_video(path).duration <= 2.6


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_a_tie_takes_the_earlier_frame_and_times_may_repeat_or_pass_the_end(tmp_path, size):
    path = write_clock(tmp_path / "clock.mp4", size=size)
    assert numbers(path, np.arange(29) / 10 + 0.05) == list(range(29))
    assert numbers(path, [0.7, 0.7, 99]) == [7, 7, 29]
    assert numbers(path, []) == []
    with pytest.raises(ValueError, match="ascending"):
        numbers(path, [1, 0])


@pytest.mark.parametrize("claimed", [0.56, 60])
def test_wrong_duration_in_matroska(tmp_path, claimed):
    path = write_clock(tmp_path / "clock.mkv")
    before, field, after = path.read_bytes().partition(b"\x44\x89\x88")
    path.write_bytes(before + field + struct.pack(">d", claimed * 1000) + after[8:])
    with av.open(str(path)) as container:
        assert container.duration == round(claimed * av.time_base)
    assert_three_second_clock(path)


@pytest.mark.parametrize("factor", [0, 0.2, 20])
def test_wrong_duration_in_mp4(tmp_path, factor):
    path = write_clock(tmp_path / "clock.mp4")
    content = bytearray(path.read_bytes())
    for box, offset in (b"mvhd", 20), (b"tkhd", 24), (b"mdhd", 20):
        at = content.rindex(box) + offset
        struct.pack_into(">I", content, at, int(struct.unpack_from(">I", content, at)[0] * factor))
    path.write_bytes(content)
    assert_three_second_clock(path)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("live.webm", "libvpx-vp9", {"live": "1"}), ("parts.mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"})],
)
def test_missing_duration(tmp_path, name, codec, options):
    assert_three_second_clock(write_clock(tmp_path / name, codec, options=options))


@pytest.mark.parametrize("size", [SMALL, LARGE])
@pytest.mark.parametrize("second_start", [1500, 0], ids=["one clock", "the clock restarts"])
def test_size_changes_midway(tmp_path, second_start, size):
    first = write_clock(tmp_path / "a.ts", milliseconds=range(0, 1500, 100), size=size)
    times = range(second_start, second_start + 1500, 100)
    second = write_clock(tmp_path / "b.ts", milliseconds=times, size=(96, 128), first_number=15)
    (tmp_path / "joined.ts").write_bytes(first.read_bytes() + second.read_bytes())
    assert_three_second_clock(tmp_path / "joined.ts", size)


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_recording_that_begins_between_key_frames(tmp_path, size):
    path = write_clock(tmp_path / "whole.ts", size=size)
    with av.open(str(path)) as container:
        cut = [packet.pos for packet in container.demux()][4]
    path.write_bytes(path.read_bytes()[cut:])
    assert probe_video(path) == VideoInfo(1.8, *size)
    assert numbers(path, [0, 1]) == [12, 22]


def test_edit_list_trims_the_start(tmp_path):
    path = write_clock(tmp_path / "trimmed.mp4", milliseconds=range(-500, 2500, 100), size=LARGE)
    assert probe_video(path).duration == 2.5
    assert numbers(path, [0, 1, 2.4]) == [5, 15, 29]


@pytest.mark.parametrize(("suffix", "attached"), [("mp4", True), ("mkv", False)])
def test_cover_art(tmp_path, suffix, attached):
    def add_cover(container):
        cover = container.add_stream("mjpeg", width=256, height=256, pix_fmt="yuvj420p")
        if attached:
            cover.disposition = Disposition.attached_pic
        frame = av.VideoFrame.from_ndarray(clock(99, 256, 256), format="rgb24")
        return lambda: container.mux(cover.encode(frame) + cover.encode())

    path = write_clock(tmp_path / f"clock.{suffix}", before=add_cover)
    with av.open(str(path)) as container:
        assert len(container.streams.video) == 2
    assert_three_second_clock(path)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_one_frame(tmp_path, suffix):
    path = write_clock(tmp_path / f"still.{suffix}", milliseconds=[0], first_number=77)
    assert probe_video(path) == VideoInfo(0.1, *SMALL)
    assert numbers(path, [0, 0.05]) == [77, 77]


def test_tiny_frame(tmp_path):
    path = write_clock(tmp_path / "tiny.mkv", "ffv1", size=(2, 8), pix_fmt="bgr0")
    assert_three_second_clock(path, (2, 8))
    assert numbers(path, [1.3], (32, 128)) == [13]


@pytest.mark.parametrize("name", ["a b: café 100%d?.mp4", "concat:a.mp4", "pipe:0.mp4", "file:x.mp4"])
def test_a_name_is_only_a_name(tmp_path, monkeypatch, name):
    write_clock(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert_three_second_clock(name)


def test_title_that_is_not_utf8(tmp_path):
    path = write_clock(tmp_path / "old.avi", prepare=lambda container, _: container.metadata.update(title="cafe!"))
    path.write_bytes(path.read_bytes().replace(b"cafe!", "café!".encode("cp1252")))
    assert_three_second_clock(path)


def test_resizes_the_width_and_then_the_height(tmp_path):
    path = write_clock(tmp_path / "clock.mp4")
    [whole], [resized] = read_frames(path, [1.1]), read_frames(path, [1.1], (96, 32))
    expected = Image.fromarray(whole).resize((32, 64), Image.BICUBIC).resize((32, 96), Image.BICUBIC)
    np.testing.assert_array_equal(resized, expected)


def test_threads_read_side_by_side(tmp_path):
    path = write_clock(tmp_path / "clock.mp4", size=LARGE)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: numbers(path, [n / 10]), range(30))) == [[n] for n in range(30)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((f"cut.{suffix}", {}) for suffix in ("mp4", "mkv", "avi", "ts", "flv")),
        ("index_first.mp4", {"movflags": "faststart"}),
        ("parts.mp4", {"movflags": "frag_keyframe+empty_moov"}),
    ],
)
def test_truncated_file_is_refused(tmp_path, name, options):
    noise = np.random.default_rng(0)
    path = write_clock(tmp_path / name, stored=lambda p: noise.integers(0, 255, p.shape, np.uint8), options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 5 | 1])
    assert_refused(path, "truncated")


def test_audio_is_refused(tmp_path):
    with wave.open(str(tmp_path / "talk.wav"), "wb") as audio:
        audio.setparams((1, 2, 8000, 0, "NONE", ""))
        audio.writeframes(bytes(16000))
    assert_refused(tmp_path / "talk.wav", "only audio")


def test_what_is_no_video_is_refused(tmp_path):
    for name in "notes.txt", "page.mp4":
        (tmp_path / name).write_text("<html>Not found</html>\n" * 100)
        assert_refused(tmp_path / name, "not a video")
    Image.new("RGB", (64, 64)).save(tmp_path / "photo.jpg")
    assert_refused(tmp_path / "photo.jpg", "not a video")
    (tmp_path / "empty.mp4").touch()
    assert_refused(tmp_path / "empty.mp4", "empty")
    assert_refused(tmp_path / "missing.mp4", "no such file")
    assert_refused(tmp_path, "directory")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nclock.ts\n#EXT-X-ENDLIST\n"),
        ("list.mp4", "ffconcat version 1.0\nfile clock.ts\n"),
    ],
)
def test_a_playlist_is_not_followed(tmp_path, name, text):
    write_clock(tmp_path / "clock.ts")
    (tmp_path / name).write_text(text)
    assert_refused(tmp_path / name, "not a video")


def test_readers_do_not_import_jax():
    modules = "grounding_core.jsonl, " + ", ".join(
        f"grounding_core.media.{m}" for m in ("video", "subtitles", "features")
    )
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'jax' not in sys.modules"], check=True)
