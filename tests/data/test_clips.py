import json

import numpy as np
import pytest

from grounding_core.datasets import DataSettings, load_dataset
from grounding_core.errors import InputError
from grounding_core.media.video import read_frames
from grounding_data import clips
from grounding_data.captions import read_captions
from tests.grounding_core.clock_videos import shown_number, write_clock

COUNT = 16


def write_clips(folder, captions=4):
    """Clip n lasts one, two or three seconds, and its frames show the numbers from 10 n."""
    for n in range(COUNT):
        write_clock(folder / f"{n}.mp4", milliseconds=range(0, 1000 + n % 3 * 1000, 500), first_number=10 * n)
        (folder / f"{n}.txt").write_text("".join(f"clip {n} take {take}\n" for take in range(captions)))
    return folder


def clip_of(caption):
    return int(caption.split()[1])


@pytest.fixture(autouse=True)
def few_videos(monkeypatch):
    monkeypatch.setattr(clips, "TRAINING_VIDEOS", 20)
    monkeypatch.setattr(clips, "HELD_OUT_VIDEOS", 5)


def test_the_labels_are_true_and_the_splits_are_apart(tmp_path):
    splits = load_dataset(DataSettings(data=str(write_clips(tmp_path))), "video").splits
    texts, orders, pictures = {}, {}, {}
    for split in ("train", "validation", "test", "new-clips"):
        for record in splits[split]:
            shown = {}
            for question in (q for q in record.questions if not q.options):
                ((start, end),) = question.spans
                first, last = read_frames(record.video_path, [start, end - 0.25])
                assert shown_number(first) == 10 * clip_of(question.query) == shown_number(last) // 10 * 10
                np.testing.assert_array_equal(pictures.setdefault(clip_of(question.query), last), last)
                shown[start] = clip_of(question.query)
            assert max(q.spans[0][1] for q in record.questions if q.spans) == record.video.duration
            for question in (q for q in record.questions if q.options):
                happens = [clip_of(option) in shown.values() for option in question.options]
                assert happens == [index == question.answer_index for index in range(4)]
            assert orders.setdefault(tuple(shown[start] for start in sorted(shown)), split) == split
            assert all(texts.setdefault(x, split) == split for q in record.questions for x in q.options or [q.query])
    seen, new = ({clip_of(text) for text in texts if texts[text] == split} for split in ("train", "new-clips"))
    assert not seen & new and len(seen | new) == COUNT

    test, control = (
        {q.id.removeprefix("shuffled-"): q for r in splits[x] for q in r.questions} for x in ("test", "shuffled")
    )
    assert all((q.spans, q.answer_index) == (control[id].spans, control[id].answer_index) for id, q in test.items())
    assert np.mean([q.query == control[id].query for id, q in test.items() if q.spans]) < 0.3


def test_clips_with_one_caption_are_tested_on_new_clips():
    pools = clips.split_captions({n: [str(n)] for n in range(120)})
    assert {split: len(pool) for split, pool in pools.items()} == {"train": 100, "validation": 10, "test": 10}
    assert len({clip for pool in pools.values() for clip in pool}) == 120


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("captions.json", json.dumps({"a.mp4": ["Café.", "CAFÉ", "Tea"], "b": "Milk"})),
        ("Metadata.csv", "File_Name;Text\r\nin/a.mp4;Café.\r\n\r\nin\\a.mp4;Tea\r\n./in/b.MOV;Milk\r\n"),
        ("in/a.txt", "Café.\r\n\r\n Tea\r\n"),
    ],
)
def test_each_way_to_write_captions(name, content, tmp_path):
    (tmp_path / "in").mkdir()
    for file, text in {"in/a.mp4": "", "in/b.MOV": "", "in/b.txt": "Milk", name: content}.items():
        (tmp_path / file).write_bytes(text.encode("utf-16"))
    assert read_captions(tmp_path) == {tmp_path / "in/a.mp4": ["Café.", "Tea"], tmp_path / "in/b.MOV": ["Milk"]}


def test_mistakes_are_named(tmp_path, caplog):
    (tmp_path / "a.mp4").touch()
    with pytest.raises(InputError, match="has 0 captioned clips, and needs 14"):
        clips.clips_source(tmp_path)
    assert "Left out 1 clips" in caplog.text
    for content, cause in [('{"b.mp4": "x"}', "b.mp4 names no clips"), ("[1]", "not JSON of the form")]:
        (tmp_path / "captions.json").write_text(content)
        with pytest.raises(InputError, match=cause):
            read_captions(tmp_path)


def test_a_gif_is_a_clip_unless_it_previews_another(tmp_path):
    for name in ("a.mp4", "a.gif", "b.gif"):
        (tmp_path / name).touch()
    (tmp_path / "captions.json").write_text(json.dumps({"a": "A\u00a0dog.", "b": "A cat."}))
    assert read_captions(tmp_path) == {tmp_path / "a.mp4": ["A dog."], tmp_path / "b.gif": ["A cat."]}
