"""Opens a video file, and refuses one that is cut short or is no video."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, cast

import av
from av import Packet
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from grounding_core.errors import InputError
from grounding_core.media.files import reading
from grounding_core.paths import is_remote, locate, size_and_stamp

# Left to itself, FFmpeg follows playlists and renders text files as video. Audio is let in to be refused as such.
_OPTIONS = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,nut,ivf,gif,yuv4mpegpipe,mp3,wav,flac,aac",
}
# PyAV 18 fails on a title that is not UTF-8 unless told otherwise; 19 never does, and has dropped the argument.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
_MATROSKA, _MATROSKA_SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_TRANSPORT_PACKET_SIZES = (188, 192, 204)


@contextmanager
def open_video(path: Path | str) -> Iterator[VideoStream]:
    """The file's main video stream. FFmpeg's errors inside the block become errors that name the file."""
    with reading(path), locate(path).open("rb") as file:
        head, size = file.read(256), size_and_stamp(path)[0]
    if not head:
        raise InputError(f"{path}: the file is empty")
    if _declared_size(head) > size:
        raise _truncated(path)
    with _demuxed(path, head) as container:
        stream = _main_stream(container, path)
        if _ends_early(stream, size):
            raise _truncated(path)
        try:
            yield stream
        except av.FFmpegError as error:
            raise InputError(f"{path}: damaged, and cannot be decoded: {error.strerror}") from error


@contextmanager
def _demuxed(path: Path | str, head: bytes) -> Iterator[InputContainer]:
    """A bucket's file is streamed through Python, as FFmpeg itself is kept off the network."""
    with locate(path).open("rb") if is_remote(path) else nullcontext(f"file:{Path(path).absolute()}") as source:
        try:
            container = av.open(source, "r", container_options=_OPTIONS, **_ANY_TAGS)
        except av.FFmpegError as error:
            if head[4:8] == b"ftyp":
                raise InputError(f"{path}: truncated or damaged: its index cannot be read") from error
            raise InputError(f"{path}: not a video in a supported format (MP4, MOV, MKV, WebM, AVI, TS)") from error
        with container:
            yield container


def read_packets(stream: VideoStream, path: Path | str) -> Iterator[Packet]:
    """The stream's packets on one rising clock, and last the empty one that drains a decoder."""
    container = cast(InputContainer, stream.container)
    # Transport and program streams can be joined end to end, and then each part may start its clock anew.
    may_restart = container.format.name in ("mpegts", "mpeg")
    previous, end, offset, cut_short = None, 0, 0, False
    for packet in container.demux(stream):
        if may_restart and packet.pts is not None and packet.dts is not None:
            if previous is not None and packet.dts < previous:
                offset = end - packet.pts
            previous = packet.dts
            packet.pts, packet.dts = packet.pts + offset, packet.dts + offset
            end = max(packet.pts + (packet.duration or 1), end)
        if packet.size:
            cut_short = packet.is_corrupt and not may_restart
            yield packet
    if cut_short:
        raise _truncated(path)
    yield Packet()


def _truncated(path: Path | str) -> InputError:
    return InputError(f"{path}: truncated; copy it again, or keep what is there with `ffmpeg -i FILE -c copy NEW.mkv`")


def _main_stream(container: InputContainer, path: Path | str) -> VideoStream:
    streams = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    if not streams:
        raise InputError(f"{path}: has {'only audio, and ' if container.streams.audio else ''}no video stream")
    if not (streams := [stream for stream in streams if stream.codec_context is not None]):
        raise InputError(f"{path}: its video codec is not supported")
    # Remuxing often turns cover art into an ordinary track of one picture.
    return min(
        streams, key=lambda s: (s.codec_context.name in ("mjpeg", "png"), not s.disposition & Disposition.default)
    )


def _declared_size(head: bytes) -> int:
    """The bytes that an AVI or Matroska header promises; 0 if unknown. FFmpeg takes their early end for the end."""
    if head[:4] == b"RIFF" and head[4:8] != b"\xff" * 4:
        return int.from_bytes(head[4:8], "little")
    if head[:4] == _MATROSKA and (field := head.partition(_MATROSKA_SEGMENT)[2]):
        # The first set bit marks the number's length, and all ones after it mean that it was streamed.
        length = 9 - field[0].bit_length()
        unknown = (1 << 7 * length) - 1
        size = int.from_bytes(field[:length], "big") & unknown
        return 0 if size == unknown else size
    return 0


def _ends_early(stream: VideoStream, size: int) -> bool:
    formats = stream.container.format.name.split(",")
    if "mpegts" in formats:
        return all(size % packet_size for packet_size in _TRANSPORT_PACKET_SIZES)
    if "mov" in formats and (count := len(stream.index_entries)):
        last = stream.index_entries[count - 1]
        return last.pos + last.size > size
    return False
