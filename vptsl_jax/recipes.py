"""VPTSL's settings, and the recipes that name them. Measured results are in docs/results.md."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from grounding_core.settings import Recipe, TrainingSettings, require_between

DEMO_MODEL = "demo"
"""Stands for a tiny DeBERTa with random weights."""


@dataclass(frozen=True, kw_only=True)
class VPTSLRecipe(Recipe):
    epochs: float
    min_steps: int = 1
    """Small datasets are repeated until they give this many steps."""
    learning_rate: float | None = None
    """The encoder's. By default 2e-5 at a width of 1,024, and higher as the encoder is narrower."""
    head_rate: float | None = None
    """The learning rate of the layers that start from nothing; by default the encoder's."""
    window: int | None = None
    """The most tokens that the encoder reads at once: by default an earlier run's, or 1,800. BERT takes 512."""
    overlap: int | None = None
    """The most tokens that neighbouring windows share: by default an earlier run's, or 128."""
    visual_width: int = 1024
    highlight_extension: float = 0.25
    """α: the share of its length by which the highlight's target grows on each side."""
    highlight_weight: float = 0.1
    """λ. Zero is the ablation without the highlight loss."""
    visual_prompt: bool = True
    """Off for the ablation without the visual prompt."""
    pretrained: bool = True
    """Off for the ablation in which the encoder starts from random weights."""
    decoding: Literal["likeliest", "overlap"] = "overlap"
    """The paper answers with the likeliest span. The span with the best expected IoU scores higher."""
    cue_head: bool = False
    """In place of the paper's two linear maps, a head over whole cues, with their times and their membership."""
    cue_times: bool = True
    """Off for the ablation in which that head sees no cue's length, pause or place."""
    membership: bool = True
    """Off for the ablation in which it scores only a span's start and end."""
    cue_head_epochs: float = 0
    """For which that head first trains without the encoder, which is quick. With --epochs 0 that is all."""
    cue_head_rate: float = 3e-3
    """Its learning rate in that stage."""
    sentences: str | None = None
    """A sentence encoder, by hub name or folder, whose frozen vectors that head also sees."""
    cohesion: bool = False
    """By those vectors, it also sees how alike the cues on either side of each boundary are."""
    recut: float = 0
    """The share of the examples whose subtitles are cut anew, half of them like YouTube's automatic captions."""

    def __post_init__(self) -> None:
        require_between(1e-12, math.inf, learning_rate=self.learning_rate, head_rate=self.head_rate)
        require_between(0, math.inf, epochs=self.epochs, overlap=self.overlap, highlight_weight=self.highlight_weight)
        require_between(0, math.inf, highlight_extension=self.highlight_extension)
        require_between(1, math.inf, min_steps=self.min_steps, visual_width=self.visual_width)
        require_between(0, math.inf, cue_head_epochs=self.cue_head_epochs)
        require_between(1e-12, math.inf, cue_head_rate=self.cue_head_rate)
        require_between(0, 1, recut=self.recut)
        require_between(16, math.inf, window=self.window)

    def train(self) -> dict[str, dict[str, Any]]:
        from grounding_core.training.run import run_training
        from vptsl_jax.description import RUN
        from vptsl_jax.task import VPTSLTask

        return run_training(self, RUN, "subtitles", lambda dataset: VPTSLTask(self, dataset))


_READER, _SENTENCES = "cross-encoder/ms-marco-MiniLM-L6-v2", "sentence-transformers/all-MiniLM-L6-v2"
_PAPER_TRAINING = TrainingSettings(batch_size=4, warmup=1 / 32, decay="linear", weight_decay=1e-6, validations=32)
_SHORT_TRAINING = replace(_PAPER_TRAINING, warmup=0.1, validations=8)

RECIPES = {
    # python train.py vptsl-demo
    "vptsl-demo": VPTSLRecipe(
        summary="A tiny VPTSL on generated lessons: no download, under a minute on a CPU.",
        out=Path("runs/vptsl-demo"),
        data="demo-lessons",
        model=DEMO_MODEL,
        sample=True,
        epochs=5,
        learning_rate=5e-3,
        visual_width=16,
        training=replace(_SHORT_TRAINING, batch_size=16, microbatch_size=16, remat=False, validations=3),
    ),
    # python train.py vptsl-medvidqa --data-dir DIR, on one GPU. The paper reports 57.81 mIoU over three seeds.
    "vptsl-medvidqa": VPTSLRecipe(
        summary="The paper's recipe: DeBERTa-v3-large on MedVidQA.",
        out=Path("runs/vptsl-medvidqa"),
        data="medvidqa",
        model="microsoft/deberta-v3-large",
        epochs=32,
        learning_rate=1e-5,
        decoding="likeliest",
        training=_PAPER_TRAINING,
    ),
    # python train.py vptsl-tutorialvqa: about two minutes on two CPU cores.
    "vptsl-tutorialvqa": VPTSLRecipe(
        summary="The cue head on TutorialVQA's split by video, text only: small enough for a CPU.",
        out=Path("runs/vptsl-tutorialvqa"),
        data="tutorialvqa",
        model=_READER,
        test=False,
        cue_head=True,
        cue_head_epochs=2,
        cue_head_rate=4e-3,
        sentences=_SENTENCES,
        cohesion=True,
        recut=0.4,
        epochs=0,
        learning_rate=3e-5,
        head_rate=3e-4,
        window=256,
        overlap=32,
        training=TrainingSettings(batch_size=24, microbatch_size=24, weight_decay=0.3, remat=False, validations=1),
    ),
    # python train.py vptsl-tutorialvqa-paper: about 35 minutes on two CPU cores.
    "vptsl-tutorialvqa-paper": VPTSLRecipe(
        summary="The paper's method with MiniLM on that split, for comparison.",
        out=Path("runs/vptsl-tutorialvqa-paper"),
        data="tutorialvqa",
        model=_READER,
        test=False,
        decoding="likeliest",
        epochs=0.4,
        learning_rate=1e-4,
        head_rate=1e-3,
        window=384,
        overlap=96,
        training=replace(_SHORT_TRAINING, remat=False, validations=1),
    ),
    # python train.py vptsl-finetune --data FILE.jsonl
    "vptsl-finetune": VPTSLRecipe(
        summary="VPTSL on your own JSONL, from an encoder or from an earlier run.",
        out=Path("runs/vptsl-finetune"),
        data="",
        model=_READER,
        cue_head=True,
        cue_head_epochs=2,
        sentences=_SENTENCES,
        cohesion=True,
        recut=0.4,
        epochs=3,
        min_steps=100,
        head_rate=1e-3,
        training=_SHORT_TRAINING,
    ),
}
