"""Generated videos in which four coloured squares take turns. No two videos have the same order and timing.

A question names a colour or an end of the video, so neither the question nor the video alone tells the answer.
"""

import json
from collections.abc import Sequence
from itertools import combinations, pairwise, permutations, product
from pathlib import Path

import av
import numpy as np

from grounding_core.folders import write_text
from grounding_core.protocol import Protocol

from . import jsonl
from .source import Source

VIDEOS = {"train": 240, "validation": 20, "test": 50}
COLOURS = {"red": (230, 30, 30), "green": (30, 200, 30), "blue": (40, 60, 240), "yellow": (240, 220, 30)}
SECONDS, FPS, SIDE, SQUARE = 7, 4, 64, 48


def generate(folder: Path, missing: Sequence[str]) -> None:
    """A split's label file comes last, so that an interruption leaves none that names a missing video."""
    (folder / "videos").mkdir(parents=True, exist_ok=True)
    arrangements = list(product(permutations(COLOURS), combinations(range(1, SECONDS), len(COLOURS) - 1)))
    numbers = iter(np.random.default_rng(0).permutation(len(arrangements)).tolist())
    for split, count in VIDEOS.items():
        lines = []
        for index, number in zip(range(count), numbers, strict=False):
            (order, changes), key = arrangements[number], f"{split}-{index}"
            spans = dict(zip(order, pairwise([0, *changes, SECONDS]), strict=True))
            if f"{split}.jsonl" in missing:
                shown = [colour for colour, (start, end) in spans.items() for _ in range(start, end)]
                write_video(folder / "videos" / f"{key}.mp4", shown, np.random.default_rng(number))
                lines += [
                    json.dumps({"video_path": f"videos/{key}.mp4", **line}) + "\n" for line in _labels(key, spans)
                ]
        if lines:
            write_text(folder / f"{split}.jsonl", lines)


def _labels(key: str, spans: dict[str, tuple[int, int]]) -> list[dict]:
    options, order = list(COLOURS), list(spans)
    return [
        *({"id": f"{key}-{colour}", "query": f"the {colour} square", "spans": [spans[colour]]} for colour in COLOURS),
        *(
            {
                "id": f"{key}-{end}",
                "query": f"Which comes {end}?",
                "options": options,
                "answer_index": options.index(colour),
            }
            for end, colour in (("first", order[0]), ("last", order[-1]))
        ),
    ]


def write_video(path: Path, colours: Sequence[str], random: np.random.Generator) -> None:
    """A second of each colour, as a square that wanders."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "ultrafast", "threads": "1"}, width=SIDE, height=SIDE)
        for colour in np.repeat(colours, FPS):
            top, left = random.integers(SIDE - SQUARE + 1, size=2)
            picture = np.full((SIDE, SIDE, 3), 128, np.uint8)
            picture[top : top + SQUARE, left : left + SQUARE] = COLOURS[colour]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode())


SOURCE = Source(
    folder="demo-shapes-1",
    splits={split: (f"{split}.jsonl",) for split in VIDEOS},
    read_labels=jsonl.read_labels,
    fetch=generate,
    generated=True,
    protocol=Protocol(split="test"),
)
