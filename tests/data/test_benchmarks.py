"""Each benchmark's reader, on its real files or on small ones in its layout."""

import dataclasses
import json

import pyarrow.parquet
import pytest

from grounding_core.datasets import DataSettings, dataset_protocol, load_dataset, read_labels
from grounding_core.errors import InputError
from grounding_core.records import Cue, Question
from grounding_data.registry import BENCHMARKS
from tests.data.files import write, write_features, write_subtitles, write_video
from tests.shared import shared


def questions(labels, split=None, data_dir=None):
    return [question for record in read_labels(str(labels), split, data_dir)[0] for question in record.questions]


def real(name, split):
    return questions(name, split, shared("data"))


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("medvidqa", {"train": 2710, "validation": 145, "test": 155}),
        ("tutorialvqa-official", {"train": 3718 - 2, "validation": 1238, "test": 1239}),
        ("tutorialvqa", {"train": 4372 - 2, "validation": 969, "test": 854}),
        ("pstuts", {"train": 12874, "validation": 2524, "test": 2370}),
        ("charades-sta", {"train": 12408, "test": 3720}),
        ("activitynet", {"test": 17031}),
        ("qvhighlights", {"validation": 1550}),
        ("nextqa", {"validation": 4996}),
        ("nextgqa", {"validation": 3358}),
        ("longvideobench", {"validation": 1337}),
        ("mlvu", {"validation": 355 + 206 + 259}),
    ],
)
def test_real_counts(name, counts):
    assert {split: len(real(name, split)) for split in counts} == counts


@pytest.mark.parametrize(
    ("file", "name", "split"),
    [
        ("medvidqa/val.json", "medvidqa", "validation"),
        ("tutorialvqa/dev.json", "tutorialvqa-official", "validation"),
        ("pstuts/dev.json", "pstuts", "validation"),
        ("charades_sta/charades_sta_test.txt", "charades-sta", "test"),
        ("activitynet/val_2.json", "activitynet", "test"),
        ("nextgqa/val.csv", "nextgqa", "validation"),
        ("longvideobench/lvb_val.json", "longvideobench", "validation"),
    ],
)
def test_real_label_files_are_recognised(file, name, split):
    assert read_labels(str(shared("data") / file)) == read_labels(name, split, shared("data"))


def test_tutorialvqa_by_video_shares_no_video_and_says_what_it_leaves_out(caplog):
    dataset = load_dataset(DataSettings(data="tutorialvqa", data_dir=shared("data")), "subtitles")
    records = {record.key: record for split in dataset.splits.values() for record in split}
    assert [len(split) for split in dataset.splits.values()] == [54, 11, 11]
    assert len(records) == 76
    assert "left out 2 blank questions" in caplog.text
    assert (len(records["4255"].cues), len(records["19164"].cues)) == (186, 51)
    assert all(start < end for record in records.values() for q in record.questions for start, end in q.spans)

    first = next(question for question in records["19194"].questions if question.id == "dev_0")
    assert first.spans == ((records["19194"].cues[4].start, records["19194"].cues[14].end),)


def test_mlvu_keeps_the_questions_that_no_option_answers(caplog):
    assert sum(question.answer_index < 0 for question in real("mlvu", "validation")) == 2
    assert "2 answers are not among their options" in caplog.text
    assert "3 of the 7 tasks" in caplog.text


def test_mlvu_skips_free_text_tasks_and_keeps_tasks_videos_apart(tmp_path):
    item = {"video": "a.mp4", "duration": 9, "question": "How many?", "answer": "2"}
    for seconds, task in enumerate(["2_needle", "4_count"], 1):
        write(tmp_path / f"mlvu/{task}.json", [{**item, "candidates": ["1", "2"], "question_type": task}])
        write_video(tmp_path / f"mlvu/videos/{task}/a.mp4", seconds)
    write(tmp_path / "mlvu/9_summary.json", [{**item, "question_type": "summary"}])
    dataset = load_dataset(DataSettings(data="mlvu", data_dir=tmp_path), "video")
    found = [(record.video.duration, record.questions[0].categories) for record in dataset.splits["validation"]]
    assert found == [(1, {"task": ("2_needle",)}), (2, {"task": ("4_count",)})]
    assert dataset.protocol.average_over == "task"


MEDVIDQA = {"question": "How?", "answer_start_second": 1, "answer_end_second": 2, "video_length": 9, "video_id": "-a"}


def test_medvidqa_with_a_folder_of_subtitles(tmp_path):
    write(tmp_path / "medvidqa/test.json", [{**MEDVIDQA, "sample_id": 7.0}])
    settings = DataSettings(data="medvidqa", data_dir=tmp_path)
    with pytest.raises(InputError, match=r"medvidqa lacks train\.json, val\.json\. Put "):
        load_dataset(settings, "subtitles")
    with pytest.raises(InputError, match=r"medvidqa/subtitles/-a\.srt: no such file\. Put "):
        load_dataset(settings, "subtitles", splits=["test"])
    write_subtitles(tmp_path / "medvidqa/subtitles/-a.en.srt")
    dataset = load_dataset(settings, "subtitles", splits=["test"])
    (record,) = dataset.splits["test"]
    assert (record.questions, record.cues) == ((Question("7", "How?", ((1, 2),)),), (Cue(1, 2.5, "hello"),))
    assert dataset.feature_width is None


