"""VideoJev's settings, and the recipes that name them. Measured results are in docs/results.md."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from grounding_core.settings import Hardware, MeshSettings, Recipe, TrainingSettings, require_between
from jevjax.settings import RELEASED_MODEL, Sampling

DEMO_MODEL = "demo"
"""Stands for a tiny Qwen3.5 with random weights."""


@dataclass(frozen=True, kw_only=True)
class VideoJevRecipe(Recipe):
    sampling: Sampling
    joint: bool = True
    """A video's questions follow one another in one sequence. Off, each has the video to itself."""
    pack: bool = False
    """Fill each sequence with videos up to the context. The batch size then counts sequences."""
    head_videos: float = 0.3
    """The share of the videos on which the head first trains alone. A VideoJev checkpoint skips that stage."""
    head_warmup_rate: float = 3e-4
    """The head's learning rate in that stage."""
    reuse_videos: bool = True
    """The joint stage also sees the videos of the first stage."""
    epochs: float
    """Of the joint stage."""
    min_steps: int = 1
    """Small datasets are repeated until they give this many joint steps, and a fifth as many before."""
    learning_rate: float | None = None
    """The language model's. By default 1e-5 at a width of 2,560, and higher as the model is narrower."""
    head_rate: float = 1e-4
    """The head's learning rate in the joint stage."""
    soft_iou_weight: float = 2.0
    layers: int | None = None
    """Keep only a plain backbone's first layers, to train sooner."""
    primed_readouts: bool = False
    """On a plain backbone, start each readout token as the mean of the frames or words that it stands for."""

    def __post_init__(self) -> None:
        rates = {name: vars(self)[name] for name in ("learning_rate", "head_rate", "head_warmup_rate")}
        require_between(1e-12, math.inf, **rates)
        require_between(0, math.inf, epochs=self.epochs, soft_iou_weight=self.soft_iou_weight)
        require_between(0, 1, head_videos=self.head_videos)
        require_between(1, math.inf, min_steps=self.min_steps, layers=self.layers)

    @property
    def asking(self) -> Sampling:
        """How the trained model samples a video. Small frames grow for training only, as in the official code."""
        return replace(self.sampling, min_pixels=0)

    def train(self) -> dict[str, dict[str, Any]]:
        from grounding_core.training.run import run_training
        from jevjax.description import RUN
        from jevjax.task import VideoJevTask

        return run_training(self, RUN, self.sampling.media, lambda _: VideoJevTask(self))


# python train.py videojev-4b --data FILE.jsonl, on a pod. The paper reports 65.3 mIoU and 74.3 accuracy.
_PAPER = VideoJevRecipe(
    summary="The paper's recipe: Qwen3.5-4B on your JSONL, in packed sequences of 196,608 tokens.",
    out=Path("runs/videojev-4b"),
    data="",
    model="Qwen/Qwen3.5-4B",
    sampling=Sampling(context=196_608, min_pixels=102_400),
    pack=True,
    reuse_videos=False,
    epochs=1,
    learning_rate=5e-6,
    training=TrainingSettings(batch_size=64, validations=2),
    mesh=MeshSettings(sequence=8, shrink=True),
    hardware=Hardware(devices=64),
)

# python train.py videojev-demo
_DEMO = VideoJevRecipe(
    summary="A tiny VideoJev on generated videos: no download, about two minutes on a CPU.",
    out=Path("runs/videojev-demo"),
    data="demo-shapes",
    model=DEMO_MODEL,
    sample=True,
    sampling=Sampling(context=4096, max_pixels=32 * 32),
    joint=False,
    epochs=22,
    learning_rate=1e-3,
    head_rate=1e-3,
    training=TrainingSettings(batch_size=16, microbatch_size=16, remat=False, validations=2),
)

RECIPES = {
    "videojev-demo": _DEMO,
    # python train.py videojev-subtitles
    "videojev-subtitles": replace(
        _DEMO,
        summary="The tiny VideoJev on generated videos with subtitles, and an event that happens twice.",
        out=Path("runs/videojev-subtitles"),
        data="demo-spoken",
        sampling=replace(_DEMO.sampling, subtitles=True),
        epochs=12,
    ),
    "videojev-4b": _PAPER,
    # python train.py videojev-35b --data FILE.jsonl, on a pod.
    "videojev-35b": replace(
        _PAPER,
        summary="The paper's recipe for the mixture of experts, Qwen3.6-35B-A3B.",
        out=Path("runs/videojev-35b"),
        model="Qwen/Qwen3.6-35B-A3B",
        mesh=MeshSettings(sequence=8, experts=8, shrink=True),
    ),
    # python train.py videojev-clips --data FOLDER: about a quarter of an hour on two CPU cores.
    "videojev-clips": VideoJevRecipe(
        summary="SmolVLM2 on a folder of captioned clips, with no time labels: small enough for a CPU.",
        out=Path("runs/videojev-clips"),
        data="",
        model="HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
        layers=3,
        primed_readouts=True,
        sampling=Sampling(fps=1, context=8192, max_pixels=128 * 208),
        head_videos=0.2,
        head_warmup_rate=4e-3,
        epochs=1,
        learning_rate=2e-3,
        head_rate=3e-3,
        training=TrainingSettings(batch_size=4, optimizer="muon", remat=False, validations=4),
    ),
    # python train.py videojev-finetune --data FILE.jsonl
    "videojev-finetune": VideoJevRecipe(
        summary="VideoJev on your own JSONL, from a VideoJev checkpoint, a run, or a plain Qwen3.5 or SmolVLM2.",
        out=Path("runs/videojev-finetune"),
        data="",
        model=RELEASED_MODEL,
        sampling=Sampling(context=16_384),
        epochs=2,
        min_steps=100,
        training=TrainingSettings(batch_size=8, validations=4),
    ),
}
