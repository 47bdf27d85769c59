"""Building, caching and checking, on a user's JSONL."""

import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from grounding_core.datasets import DataSettings, load_dataset
from grounding_core.errors import InputError
from grounding_core.records import Cue, VideoInfo
from tests.data.files import write, write_features, write_subtitles, write_video


def line(name, **fields):
    return {"query": f"about {name}", "spans": [[0.1, 1 / 3]], "subtitles_path": f"{name}.srt", **fields}


def lessons(folder, count, name="data.jsonl"):
    for number in range(count):
        write_subtitles(folder / f"{number}.srt", f"lesson {number}")
    return write(folder / name, [line(number) for number in range(count) for _ in range(2)])


def load(path, media="subtitles", allow_missing=False, **options):
    return load_dataset(DataSettings(data=str(path), allow_missing=allow_missing), media, **options)


def keys(records):
    return [record.key for record in records]


def test_records_come_back_exact_and_in_order_with_nothing_printed(tmp_path, capfd):
    dataset = load(lessons(tmp_path, 12))
    train = dataset.splits["train"]
    assert keys(train) == [f"{number}.srt" for number in range(12)]
    assert train[-1].cues == (Cue(1.0, 2.5, "lesson 11"),)
    assert [question.spans for question in train[0].questions] == [((0.1, 1 / 3),)] * 2
    assert train[1:3] == [train[1], train[2]]
    assert (dataset.left_out, dataset.feature_width) == ({}, None)
    assert capfd.readouterr() == ("", "")


def test_splits_can_be_read_by_threads_and_sent_to_workers(tmp_path):
    train = load(lessons(tmp_path, 12)).splits["train"]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(train.__getitem__, list(range(12)) * 20)) == list(train) * 20
    assert list(pickle.loads(pickle.dumps(train))) == list(train)


def test_a_cached_dataset_opens_no_media(tmp_path, monkeypatch):
    path = lessons(tmp_path, 2)
    first = load(path)
    monkeypatch.setattr("grounding_data.prepare.inspect", None)
    second = load(path)
    assert (second.fingerprint, list(second.splits["train"])) == (first.fingerprint, list(first.splits["train"]))


def test_the_fingerprint_follows_content_and_not_times_or_places(tmp_path):
    folder = tmp_path / "here"
    write_subtitles(folder / "a.srt")
    write_features(folder / "a.npy")
    path = write(folder / "data.jsonl", [line("a", features_path="a.npy")])
    seen = [load(path).fingerprint]
    for file in folder.iterdir():
        os.utime(file, (1, 1))
    assert load(path).fingerprint == seen[0]
    assert load(shutil.copytree(folder, tmp_path / "there") / "data.jsonl").fingerprint == seen[0]

    write_subtitles(folder / "a.srt", "howdy")
    assert load(path).splits["train"][0].cues[0].text == "howdy"
    seen.append(load(path).fingerprint)
    write_features(folder / "a.npy", value=1.0)
    seen.append(load(path).fingerprint)
    write(path, [line("a", features_path="a.npy", spans=[[0, 1]])])
    assert len({*seen, load(path).fingerprint}) == 4


def test_videos_are_measured_again_when_they_change(tmp_path):
    path = write(tmp_path / "data.jsonl", [line("a", video_path="a.mp4", duration=99)])
    for seconds in (1, 2):
        write_video(tmp_path / "a.mp4", seconds)
        assert load(path, "video").splits["train"][0].video == VideoInfo(seconds, 32, 48)


def test_named_splits_and_a_validation_file(tmp_path):
    validation = lessons(tmp_path, 3, "validation.jsonl")
    path = write(tmp_path / "data.jsonl", [line(0), line(0, split="train"), line(1, split="test")])
    splits = load(path, validation=validation, hold_out=True).splits
    counts = {split: [len(record.questions) for record in records] for split, records in splits.items()}
    assert counts == {"train": [2], "test": [1], "validation": [2, 2, 2]}
    assert list(load(path, splits=["test", "validation"]).splits) == ["test"]
    with pytest.raises(InputError, match="has no split validation, only train, test"):
        load(path, splits=["validation"])


def test_a_tenth_of_whole_videos_is_held_out_whatever_the_order(tmp_path):
    path = lessons(tmp_path, 30)
    splits = load(path, hold_out=True).splits
    assert (len(splits["train"]), len(splits["validation"])) == (27, 3)
    assert len({*keys(splits["train"]), *keys(splits["validation"])}) == 30
    path.write_text("\n".join(reversed(path.read_text().splitlines())))
    again = load(path, hold_out=True, splits=["validation"]).splits["validation"]
    assert set(keys(again)) == set(keys(splits["validation"]))


def test_nothing_is_held_out_of_few_videos_even_under_many_keys(tmp_path):
    lessons(tmp_path, 9)
    path = write(tmp_path / "data.jsonl", [line(number % 9, video_key=f"key{number}") for number in range(40)])
    assert list(load(path, hold_out=True).splits) == ["train"]


