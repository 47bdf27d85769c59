"""Grounding and choice questions from a folder of captioned clips, which are joined at random."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from grounding_core.cache import files_fingerprint
from grounding_core.errors import InputError
from grounding_core.folders import write_text
from grounding_core.media.joining import join_parts, write_part
from grounding_core.media.video import probe_video
from grounding_core.protocol import Protocol
from grounding_core.recutting import unpunctuated

from . import jsonl
from .captions import read_captions
from .source import Source

Captions = Mapping[Path, Sequence[str]]
Line = dict[str, Any]

CLIPS_A_VIDEO, OPTIONS = 4, 4
TRAINING_VIDEOS, HELD_OUT_VIDEOS = 1500, 100
"""At least. Training has a video for each clip, where there are more."""
_FEWEST_CLIPS = CLIPS_A_VIDEO + OPTIONS - 1
_MOST_PIXELS = 480 * 360
_CHOICE, _CHOICES = "Which of these happens?", 2


def clips_source(folder: Path) -> Source:
    captions = read_captions(folder)
    if len(captions) < 2 * _FEWEST_CLIPS:
        raise InputError(
            f"{folder}: has {len(captions)} captioned clips, and needs {2 * _FEWEST_CLIPS}: captions go in "
            "captions.json, in metadata.csv, or in a .txt beside each clip"
        )
    pools = split_captions(captions)
    content = hashlib.sha256(json.dumps([files_fingerprint(captions), *captions.values()]).encode()).hexdigest()
    return Source(
        folder=f"clips-1-{content[:16]}",
        splits={split: (f"{split}.jsonl",) for split in [*pools, "shuffled"]},
        read_labels=jsonl.read_labels,
        fetch=partial(_generate, list(captions), pools),
        generated=True,
        protocol=Protocol(split="test"),
    )


def split_captions(captions: Captions) -> dict[str, Captions]:
    """A sixth of the clips is held out. Where the others have captions to spare, a sixth each validates and tests."""
    random = np.random.default_rng(0)
    clips = [(clip, _shuffled(captions[clip], random)) for clip in _shuffled(list(captions), random)]
    held = max(len(clips) // 6, _FEWEST_CLIPS)
    new, known = dict(clips[:held]), dict(clips[held:])
    spare = {clip: max(len(texts) // 6, 1) for clip, texts in known.items() if len(texts) >= 3}
    if len(spare) >= _FEWEST_CLIPS:
        return {
            "train": {clip: texts[2 * spare.get(clip, 0) :] for clip, texts in known.items()},
            "validation": {clip: known[clip][:count] for clip, count in spare.items()},
            "test": {clip: known[clip][count : 2 * count] for clip, count in spare.items()},
            "new-clips": new,
        }
    if held < 2 * _FEWEST_CLIPS:
        return {"train": known, "test": new}
    return {"train": known, "validation": dict(clips[: held // 2]), "test": dict(clips[held // 2 : held])}


def _generate(clips: Sequence[Path], pools: Mapping[str, Captions], folder: Path, missing: Sequence[str]) -> None:
    """All splits at once. The label files come last, so that an interruption leaves none that names a missing video."""
    for name in ("parts", "videos"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    parts = {clip: folder / "parts" / f"{number}.mp4" for number, clip in enumerate(clips)}
    with ThreadPoolExecutor() as pool:
        height, width = np.median([(video.height, video.width) for video in pool.map(probe_video, clips)], axis=0)
        scale = min(math.sqrt(_MOST_PIXELS / (height * width)), 1)
        size = 2 * math.ceil(height * scale / 2), 2 * math.ceil(width * scale / 2)
        written = pool.map(partial(write_part, size=size), clips, parts.values())
        seconds = dict(zip(clips, tqdm(written, "Reading clips", len(clips), leave=False, disable=None), strict=True))

    lines: dict[str, list[Line]] = {split: [] for split in pools}
    taken: set[tuple[Path, ...]] = set()
    for number, (split, captions) in enumerate(reversed(list(pools.items()))):
        random = np.random.default_rng(number)
        count = max(TRAINING_VIDEOS, len(captions)) if split == "train" else max(HELD_OUT_VIDEOS, len(captions) // 4)
        among = list(captions)
        for index, order in zip(range(count), _arrangements(among, taken, random), strict=False):
            video = f"videos/{split}-{index}.mp4"
            join_parts(map(parts.__getitem__, order), folder / video)
            lines[split] += [
                {"id": f"{split}-{index}-{place}", "video_path": video, **line}
                for place, line in enumerate(_questions(order, among, captions, seconds, random))
            ]
    lines["shuffled"] = _with_other_queries(lines["test"])
    for split, content in lines.items():
        write_text(folder / f"{split}.jsonl", (json.dumps(line) + "\n" for line in content))


def _arrangements(
    clips: Sequence[Path], taken: set[tuple[Path, ...]], random: np.random.Generator
) -> Iterator[tuple[Path, ...]]:
    """Every clip comes about equally often, and no order that an earlier split has `taken` comes again."""
    earlier = frozenset(taken)
    while True:
        for order in zip(*[iter(_shuffled(clips, random))] * CLIPS_A_VIDEO, strict=False):
            if order not in earlier:
                taken.add(order)
                yield order


def _questions(
    order: Sequence[Path],
    clips: Sequence[Path],
    captions: Captions,
    seconds: Mapping[Path, int],
    random: np.random.Generator,
) -> Iterator[Line]:
    """When each clip comes, and choices between a caption of one of them and those of clips that do not."""
    spans = pairwise(accumulate((seconds[clip] for clip in order), initial=0))
    shown = [(span, set(map(unpunctuated, captions[clip]))) for span, clip in zip(spans, order, strict=True)]
    for clip in _shuffled(order, random):
        query = _any(captions[clip], random)
        yield {"query": query, "spans": [span for span, fitting in shown if unpunctuated(query) in fitting]}

    true_here = {words for _, fitting in shown for words in fitting}
    for clip in _shuffled(order, random)[:_CHOICES]:
        right, drawn = _any(captions[clip], random), random.choice(len(clips), min(len(clips), 16), replace=False)
        others = (_any(captions[clips[index]], random) for index in drawn)
        wrong = {words: text for text in others if (words := unpunctuated(text)) not in true_here}
        if wrong:
            options = _shuffled([right, *list(wrong.values())[: OPTIONS - 1]], random)
            yield {"query": _CHOICE, "options": options, "answer_index": options.index(right)}


def _with_other_queries(lines: Sequence[Line]) -> list[Line]:
    """A control, on which a model should be at chance: the labels stay, and queries and options change places."""
    random, shuffled = np.random.default_rng(0), []
    for size in sorted({len(line.get("options", ())) for line in lines}):
        alike = [line for line in lines if len(line.get("options", ())) == size]
        for line, other in zip(alike, _shuffled(alike, random), strict=True):
            asked = {name: other[name] for name in ("query", "options") if name in other}
            shuffled.append(line | asked | {"id": f"shuffled-{line['id']}"})
    return shuffled


def _shuffled(items: Sequence[Any], random: np.random.Generator) -> list[Any]:
    return [items[index] for index in random.permutation(len(items))]


def _any(items: Sequence[Any], random: np.random.Generator) -> Any:
    return items[int(random.integers(len(items)))]
