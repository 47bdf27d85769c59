import json

import pytest

from grounding_core.errors import InputError
from grounding_core.jsonl import MAX_FAULTS, read_json_lines, read_questions, read_records
from grounding_core.media.text import read_text
from grounding_core.media.times import parse_time
from grounding_core.records import Question, Record
from tests.shared import shared

GROUNDING = {"id": "7", "video_path": "clips/a.mp4", "duration": 90, "query": "café opens", "spans": [[68.04, 83.5]]}
CHOICE = {"id": "8", "video_path": "clips/a.mp4", "query": "How many?", "options": ["1", "2"], "answer_index": 1}


def write(folder, *lines, encoding="utf-8", newline="\n"):
    text = newline.join(line if isinstance(line, str) else json.dumps(line, ensure_ascii=False) for line in lines)
    (folder / "q.jsonl").write_bytes(text.encode(encoding))
    return folder / "q.jsonl"


def clean(folder):
    questions = Question("7", "café opens", ((68.04, 83.5),)), Question("8", "How many?", (), ("1", "2"), 1)
    return {None: [Record("clips/a.mp4", questions, video_path=str(folder / "clips/a.mp4"), duration=90)]}


def faults(read, path):
    with pytest.raises(InputError) as refusal:
        read(path)
    return [line.removeprefix(f"{path}:") for line in str(refusal.value).split("\n")]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n \n\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_and_line_endings(tmp_path, encoding, newline):
    assert read_records(write(tmp_path, GROUNDING, CHOICE, "", encoding=encoding, newline=newline)) == clean(tmp_path)


@pytest.mark.parametrize(
    ("grounding", "choice"),
    [
        ({"spans": [["68.04", " 83.5"]], "duration": "90"}, {"answer_index": "1"}),
        ({"spans": [["1:08.04", "00:01:23,5"]], "duration": "1:30"}, {"answer_index": 1.0}),
        ({"spans": [68.04, "1:23.5"]}, {"options": [1, 2]}),
        ({"id": 7, "source": {"any": "thing"}}, {"id": 8.0, "options": ["A. 1", "B. 2"]}),
        ({"options": None, "answer_index": float("nan"), "split": ""}, {"spans": [], "duration": 91}),
        ({"task": "Grounding", "video_path": "./clips/a.mp4"}, {"task": "choice", "video_path": "clips\\a.mp4"}),
    ],
)
def test_other_spellings_read_the_same(tmp_path, grounding, choice):
    assert read_records(write(tmp_path, GROUNDING | grounding, CHOICE | choice)) == clean(tmp_path)


def test_groups_by_split_and_video_and_shares_paths(tmp_path, monkeypatch):
    label = {"query": "x", "spans": [0, 1]}
    write(
        tmp_path,
        label | {"video_key": 1, "split": "Train"},
        label | {"subtitles_path": "b.srt", "split": "DEV"},
        "",
        label | {"video_key": "1", "split": "train", "features_path": "/features/1.npy"},
        label | {"video_key": "1", "split": "val"},
    )
    monkeypatch.chdir(tmp_path)
    splits = read_records("q.jsonl")
    assert {split: [(r.key, [q.id for q in r.questions]) for r in records] for split, records in splits.items()} == {
        "train": [("1", ["0", "2"])],
        "validation": [("b.srt", ["1"]), ("1", ["3"])],
    }
    assert splits["validation"][0].subtitles_path == str(tmp_path / "b.srt")
    assert splits["validation"][1].features_path == "/features/1.npy"


def test_a_line_without_a_key_joins_the_video_that_has_its_path(tmp_path):
    [record] = read_records(write(tmp_path, GROUNDING, CHOICE | {"video_key": "a"}))[None]
    assert (record.key, [question.id for question in record.questions]) == ("a", ["7", "8"])


