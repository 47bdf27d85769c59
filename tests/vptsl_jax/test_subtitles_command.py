import os
import subprocess
import sys

import av
import pytest

from tests.grounding_core.clock_videos import write_clock
from tests.shared import shared
from tests.vptsl_jax.tiny import write_srt


def test_real_files(vptsl, refusal):
    def cues(name):
        return vptsl("subtitles", shared("data/subtitles") / name, "--json")

    assert 2800 < sum(len(cue["text"].split()) for cue in cues("youtube_auto_macbook.en.vtt")) < 3000
    french = cues("windows-1252.srt")
    assert len(french) == 1332 and set(french[0]) == {"start", "end", "text"}
    assert any("été" in cue["text"] for cue in french)
    assert cues("bom-utf-16-le.srt") == cues("bom-utf-8.srt") != []
    assert len(cues("whisper_smartphone.mp3.words.json")) == 36
    assert len(cues("youtube_transcript_api_hindi.json")) == 491
    assert "not_really.srt" in refusal("subtitles", shared("data/subtitles/not_really.srt"))


def test_an_ascii_terminal(tmp_path):
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": ""}
    script = "import sys; from vptsl_jax.cli import main; main(['--help']); main(['subtitles', sys.argv[1]])"
    command = [sys.executable, "-c", script, write_srt(tmp_path / "été.srt", ["Un été"])]
    printed = subprocess.run(command, env=os.environ | ascii_locale, capture_output=True, check=True).stdout
    assert printed.endswith(rb"0:00.0 to 0:02.0  Un \xe9t\xe9" + b"\n")


@pytest.mark.parametrize(
    ("beside", "read"),
    [
        (["a [1].info.json", "a [1].part2.srt", "a 1.srt"], "inside"),
        (["a [1].pt-BR.srt"], "a [1].pt-BR.srt"),
        (["a [1].de.srt", "a [1].en.srt"], "a [1].en.srt"),
        (["a [1].en.srt", "a [1].srt"], "a [1].srt"),
    ],
)
def test_a_videos_subtitles_lie_beside_it_or_inside_it(vptsl, refusal, tmp_path, beside, read):
    def add_track(container):
        with av.open(str(write_srt(tmp_path / "track.srt", ["inside"]))) as source:
            packet = next(source.demux())
            packet.stream = container.add_stream_from_template(source.streams[0])
        return lambda: container.mux(packet)

    for name in beside:
        write_srt(tmp_path / name, [name])
    assert "a [1].mkv: no such file" in refusal("subtitles", tmp_path / "a [1].mkv")
    video = write_clock(tmp_path / "a [1].mkv", before=add_track)
    assert vptsl("subtitles", video, "--json") == [{"start": 0, "end": 2, "text": read}]
