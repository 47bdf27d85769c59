import json
import re
from fractions import Fraction

import av
import pytest
from av.stream import Disposition

from grounding_core.errors import InputError
from grounding_core.media.subtitles import read_subtitles, tidy_cues
from grounding_core.records import Cue
from tests.grounding_core.clock_videos import write_clock
from tests.shared import shared

CUES = (Cue(0.5, 1.25, "Où est le café?"), Cue(1.5, 2.5, "Salt & pepper, 42"))
SRT = (
    "1\n00:00:00,500 --> 00:00:01,250\n{\\an8}<i>Où est</i>\nle café?\n\n"
    "2\n00:00:01,500 --> 00:00:02,500\nSalt & pepper,\n42\n"
)
FORMATS = {
    "srt": SRT,
    "srt without indexes": re.sub(r"(?m)^[12]\n", "", SRT),
    "vtt": """WEBVTT

NOTE not spoken

first
00:00.500 --> 00:01.250 align:start
<v Ann>Où est <c.loud>le</c> café?

00:01.500 --> 00:02.500
Salt &amp; pepper,

42
""",
    "ass": r"""[Script Info]
[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:01.50,0:00:02.50,Default,,0,0,0,,Salt & pepper, 42
Dialogue: 1,0:00:01.50,0:00:02.50,Default,,0,0,0,,{\bord2}Salt & pepper, 42
Comment: 0,0:00:00.00,0:00:01.00,Default,,0,0,0,,not spoken
Dialogue: 0,0:00:00.00,0:00:01.00,Default,,0,0,0,,{\p1}m 0 0 l 9 9
Dialogue: 0,0:00:00.50,0:00:01.25,Default,,0,0,0,,{\i1}Où est\Nle café?
""",
    "whisper": json.dumps({"segments": [{"start": c.start, "end": c.end, "text": f" {c.text}"} for c in CUES]}),
    "pipeline": json.dumps({"chunks": [{"timestamp": [c.start, c.end], "text": c.text} for c in CUES]}),
    "whisper.cpp": json.dumps(
        {"transcription": [{"timestamps": {"from": f"00:00:0{c.start}", "to": c.end}, "text": c.text} for c in CUES]}
    ),
    "youtube": json.dumps([{"start": c.start, "duration": c.end - c.start, "text": c.text} for c in CUES]),
}


def read(folder, text, encoding="utf-8"):
    (folder / "talk.srt").write_bytes(text.encode(encoding))
    return read_subtitles(folder / "talk.srt")


def srt(*texts):
    return "".join(f"{n + 1}\n00:00:{n:02},000 --> 00:00:{n + 1:02},000\n{text}\n\n" for n, text in enumerate(texts))


def real(name):
    return read_subtitles(shared(f"data/subtitles/{name}"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("name", FORMATS)
def test_formats_and_encodings(tmp_path, name, encoding):
    assert read(tmp_path, FORMATS[name], encoding) == CUES
    assert read(tmp_path, "\r\n" + FORMATS[name].replace("\n", " \r\n"), encoding) == CUES


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("windows-1252.srt", 1332),
        ("whisper_smartphone.mp3.words.json", 36),
        ("youtube_transcript_api_hindi.json", 491),
        ("captions_with_bom.vtt", 4),
        ("ttml_example_apple.ass", 38),
    ],
)
def test_real_files(name, count):
    assert len(real(name)) == count


def test_real_encodings():
    assert real("bom-utf-16-le.srt") == real("bom-utf-8.srt") == real("no-indexes.srt")
    assert real("windows-1252.srt")[1].text == "CE FILM RELATE DES ÉVÉNEMENTS QUI ONT EXISTÉ."


def test_youtube_words_come_once_and_at_their_time():
    cues = real("youtube_auto_macbook.en.vtt")
    text = shared("data/subtitles/youtube_auto_macbook.en.vtt").read_text()
    timed_words = re.findall(r"<00:(\d\d):([\d.]+)><c> (.*?)</c>", text)
    later_words = [(cue, word) for cue in cues for word in cue.text.split()[1:]]
    assert sum(len(cue.text.split()) for cue in cues) == len(timed_words) + len(cues) == 2905
    for (cue, word), (minutes, seconds, timed_word) in zip(later_words, timed_words, strict=True):
        assert word == timed_word and cue.start <= round(60 * int(minutes) + float(seconds), 3) <= cue.end
    assert [cue.text for cue in real("youtube_dl.vtt")] == ["yeah", "what", "this will happen is I'm telling"]


def test_rolling_captions_keep_what_was_really_said_twice(tmp_path):
    rolling = srt("go", "go", "go\ngo", "go", "go\nstop", "stop", "stop", "stop")
    assert [(cue.start, cue.text) for cue in read(tmp_path, rolling)] == [
        (0, "go"),
        (2, "go"),
        (4, "stop"),
        (6, "stop"),
    ]


def test_ordinary_repeats_stay(tmp_path):
    assert len(read(tmp_path, srt("No.", "No.", "No.", "Why\nnot?"))) == 4


@pytest.mark.parametrize(
    "text", ["File --> Save", "a <div> holds {x}", "1 < 2 > 0", "C:\\new", "R&D ?a=1&copy=2", "1984"]
)
def test_speech_that_looks_like_markup_stays(tmp_path, text):
    for subtitles in srt(text, text), "WEBVTT\n\n" + srt(text, text).replace(",000", ".000"):
        assert [cue.text for cue in read(tmp_path, subtitles)] == [text, text]


