import shutil
import sys

import av
import numpy as np
import pytest

from grounding_core.asking import Asking
from grounding_core.datasets import Dataset
from grounding_core.errors import InputError
from grounding_core.evaluation import write_results
from grounding_core.media.video import probe_video, read_frames
from grounding_core.records import Cue, Question, Record
from grounding_core.showing.finding import Finding, Showable
from tests.grounding_core.clock_videos import shown_number, write_clock

HOSTILE = "</h2><script>window.hacked = 1</script><img src=x onerror='window.hacked = 1'> \x1b[2J {{ 1 }}"
SPAN = Finding(
    query=HOSTILE,
    confidence=0.9,
    spans=[(1.0, 2.0), (2.5, 3.0)],
    cells=[(0, 1, 0.0), (1, 2, 0.99), (2, 3, 0.5)],
    cues=[Cue(0, 1, "before"), Cue(1, 2, HOSTILE), Cue(2, 3, "after")],
    answer_cues=range(1, 2),
)
CHOICE = Finding(query="Which?", confidence=0.8, options=[(HOSTILE, 0.2), ("salt", 0.8)])


class Shown(Showable):
    def __init__(self, finding):
        self.finding = lambda: finding


def test_the_terminal_gets_times_a_timeline_and_no_control_characters():
    query, best, other, curve, marks, *text = str(Shown(SPAN)).splitlines()
    assert (best, other) == ("  0:01.0 to 0:02.0  (confidence 90%)", "  also 0:02.5 to 0:03.0")
    assert curve.split()[1] == "▁" * 20 + "█" * 20 + "▅" * 20 and marks.index("^") == curve.index("█")
    assert "\x1b" not in query + "".join(text) and "hacked" in text[0]
    assert str(Shown(CHOICE)).splitlines()[-1] == "  >  80%  salt"


def test_it_keeps_asking_at_a_terminal(monkeypatch, capsys, tmp_path):
    def answer(line):
        if line == "bad":
            raise InputError("not that")
        return Shown(CHOICE)

    lines, asking = iter(["one", "bad", "two", "", "never"]), Asking(report=tmp_path / "all.html")
    with pytest.raises(InputError, match="no questions"):
        asking.check_outputs([], None)
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda prompt: next(lines))
    asking.check_outputs([], None)
    asking.show([], answer, "title", None)
    printed = capsys.readouterr()
    assert printed.out.count("salt") == asking.report.read_text().count("salt") == 2 and "not that" in printed.err


def beep_in_the_second_second(container):
    stream = container.add_stream("pcm_s16le", 8000, layout="mono")

    def write():
        times = np.arange(24_000)[None] / 8000
        frame = av.AudioFrame.from_ndarray(
            (2e4 * np.sin(3000 * times) * (times // 1 == 1)).astype(np.int16), "s16", "mono"
        )
        frame.sample_rate, frame.pts = 8000, 5 * 8000
        container.mux(stream.encode(frame))

    return write


def test_a_clip_has_the_answers_frames_and_sound(tmp_path):
    video = write_clock(tmp_path / "late.mkv", milliseconds=range(5000, 8000, 100), before=beep_in_the_second_second)
    asking, finding = (
        Asking(clip=tmp_path / "clip.mp4"),
        Finding(query="q", confidence=1, spans=[(0.5, 2.0)], cells=SPAN.cells),
    )
    asking.check_outputs(["grounding"], video)
    asking.show([Shown(finding)], None, "", video)
    assert probe_video(asking.clip).duration == pytest.approx(1.5)
    assert [shown_number(frame) for frame in read_frames(asking.clip, [0, 1.4])] == [5, 19]
    with av.open(asking.clip) as clip:
        loudness = np.abs(np.concatenate([frame.to_ndarray()[0] for frame in clip.decode(audio=0)]))
    assert np.flatnonzero(loudness > 0.2)[[0, -1]] / 48_000 == pytest.approx([0.5, 1.5], abs=0.03)


def test_no_output_replaces_an_input(tmp_path):
    video = write_clock(tmp_path / "video.mp4")
    refused = {
        "exists": Asking(clip=video),
        "must end in .html": Asking(report=video),
        "folder": Asking(report=video / "a.html"),
    }
    for cause, asking in refused.items():
        with pytest.raises(InputError, match=cause):
            asking.check_outputs(["grounding"], video)


@pytest.fixture(scope="module")
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=chromium, args=quiet).new_page(offline=True)


def test_the_answers_page_seeks_and_keeps_text_as_text(page, tmp_path):
    report = tmp_path / "report.html"
    Asking(report=report).show([Shown(SPAN), Shown(CHOICE)], None, HOSTILE, write_clock(tmp_path / "video.mp4"))
    page.goto(report.as_uri())
    page.wait_for_function("video.readyState >= 2")
    assert page.evaluate("video.duration") == pytest.approx(3, abs=0.1)
    for target, seconds in (("button >> nth=1", 2.5), ("mark", 1), ("svg", 1.5)):
        page.click(target)
        assert page.evaluate("video.currentTime") == pytest.approx(seconds, abs=0.02)
    assert page.text_content("h2") == page.text_content("mark") == HOSTILE and page.evaluate("window.hacked") is None
    assert "salt" in page.text_content(".chosen")


def test_the_evaluation_page(page, tmp_path):
    questions = (
        Question("good", "fine", ((0, 4),)),
        Question("bad", HOSTILE, ((60, 70),)),
        Question("wrong", "Which?", options=("salt", HOSTILE), answer_index=0),
    )
    rows = [{"id": "good", "interval": [0, 4]}, {"id": "bad", "interval": [1, 2]}, {"id": "wrong", "answer_index": 1}]
    write_results(tmp_path, Dataset({"test": [Record(HOSTILE, questions, duration=80)]}, ""), {"test": rows})
    page.goto((tmp_path / "report.html").as_uri())
    metrics, histogram, spans, choices = page.locator("table").all_text_contents()
    assert "mIoU50.00" in metrics and histogram.split("\n\n")[0].strip().startswith("0.0 to 0.11")
    assert HOSTILE in spans and "1:00.0 to 1:10.0" in spans and "0:01.0 to 0:02.0" in spans and "fine" not in spans
    assert HOSTILE in choices and page.evaluate("window.hacked") is None
