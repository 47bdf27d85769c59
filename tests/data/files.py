"""Writes the small files that datasets are made of."""

import json

import av
import numpy as np


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".jsonl":
        content = "".join(json.dumps(line) + "\n" for line in content)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def write_subtitles(path, text="hello"):
    return write(path, f"1\n00:00:01,000 --> 00:00:02,500\n{text}\n")


def write_features(path, width=4, value=0.0):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, np.full((3, width), value, np.float32))


def write_video(path, seconds=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=4, width=48, height=32)
        for _ in range(4 * seconds):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((32, 48, 3), np.uint8))))
        container.mux(stream.encode())