def test_all_faults_are_reported_together(tmp_path):
    lines_and_causes = [
        (GROUNDING | {"id": "a", "spans": [9, 3]}, "the span [9.0, 3.0] is reversed"),
        (CHOICE | {"id": "b", "answer_index": 2}, "answer_index 2 is out of range"),
        (CHOICE | {"id": "a"}, "the id 'a' is repeated: line 1"),
        ('{"query": "x",}', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[1, 2]", "one JSON object"),
        (GROUNDING | {"id": "c", "spans": [0, "1,5"]}, "spans: '1,5' is not a time"),
        (GROUNDING | {"id": "d", "spans": [1, 2, 3]}, "spans: must be [start, end]"),
        (GROUNDING | {"id": "e", "spans": None}, "needs a label"),
        (GROUNDING | {"id": "f", "video_path": None}, "needs a video_path"),
        (GROUNDING | {"id": "g", "task": "caption"}, "task: 'caption' should be 'grounding' or 'choice'"),
        (GROUNDING | {"id": "h", "task": "choice"}, "needs options"),
        (GROUNDING | {"id": "i", "query": None}, "query"),
        (CHOICE | {"id": "j", "task": "grounding"}, "has options"),
        (CHOICE | {"id": "k", "answer_index": None}, "needs its answer_index"),
        (CHOICE | {"id": "l", "answer_index": True}, "answer_index: must be"),
        (CHOICE | {"id": "m", "options": "ab"}, "options: 'ab' should be a valid list"),
        (CHOICE | {"id": "n", "video_key": "clips/a.mp4", "video_path": "b.mp4"}, "video_path 'b.mp4' here"),
        (CHOICE | {"id": "o", "video_path": "a\0.mp4"}, "video_path: "),
    ]
    found = faults(read_records, write(tmp_path, *(line for line, _ in lines_and_causes)))
    for number, (fault, (_, cause)) in enumerate(zip(found, lines_and_causes, strict=True), start=1):
        assert fault.startswith(f"{number}: ") and cause in fault


def test_an_unreadable_field_does_not_hide_a_repeated_id(tmp_path):
    first, second = faults(read_records, write(tmp_path, GROUNDING | {"duration": "long"}, GROUNDING))
    assert first.startswith("1: duration") and second.startswith("2: the id '7' is repeated")


def test_files_of_another_kind(tmp_path):
    assert faults(read_records, write(tmp_path, "", " ")) == [" has no questions"]
    assert faults(read_records, tmp_path / "missing.jsonl") == [" no such file or directory"]
    assert len(faults(read_records, write(tmp_path, json.dumps([GROUNDING, CHOICE], indent=2)))) == 1
    assert len(faults(read_records, write(tmp_path, *["a,b,c"] * 5000))) == MAX_FAULTS + 1


def test_questions_need_no_labels_and_keep_their_options(tmp_path):
    path = write(tmp_path, {"query": "a <|decide|>\u2028b "}, "", {"query": "Which?", "options": ["A. x", "B. y "]})
    assert read_questions(path) == [
        Question("0", "a <|decide|>\u2028b "),
        Question("1", "Which?", (), ("A. x", "B. y ")),
    ]


def test_refuses_the_questions_that_the_official_code_refuses(tmp_path):
    cases = {case["name"]: case for case in json.loads(shared("reference/videojev/cases.json").read_text())["errors"]}
    for name in "one_option", "blank_query", "repeated_id", "no_questions":
        assert len(faults(read_questions, write(tmp_path, *cases[name]["questions"]))) == 1


def test_json_lines_are_numbered_as_in_the_file(tmp_path):
    lines = read_json_lines(write(tmp_path, "1", "", "[2]", "{oops"))
    assert [next(lines), next(lines)] == [(1, 1), (3, [2])]
    with pytest.raises(InputError, match=r"q\.jsonl:4: not valid JSON"):
        next(lines)


@pytest.mark.parametrize("text", ["é", "½ × 3 → ✓", "😀😀 ~~~|||^^^ é", "红色的圆形", "สวัสดี", "µm² ±5°", "\x1b[0m ü"])
def test_utf8_is_never_taken_for_another_encoding(tmp_path, text):
    for padding in "", " ":
        assert read_text(write(tmp_path, text + padding)) == text + padding


@pytest.mark.parametrize(
    ("text", "encoding"), [("Привет мир, как дела сегодня", "cp1251"), ("你好，今天怎么样", "gbk")]
)
def test_other_code_pages_are_refused_not_garbled(tmp_path, text, encoding):
    with pytest.raises(InputError, match="save it as UTF-8"):
        read_text(write(tmp_path, *[{"query": text}] * 20, encoding=encoding))


def test_text_past_the_limit_is_refused(tmp_path):
    with pytest.raises(InputError, match="limit of 1 MB"):
        read_text(write(tmp_path, "x" * 1_000_001), max_megabytes=1)


@pytest.mark.parametrize(
    ("value", "seconds"), [(3, 3), ("1e2", 100), ("1:23", 83), ("90:00", 5400), ("1:02:03.5", 3723.5)]
)
def test_times(value, seconds):
    assert parse_time(value) == seconds


@pytest.mark.parametrize("value", ["1:75", "1:75:00", "1:2:3:4", "1,234", "nan", "", "-1:00", True, None, 10**400])
def test_what_is_no_time(value):
    with pytest.raises(InputError, match="not a time"):
        parse_time(value)
