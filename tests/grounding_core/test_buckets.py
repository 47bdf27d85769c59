"""`gs://` paths on a fake file system. Orbax has its own bucket client, so it is sent to the fake's folder instead."""

import importlib
import json
import socket
from pathlib import Path

import fsspec
import numpy as np
import pytest
from etils.epath import backend
from fsspec.implementations.local import LocalFileSystem

from grounding_core.commands import train_command
from grounding_core.datasets import DataSettings, load_dataset
from grounding_core.errors import InputError
from grounding_core.folders import new_folder
from grounding_core.hub import model_folder
from grounding_core.media.features import read_features
from grounding_core.media.video import probe_video
from grounding_core.paths import locate
from grounding_core.training import checkpoints
from tests.grounding_core import toy
from tests.grounding_core.clock_videos import write_clock


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The folder behind `gs://bucket`."""
    root, disk = tmp_path / "buckets", LocalFileSystem(auto_mkdir=True)

    class FakeBuckets(fsspec.AbstractFileSystem):
        protocol, cachable = ("gs", "gcs"), False

        def info(self, path, **_):
            name = self._strip_protocol(path)
            return disk.info(root / name) | {"name": name, "generation": str((root / name).stat().st_mtime_ns)}

        def ls(self, path, detail=True, **_):
            names = [str(child.relative_to(root)) for child in (root / self._strip_protocol(path)).iterdir()]
            return list(map(self.info, names)) if detail else names

        def _open(self, path, mode="rb", **_):
            assert "a" not in mode
            return disk.open(root / path, mode)

    def for_orbax(path):
        assert str(path).startswith("gs://bucket/")
        return root / str(path).removeprefix("gs://")

    for name in FakeBuckets.protocol:
        monkeypatch.setitem(importlib.import_module("fsspec.registry")._registry, name, FakeBuckets)
    monkeypatch.setattr(backend.fsspec_backend, "_get_filesystem", lambda name: FakeBuckets())
    monkeypatch.setattr("etils.epath.gpath._is_tf_installed", lambda: False)
    monkeypatch.setattr(checkpoints, "absolute", for_orbax)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("nothing may leave this process"))
    monkeypatch.chdir(tmp_path)
    (root / "bucket").mkdir(parents=True)
    yield root / "bucket"
    assert not Path("gs:").exists()


def test_a_run_and_its_evaluation_live_in_a_bucket(finished, bucket, capsys):
    data = toy.write_data("gs://bucket/data", test=155)
    arguments = ["toy", "--data", data, "--out", "gs://bucket/run"]
    for _ in ("trains", "finds all done"):
        train_command("train", {"toy": finished}, arguments)
        assert "gs://bucket/run " in capsys.readouterr().out
    for name in ("config.json", "metrics.json", "model/config.json", "tensorboard/events*"):
        assert any(bucket.glob(f"run/{name}"))
    assert toy.predictions(bucket / "run") == toy.predictions(finished.out)
    with pytest.raises(InputError, match="gs://bucket/run: cannot be resumed, as rate was"):
        train_command("train", {"toy": finished}, [*arguments, "--rate", "1"])

    toy.evaluate(finished, Path("gs://bucket/scores"), data=data, model="gs://bucket/run", split="test")
    assert toy.predictions(bucket / "scores") == toy.predictions(finished.out)[4:]
    assert (model_folder("gs://bucket/run") / "model/config.json").exists()
    assert not (model_folder("gs://bucket/run") / "checkpoints").exists()


def test_videos_and_features_are_read_from_a_bucket(bucket, tmp_path):
    write_clock(bucket / "clip.mp4")
    np.save(bucket / "clip.npy", np.eye(3))
    assert (read_features("gs://bucket/clip.npy") == np.eye(3)).all()
    line = {"query": "what", "spans": [0, 1]}
    (bucket / "own").mkdir()
    for file, video in ((bucket / "own/data.jsonl", "../clip.mp4"), (tmp_path / "data.jsonl", "gs://bucket/clip.mp4")):
        file.write_text(json.dumps(line | {"video_path": video}))
    for data in ("gs://bucket/own/data.jsonl", "data.jsonl"):
        (record,) = load_dataset(DataSettings(data=data), "video").splits["train"]
        assert (record.video_path, record.video) == ("gs://bucket/clip.mp4", probe_video(bucket / "clip.mp4"))
    with pytest.raises(InputError, match=r"gs://bucket/gone\.mp4: no such file"):
        probe_video(Path("gs://bucket/gone.mp4"))


def test_a_named_dataset_is_read_from_a_bucket(bucket):
    (bucket / "charades_sta/videos/part").mkdir(parents=True)
    write_clock(bucket / "charades_sta/videos/part/AB.mp4")
    (bucket / "charades_sta/charades_sta_test.txt").write_text("AB 0 1##someone waves")
    dataset = load_dataset(DataSettings(data="charades-sta", data_dir=Path("gs://bucket")), "video", splits=["test"])
    assert dataset.splits["test"][0].video_path == "gs://bucket/charades_sta/videos/part/AB.mp4"


def test_a_new_folder_in_a_bucket_is_never_written_over(bucket):
    with new_folder(Path("gs://bucket/export")) as draft:
        (draft / "config.json").write_text("{}")
    assert (bucket / "export/config.json").read_text() == "{}"
    with pytest.raises(InputError, match="gs://bucket/export: is not empty"), new_folder(Path("gs://bucket/export")):
        pass


def test_a_model_is_copied_again_only_when_it_changes(bucket):
    with pytest.raises(InputError, match="gs://bucket/model: no such model folder"):
        model_folder("gs://bucket/model")
    for name in ("config.json", "model.safetensors"):
        locate(f"gs://bucket/model/{name}").write_text("1")
    first = model_folder("gs://bucket/model")
    assert model_folder(Path("gs://bucket/model/")) == first
    assert not (model_folder("gs://bucket/model", config_only=True) / "model.safetensors").exists()
    (bucket / "model/model.safetensors").write_text("22")
    assert (model_folder("gs://bucket/model") / "model.safetensors").read_text() == "22"