def test_missing_and_unreadable_files_are_reported_together(tmp_path):
    write_video(tmp_path / "good.mp4")
    write(tmp_path / "broken.mp4", "not a video")
    splits = {"good": "train", "gone": "train", "broken": "test", "lost": "test"}
    path = write(tmp_path / "data.jsonl", [line(n, video_path=f"{n}.mp4", split=s) for n, s in splits.items()])
    with pytest.raises(InputError, match=r"(?s)3 files.*--allow-missing.*broken\.mp4.*gone\.mp4.*lost\.mp4"):
        load(path, "video")
    with pytest.raises(InputError, match=r"^\S*broken\.mp4: .*$"):
        load(path, "video", allow_missing=True)

    (tmp_path / "broken.mp4").unlink()
    dataset = load(path, "video", allow_missing=True)
    assert {split: keys(records) for split, records in dataset.splits.items()} == {"train": ["good.mp4"]}
    assert dataset.left_out == {"train": 1, "test": 2}
    with pytest.raises(InputError, match="2 files are missing"):
        load(path, "video", allow_missing=True, splits=["test"])


def test_a_record_without_the_needed_kind_of_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no video_path"):
        load(lessons(tmp_path, 1), "video")


@pytest.mark.parametrize(
    ("other", "message"),
    [("wide.npy", r"a\.npy has width 4, .*wide\.npy has width 8"), (None, "b.srt has none"), ("nan.npy", "NaN")],
)
def test_features_must_agree(tmp_path, other, message):
    write_subtitles(tmp_path / "a.srt")
    write_subtitles(tmp_path / "b.srt")
    write_features(tmp_path / "a.npy")
    write_features(tmp_path / "wide.npy", width=8)
    write_features(tmp_path / "nan.npy", value=float("nan"))
    path = write(
        tmp_path / "data.jsonl", [line("a", features_path="a.npy"), line("b", features_path=other, split="test")]
    )
    assert load(path, splits=["train"]).feature_width == 4
    with pytest.raises(InputError, match=message):
        load(path)


def test_half_a_character_is_refused(tmp_path):
    write_subtitles(tmp_path / "a.srt")
    with pytest.raises(InputError, match=r"a\.srt: .*not valid Unicode"):
        load(write(tmp_path / "data.jsonl", [line("a", query="cut \ud83d")]))


def test_an_unknown_name_lists_the_datasets():
    with pytest.raises(InputError, match=r"tutorialqa: neither a file nor .*tutorialvqa"):
        load("tutorialqa")


BUILD_OFFLINE = """
import sys
from tensorflow_datasets.core.utils import gcs_utils
from grounding_core.datasets import DataSettings, load_dataset

gcs_utils.gcs_path = gcs_utils.gcs_dataset_info_files = gcs_utils.is_dataset_on_gcs = None
dataset = load_dataset(DataSettings(data=sys.argv[1]), "subtitles")
assert "tensorflow" not in sys.modules
print(dataset.fingerprint, len(list(dataset.splits["train"])))
"""


def test_two_processes_build_at_once_without_tensorflow_or_cloud_storage(tmp_path):
    command = [sys.executable, "-c", BUILD_OFFLINE, lessons(tmp_path, 50)]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) for _ in range(2)]
    outputs = [process.communicate()[0].decode() for process in processes]
    assert outputs == [f"{load(command[-1]).fingerprint} 50\n"] * 2


def test_times_past_the_end_are_counted_and_refused_if_most_are(tmp_path):
    write_subtitles(tmp_path / "0.srt", "lesson")
    late = line(0, spans=[[1200, 2400]])
    with pytest.raises(InputError, match=r"2 of 3 questions have a span that starts after the subtitles end.*seconds"):
        load(write(tmp_path / "milliseconds.jsonl", [line(0), late, late]))
    with mock.patch("grounding_data.prepare.logger") as logger:
        assert len(load(write(tmp_path / "slip.jsonl", [line(0), line(0), late])).splits["train"][0].questions) == 3
    assert "1 of 3 questions" in logger.warning.call_args.args[0]


@pytest.mark.parametrize("media", ["subtitles", "video and subtitles"])
@pytest.mark.parametrize("name", ["a.srt", "a.SRT", "a.de.srt"])
def test_subtitles_are_found_beside_their_video(tmp_path, media, name):
    write_video(tmp_path / "a.mp4")
    write_subtitles(tmp_path / name, "beside")
    path = write(tmp_path / "data.jsonl", [line("a", subtitles_path=None, video_path="a.mp4")])
    assert load(path, media).splits["train"][0].cues[0].text == "beside"


def test_a_lesson_is_held_out_whole_also_where_only_some_lines_name_its_video(tmp_path):
    lessons(tmp_path, 20)
    lines = [line(number, video_path=video) for number in range(20) for video in (None, f"{number}.mp4")]
    splits = load(write(tmp_path / "mixed.jsonl", lines), hold_out=True).splits
    train, validation = ({record.subtitles_path for record in splits[name]} for name in ("train", "validation"))
    assert (len(train), len(validation)) == (18, 2)
