"""Generated videos in which one square comes twice, and subtitles that name colours whatever the picture shows.

So only the frames say when a square comes, and only the subtitles say when a word does.
"""

import dataclasses
import json
from collections.abc import Sequence
from itertools import pairwise, product
from pathlib import Path

import numpy as np

from grounding_core.folders import write_text
from grounding_core.protocol import Protocol
from grounding_core.records import Question, Record

from . import jsonl
from .demo_shapes import COLOURS, SECONDS, write_video
from .source import Source

VIDEOS = {"train": 480, "validation": 20, "test": 50}
_SQUARES, _WORDS = 4, 3


def generate(folder: Path, missing: Sequence[str]) -> None:
    """A split's label file comes last, so that an interruption leaves none that names a missing video."""
    (folder / "videos").mkdir(parents=True, exist_ok=True)
    for number, (split, count) in enumerate(VIDEOS.items()):
        if f"{split}.jsonl" in missing:
            lines = [line for index in range(count) for line in _video(folder, f"{split}-{index}", [number, index])]
            write_text(folder / f"{split}.jsonl", (json.dumps(line) + "\n" for line in lines))


def _video(folder: Path, key: str, seed: Sequence[int]) -> list[dict]:
    """Writes a video with its subtitles, and gives its questions."""
    random, colours = np.random.default_rng(seed), list(COLOURS)
    orders = [x for x in product(colours, repeat=_SQUARES) if len(set(x)) == 3 and all(a != b for a, b in pairwise(x))]
    order, changes = orders[random.integers(len(orders))], random.choice(SECONDS - 1, _SQUARES - 1, replace=False) + 1
    shown = list(zip(order, pairwise([0, *sorted(changes.tolist()), SECONDS]), strict=True))
    write_video(folder / "videos" / f"{key}.mp4", [colour for colour, span in shown for _ in range(*span)], random)

    *words, unsaid = random.permutation(colours).tolist()
    said = dict(zip(words, sorted(random.choice(SECONDS, _WORDS, replace=False).tolist()), strict=True))
    cues = [{"start": second, "end": second + 1, "text": word} for word, second in said.items()]
    write_text(folder / "videos" / f"{key}.json", [json.dumps(cues)])

    questions: list[dict] = [
        *(
            {"query": f"the {asked} square", "spans": [span for colour, span in shown if colour == asked]}
            for asked in sorted(set(order))
        ),
        *({"query": f"the word {word}", "spans": [[second, second + 1]]} for word, second in said.items()),
        {"query": "Which is not said?", "options": colours, "answer_index": colours.index(unsaid)},
    ]
    files = {"video_path": f"videos/{key}.mp4", "subtitles_path": f"videos/{key}.json"}
    return [{"id": f"{key}-{number}", **files, **question} for number, question in enumerate(questions)]


def read_labels(path: Path) -> list[Record]:
    """The metrics are broken down by what holds the answer."""

    def grouped(question: Question) -> Question:
        place = "subtitles" if "square" not in question.query else "frames, twice" if question.spans[1:] else "frames"
        return dataclasses.replace(question, categories={"answer in": (place,)})

    return [dataclasses.replace(x, questions=tuple(map(grouped, x.questions))) for x in jsonl.read_labels(path)]


SOURCE = Source(
    folder="demo-spoken-1",
    splits={split: (f"{split}.jsonl",) for split in VIDEOS},
    read_labels=read_labels,
    fetch=generate,
    generated=True,
    protocol=Protocol(split="test", moment_map=True),
)