def test_untimed_vtt_text_joins_the_cue_before(tmp_path):
    text = "WEBVTT\n\n00:01.000 --> 00:02.000\na\n\nb\nc\n00:03.000 --> 00:04.000\nd"
    assert read(tmp_path, text) == (Cue(1, 2, "a b c"), Cue(3, 4, "d"))


def test_text_before_the_first_cue_is_not_dropped_silently(tmp_path, caplog):
    assert read(tmp_path, "Lesson one\n\n" + SRT) == CUES
    assert "Lesson one" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SRT.replace("00:00:02,500", "soon"), ":7: cannot read the times"),
        (SRT.replace("00:00:00,500", "00:00:00"), ":2: cannot read the times"),
        (FORMATS["vtt"].replace("00:01.500", "00:61.500"), ":9: cannot read the times"),
        (FORMATS["ass"].replace("0:00:00.50", "half"), ":8: cannot read the times"),
        ('[\n{"text": "a", "start": 1', ":2: not valid JSON"),
        ('[{"text": "a", "start": "soon"}]', ": cue 1: start: 'soon' is not a time"),
        ('[{"line": "a", "start": 1}]', ": cue 1: text is missing"),
        ('[{"text": "a"}]', ": no cue has a time"),
        ('{"text": "a"}', ": JSON subtitles must be a list"),
        ("WEBVTT\n", ": the subtitles have no text"),
        (srt("", ""), ": the subtitles have no text"),
        ("Just a transcript.", ": not subtitles"),
        ("", ": not subtitles"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"talk.srt{cause}[^\n]*$"):
        read(tmp_path, text)


def test_real_file_that_is_not_subtitles():
    with pytest.raises(InputError, match=r"not_really\.srt: not subtitles[^\n]*$"):
        real("not_really.srt")


@pytest.mark.parametrize("start", [0, 2000])
def test_track_inside_a_video_counts_from_the_first_frame(tmp_path, start):
    (tmp_path / "forced.srt").write_text(srt("Bonjour"))
    (tmp_path / "full.srt").write_text(SRT, encoding="utf-8")

    def add_tracks(container):
        packets = []
        for name, disposition in ("forced.srt", Disposition.forced), ("full.srt", Disposition(0)):
            with av.open(str(tmp_path / name)) as source:
                track = container.add_stream_from_template(source.streams[0])
                track.disposition = disposition
                for packet in [packet for packet in source.demux() if packet.size]:
                    packet.stream, packet.pts, packet.dts = track, packet.pts + start, packet.dts + start
                    packets.append(packet)
        return lambda: container.mux(packets)

    path = write_clock(tmp_path / "talk.mkv", milliseconds=range(start, start + 3000, 100), before=add_tracks)
    assert read_subtitles(path) == CUES


def test_track_inside_an_mp4(tmp_path):
    def add_track(container):
        track = container.add_stream("mov_text")
        track.time_base = track.codec_context.time_base = Fraction(1, 1000)
        track.codec_context.subtitle_header = b"[Script Info]\n"
        packets = [av.Packet(len(cue.text.encode()).to_bytes(2, "big") + cue.text.encode()) for cue in CUES]
        for packet, cue in zip(packets, CUES, strict=True):
            packet.stream, packet.time_base = track, Fraction(1, 1000)
            packet.pts = packet.dts = int(cue.start * 1000)
            packet.duration = int((cue.end - cue.start) * 1000)
        return lambda: container.mux(packets)

    assert read_subtitles(write_clock(tmp_path / "talk.mp4", before=add_track)) == CUES


def test_video_without_a_track(tmp_path):
    with pytest.raises(InputError, match=r"talk\.mp4: has no subtitle track"):
        read_subtitles(write_clock(tmp_path / "talk.mp4"))


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ([(5, 9, "b"), (7, 8, " "), (0, 6, "a")], [(0, 6, "a"), (5, 9, "b")]),
        ([(0, 1, "a"), (None, None, "b"), (3, 4, "c")], [(0, 1, "a"), (1, 3, "b"), (3, 4, "c")]),
        ([(0, None, "a"), (None, 4, "bbb")], [(0, 1, "a"), (1, 4, "bbb")]),
        ([(None, 5, "a" * 15), (6, None, "b" * 30)], [(4, 5, "a" * 15), (6, 8, "b" * 30)]),
        ([(0, 1, "a"), (3, 2, "swapped")], [(0, 1, "a"), (2, 3, "swapped")]),
        ([(8, 9, "a"), (9, 2, "b"), (12, 13, "c")], [(8, 9, "a"), (9, 12, "b"), (12, 13, "c")]),
        ([(-1, 2, "a")], [(0, 2, "a")]),
        ([], []),
    ],
)
def test_tidy_cues(raw, expected):
    assert tidy_cues(raw) == tuple(Cue(*cue) for cue in expected)


def test_real_faulty_transcripts_keep_every_sentence_in_order():
    videos = [video for path in shared("data/pstuts").glob("*.json") for video in json.loads(path.read_text())]
    faulty = [video["transcripts"] for video in videos if video["video_id"] in (4255, 19164)]
    assert len(faulty) == 2
    for sentences in faulty:
        cues = tidy_cues((sentence["begin"], sentence["end"], sentence["sent"]) for sentence in sentences)
        assert [cue.text.split() for cue in cues] == [sentence["sent"].split() for sentence in sentences]
        assert all(0 <= cue.end - cue.start < 30 for cue in cues)
