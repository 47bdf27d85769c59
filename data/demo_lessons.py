"""Generated cooking lessons, as subtitles and features. Each teaches a few steps, in an order of its own.

A question names a step, so neither the question nor the lesson alone tells where the answer is.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pysubs2
from jaxtyping import Float

from grounding_core.folders import write_text
from grounding_core.protocol import Protocol

from . import jsonl
from .source import Source

LESSONS = {"train": 240, "validation": 20, "test": 40}
# How each step is asked about, announced and closed.
STEPS = (
    ("beat eggs", "Whisk eggs", "Eggs whisked"),
    ("dice onions", "Chop onions", "Onions chopped"),
    ("cook pasta", "Boil pasta", "Pasta boiled"),
    ("shred cheese", "Grate cheese", "Cheese grated"),
    ("soften butter", "Melt butter", "Butter melted"),
    ("work dough", "Knead dough", "Dough kneaded"),
    ("skin apples", "Peel apples", "Apples peeled"),
)
STEPS_PER_LESSON = 5
ASIDES = ("Go slowly", "Keep going", "Nearly there")
QUESTIONS = ("How do I {}?", "When do we {}?")
FEATURE_WIDTH = 16


def generate(folder: Path, missing: Sequence[str]) -> None:
    """A split's label file comes last, so that an interruption leaves none that names a missing lesson."""
    for kind in ("subtitles", "features"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    looks = np.random.default_rng(0).standard_normal((len(STEPS), FEATURE_WIDTH))
    for seed, (split, count) in enumerate(LESSONS.items(), 1):
        if f"{split}.jsonl" in missing:
            random = np.random.default_rng(seed)
            lines = [line for n in range(count) for line in _write_lesson(folder, f"{split}-{n}", looks, random)]
            write_text(folder / f"{split}.jsonl", lines)


def _write_lesson(
    folder: Path, key: str, looks: Float[np.ndarray, "steps width"], random: np.random.Generator
) -> list[str]:
    """Writes the subtitles and the features, and returns a line of labels for each step."""
    files = {"subtitles_path": f"subtitles/{key}.srt", "features_path": f"features/{key}.npy"}
    subtitles, shown, lines = pysubs2.SSAFile(), list[int](), []
    for step in random.permutation(len(STEPS))[:STEPS_PER_LESSON]:
        start, (asked, opening, closing) = len(shown), STEPS[step]
        for text in (opening, *random.choice(ASIDES, random.integers(2)), closing):
            seconds = int(random.integers(2, 7))
            subtitles.append(pysubs2.SSAEvent(1000 * len(shown), 1000 * (len(shown) + seconds), str(text)))
            shown += [step] * seconds
        question = {"query": random.choice(QUESTIONS).format(asked), "spans": [[start, len(shown)]]}
        lines.append(json.dumps({"id": f"{key}-{step}", "video_key": key, **files, **question}) + "\n")
    subtitles.save(folder / files["subtitles_path"])
    np.save(folder / files["features_path"], random.normal(looks[shown], 0.5).astype(np.float32))
    return lines


SOURCE = Source(
    folder="demo-lessons-1",
    splits={split: (f"{split}.jsonl",) for split in LESSONS},
    read_labels=jsonl.read_labels,
    fetch=generate,
    generated=True,
    protocol=Protocol(split="test"),
)