def test_medvidqa_in_the_vptsl_authors_layout(tmp_path):
    subtitles = [{"text": "one", "start": 0.5, "duration": 3}, {"text": "two", "start": 2, "duration": 3}]
    write(tmp_path / "medvidqa/text/test.json", [{**MEDVIDQA, "video_sub_title": subtitles}] * 2)
    write_features(tmp_path / "medvidqa/features/-a.npy", width=6)
    dataset = load_dataset(DataSettings(data="medvidqa", data_dir=tmp_path), "subtitles", splits=["test"])
    (record,) = dataset.splits["test"]
    assert [(cue.start, cue.text) for cue in record.cues] == [(0.5, "one"), (2, "two")]
    assert (len(record.questions), record.cues[-1].end, dataset.feature_width) == (2, 5, 6)


def test_timelens_finds_videos_of_any_container_at_any_depth(tmp_path):
    video = {"duration": 9, "spans": [[0, 1], [2, 3]], "queries": ["first", "second"]}
    path = write(tmp_path / "timelens/qvhighlights-timelens.json", {"a_60.0_210.0": video, "gone": video})
    write_video(tmp_path / "timelens/videos/qvhighlights/a_60.0_210.0.mkv")
    settings = DataSettings(data="timelens-qvhighlights", data_dir=tmp_path, allow_missing=True)
    dataset = load_dataset(settings, "video")
    assert dataset.splits["test"][0].questions[1] == Question("a_60.0_210.0_1", "second", ((2, 3),))
    assert (dataset.left_out, dataset.protocol.fps, dataset.protocol.context) == ({"test": 2}, 4, 147_456)
    assert len(questions(path)) == 4


def test_video_mme(tmp_path):
    row = {"videoID": "a", "question_id": "001-1", "question": "What?", "options": ["A. Red.", "B. Blue."]}
    row |= {"answer": "B", "duration": "short", "task_type": "Counting"}
    path = tmp_path / "video_mme/test-00000-of-00001.parquet"
    path.parent.mkdir()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), path)
    expected = Question("001-1", "What?", (), ("Red.", "Blue."), 1, {"duration": ("short",), "task": ("Counting",)})
    assert questions("video-mme", data_dir=tmp_path) == questions(path) == [expected]


def test_lvbench(tmp_path):
    item = {"uid": 55, "question": "Is (A) shown?\n(A) Yes\n(B) No (C)", "answer": "B", "question_type": ["x", "y"]}
    path = write(tmp_path / "lvbench/video_info.meta.jsonl", [{"key": "a", "qa": [item]}])
    expected = Question("55", "Is (A) shown?", (), ("Yes", "No (C)"), 1, {"capability": ("x", "y")})
    assert questions("lvbench", data_dir=tmp_path) == questions(path) == [expected]


NEXTQA = "video,question,answer,qid,type,a0,a1,a2,a3,a4\n"


@pytest.mark.parametrize("separator", [",", ";", "\t", " , "])
def test_a_table_saved_by_a_spreadsheet_reads_the_same(tmp_path, separator):
    table = (NEXTQA.upper() + "v,why,1,7,TP,a,b,c,d,e\n \n,,,,,,,,,\n").replace(",", separator)
    groups = {"type": ("temporal",), "subtype": ("TN",)}
    assert questions(write(tmp_path / "a.csv", table)) == [Question("v_7", "why", (), tuple("abcde"), 1, groups)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "v 1 2##fine\nv 1##bad\n\nv 1 2##\n", r"(?s)2 entries.*a\.txt:2: not of the form.*a\.txt:4: "),
        ("a.csv", NEXTQA + "v,why,5,1,CW,a,b,c,d,e", r"a\.csv:2: the answer is not one of the 5 options"),
        ("a.csv", NEXTQA + "v,why,0,1,CW,a,b,c,d,e,f", r"a\.csv:2: has 11 cells, but the header has 10"),
        ("a.csv", NEXTQA + "v,why,0,1,CW,a,b,c,d,e\n" * 2, "two questions have the id v_1"),
        ("a.csv", NEXTQA.replace(",a4", "") + "v,why,0,1,CW,a,b,c,d", r"a\.csv:2: a4: Field required"),
        ("a.json", {"v": {"duration": 1, "timestamps": [], "sentences": ["s"]}}, "entry v: has 1 sentences but 0"),
        ("a.json", [{**MEDVIDQA, "answer_end_second": float("nan")}], "entry 1: answer_end_second: .*finite"),
        ("a.json", [{"colour": 1}], "neither JSONL nor a known benchmark's labels .*colour"),
        ("a.json", '[{"a": 1},\n{', r"a\.json:2: not valid JSON"),
        ("a.parquet", "text", "cannot be read as a Parquet file"),
    ],
)
def test_faulty_labels_are_refused_by_place_and_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        questions(write(tmp_path / name, content))


@pytest.mark.parametrize("name", BENCHMARKS)
def test_every_benchmark_has_a_protocol_that_can_be_recorded(name):
    assert json.loads(json.dumps(dataclasses.asdict(dataset_protocol(name))))["split"] in ("validation", "test")
