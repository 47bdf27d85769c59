"""The `jevjax` command."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from grounding_core.commands import Score, clock, dispatch, print_json, results_table
from grounding_core.datasets import dataset_protocol
from grounding_core.errors import InputError
from grounding_core.records import Question
from grounding_core.settings import DTypeName, Evaluation
from jevjax.recipes import RECIPES
from jevjax.requests import check_request, check_threshold, is_saved, require_saved_name
from jevjax.settings import RELEASED_MODEL, Sampling


@dataclass(frozen=True, kw_only=True)
class Watching:
    fps: float | None = None
    """Frames a second. The released models take 2, and the paper grounds at 4."""
    max_frames: int | None = None
    """A longer video is sampled at a lower rate. The released models take 2,048."""
    context: int | None = None
    """Tokens; frames shrink until the video fits. The released models take 262,144."""
    threshold: float | None = None
    """The probability that a moment must pass to lengthen a span. The released models take 0.25."""

    def __post_init__(self) -> None:
        Sampling().changed(fps=self.fps, max_frames=self.max_frames, context=self.context)
        check_threshold(self.threshold)


@dataclass(frozen=True, kw_only=True)
class Ask(Watching):
    """Ask a video when something happens, or which option is right."""

    video: Positional[Path]
    queries: Positional[tuple[str, ...]] = ()
    options: tuple[str, ...] = ()
    """Makes the one query a choice between these."""
    questions: Path | None = None
    """A JSONL with a `query`, and perhaps an `id` and `options`, on each line."""
    model: str = RELEASED_MODEL
    """A hub name, an exported folder or a run folder."""
    dtype: DTypeName | None = None
    """The type to compute in; by default bfloat16 on accelerators and float32 on a CPU."""
    joint: bool = False
    """Let later questions see the earlier ones, as the paper's tables do."""
    top_k: int = 1
    """Give up to this many separate spans."""
    json: bool = False
    """Print one JSON list."""
    save: Path | None = None
    """Keep the encoded video in this .jev file, which then stands in for the video."""

    def run(self) -> None:
        from grounding_core.media.video import probe_video

        questions = self._questions()
        check_request(questions, self.threshold, self.top_k)
        if self.save:
            require_saved_name(self.save)
        if not is_saved(self.video):
            probe_video(self.video)
        from jevjax.api import load
        from jevjax.results import Choice

        model = load(self.model, dtype=self.dtype)
        read = model.open if is_saved(self.video) else model.encode
        video = read(self.video, fps=self.fps, max_frames=self.max_frames, context=self.context)
        if self.save:
            video.save(self.save)
        if self.options:
            results = [video.choose(self.queries[0], self.options)]
        else:
            results = video.ask(questions, joint=self.joint, threshold=self.threshold, top_k=self.top_k)
        if self.json:
            print_json([result.to_json() for result in results])
            return
        for result in results:
            answer = result.answer if isinstance(result, Choice) else " to ".join(map(clock, result.interval))
            print(f"{result.query}\n  {answer}  ({result.confidence:.0%})")

    def _questions(self) -> list[Question]:
        if self.options and (len(self.queries) != 1 or self.questions):
            raise InputError("--options needs exactly one query, given before it")
        if self.questions and self.queries:
            raise InputError("give queries or --questions, not both")
        if self.questions:
            from grounding_core.jsonl import read_questions

            return read_questions(self.questions)
        return [Question(str(index), query, options=self.options) for index, query in enumerate(self.queries)]


@dataclass(frozen=True, kw_only=True)
class Evaluate(Watching, Evaluation):
    """Score a model on a dataset or a JSONL file. A benchmark's settings default to the paper's."""

    joint: bool | None = None
    """Let a video's later questions see its earlier ones. On for the benchmarks, and off for a JSONL."""

    def run(self) -> None:
        from grounding_core.evaluation import run_evaluation
        from grounding_core.hub import model_folder
        from jevjax.api import load
        from jevjax.description import Description

        protocol, description = dataset_protocol(self.data), Description.of(model_folder(self.model, config_only=True))
        sampling = description.sampling.changed(fps=protocol.fps, context=protocol.context)
        sampling = sampling.changed(fps=self.fps, max_frames=self.max_frames, context=self.context)
        asking = {
            "joint": bool(protocol.joint) if self.joint is None else self.joint,
            "threshold": self.threshold or description.config.decoder.threshold,
        }
        applied = dataclasses.asdict(sampling) | asking
        metrics = run_evaluation(
            self, "video", applied, lambda folder: load(folder, dtype=self.dtype).copyable(sampling, **asking)
        )
        print(results_table({str(self.out): metrics}))


@dataclass(frozen=True)
class Export:
    """Write a run's best checkpoint in the official VideoJev layout, with LoRA merged."""

    model: Positional[str]
    """A run folder, or any other VideoJev model."""
    out: Positional[Path]

    def run(self) -> None:
        from jevjax.exporting import export

        export(self.model, self.out)


def main(arguments: Sequence[str] | None = None) -> None:
    dispatch("jevjax", {"ask": Ask, "evaluate": Evaluate, "score": Score, "export": Export}, RECIPES, arguments)
