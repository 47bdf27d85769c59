"""Downloads, from archives on disk that stand in for GitHub's."""

import json
import zipfile

import pytest

from grounding_core.datasets import read_labels
from grounding_core.errors import InputError
from grounding_data import jsonl
from grounding_data.source import Source
from tests.data.files import write


@pytest.fixture
def publish(tmp_path, monkeypatch):
    monkeypatch.setattr("grounding_data.download.ARCHIVE_URL", f"{tmp_path.as_uri()}/{{repository}}.zip")

    def publish(repository, files):
        path = tmp_path / f"{repository}.zip"
        path.parent.mkdir(exist_ok=True)
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in files.items():
                archive.writestr(f"repository-main/{name}", json.dumps(content))
        return path

    return publish


def test_labels_are_downloaded_once_from_each_repository(tmp_path, publish):
    names = ["train.json", "dev.json", "test.json"]
    video = {"video_id": 1, "length": "00:00:09.00", "transcripts": [{"sent": "Hi.", "begin": 1, "end": 2}], "qa": []}
    item = {"video_id": "1", "question": "how?", "answer_start": 0, "answer_end": 0}
    archives = [
        publish("acolas1/TutorialVQAData", {name: [item] for name in names}),
        publish("adobe-research/PsTuts-VQA-Dataset", {f"data/{name}": [video] for name in names}),
    ]
    (record,), _ = read_labels("tutorialvqa", "test", tmp_path / "data")
    assert [question.id for question in record.questions] == ["train_0", "dev_0", "test_0"]
    for archive in archives:
        archive.unlink()
    assert read_labels("tutorialvqa", "test", tmp_path / "data")[0] == [record]


@pytest.mark.parametrize("fault", ["absent", "truncated", "other files"])
def test_a_failed_download_says_what_to_put_where_and_leaves_nothing(tmp_path, publish, fault):
    archive = publish("doc-doc/NExT-QA", {"README.md": ""})
    if fault == "absent":
        archive.unlink()
    elif fault == "truncated":
        archive.write_bytes(archive.read_bytes()[:40])
    with pytest.raises(InputError, match=r"^\S*nextqa lacks val\.csv, and fetching failed .*NExT-QA\.zip.* Put .*$"):
        read_labels("nextqa", None, tmp_path / "data")
    assert not (tmp_path / "data").exists()


def test_a_generated_dataset_keeps_the_paths_that_its_lines_name(tmp_path):
    def generate(folder, names):
        for name in names:
            write(folder / name, [{"query": "when?", "spans": [0, 1], "video_path": "clips/a.mp4"}])

    source = Source(folder="made", splits={"train": ("train.jsonl",)}, read_labels=jsonl.read_labels, fetch=generate)
    (record,) = source.read_with_media(tmp_path, None)["train"]
    assert record.video_path == str(tmp_path / "made/clips/a.mp4")
