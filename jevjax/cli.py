"""The `jevjax` command."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tyro.conf import Positional

from grounding_core.asking import Asking
from grounding_core.commands import Score, dispatch
from grounding_core.datasets import dataset_protocol
from grounding_core.errors import InputError
from grounding_core.paths import require_output
from grounding_core.records import Question
from grounding_core.settings import Evaluation
from grounding_core.showing.finding import Showable
from grounding_core.showing.terminal import results_table
from jevjax.recipes import RECIPES
from jevjax.requests import SAVED_SUFFIX, check_request, cues_for, is_saved
from jevjax.settings import RELEASED_MODEL, Sampling

if TYPE_CHECKING:
    from jevjax.encoded import EncodedVideo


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


@dataclass(frozen=True, kw_only=True)
class Ask(Asking, Watching):
    """Ask a video when something happens, or which option is right.

    With no query it keeps asking for them. There, QUERY | OPTION | OPTION is a choice.
    """

    video: Positional[Path]
    """A video, or a .jev file that --save wrote."""
    queries: Positional[tuple[str, ...]] = ()
    options: tuple[str, ...] = ()
    """Makes the one query a choice between these."""
    questions: Path | None = None
    """A JSONL with a `query`, and perhaps an `id` and `options`, on each line."""
    model: str = RELEASED_MODEL
    """A hub name, an exported folder or a run folder."""
    subtitles: Path | None = None
    """Read these beside the frames. A model that was trained so finds the video's own by itself."""
    frames_only: bool = False
    """Read no subtitles, even with such a model."""
    joint: bool = False
    """Let later questions see the earlier ones, as the paper's tables do."""
    save: Path | None = None
    """Keep the encoded video in this .jev file, which then stands in for the video."""

    def run(self) -> None:
        questions = self._questions()
        check_request(questions, self.threshold, self.top_k)
        if self.save:
            require_output(self.save, SAVED_SUFFIX)
        video = self._watch([question.task for question in questions])
        if self.save:
            video.save(self.save)

        def answer(query: str, *options: str) -> Showable:
            return (
                video.choose(query, options)
                if options
                else video.ground(query, threshold=self.threshold, top_k=self.top_k)
            )

        if self.options:
            results: Sequence[Showable] = [answer(self.queries[0], *self.options)]
        else:
            results = video.ask(questions, joint=self.joint, threshold=self.threshold, top_k=self.top_k)
        self.show(results, lambda line: answer(*map(str.strip, line.split("|"))), Path(video.source).name, video.source)

    def _watch(self, tasks: Sequence[str]) -> "EncodedVideo":
        """All that can be refused is, before the weights are fetched."""
        settings: dict = {"fps": self.fps, "max_frames": self.max_frames, "context": self.context}
        if is_saved(self.video):
            from grounding_core.sharding import compute_dtype
            from jevjax.saved import read_header

            header = read_header(self.video)
            if self.subtitles or (self.frames_only and header.cues):
                flag = "--subtitles" if self.subtitles else "--frames-only"
                raise InputError(f"{self.video}: keeps the subtitles that it was encoded with; leave out {flag}")
            header.require_settings(self.video, compute_dtype(self.dtype), **settings)
            self.check_outputs(tasks, header.source)
        else:
            from grounding_core.media.video import probe_video

            self.check_outputs(tasks, self.video, needs_questions=not self.save)
            info = probe_video(self.video)
            from grounding_core.hub import model_folder
            from jevjax.description import Description
            from jevjax.forecast import announce

            usual = Description.of(model_folder(self.model, config_only=True), needs_head=True).sampling
            cues = cues_for(self.video, () if self.frames_only else self.subtitles, usual)
            announce(self.model, info, cues, self.dtype, **settings)
            settings["subtitles"] = cues
        from jevjax.api import load

        model = load(self.model, dtype=self.dtype)
        return (model.open if is_saved(self.video) else model.encode)(self.video, **settings)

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
    subtitles: bool | None = None
    """Read the subtitles beside the frames. By default, if the model was trained so."""
    pick_threshold: bool = False
    """First find the threshold with the best mIoU on the validation split, and use that."""

    def run(self) -> None:
        from grounding_core.evaluation import run_evaluation, validation_records
        from grounding_core.hub import model_folder
        from jevjax.api import load
        from jevjax.description import Description
        from jevjax.thresholds import THRESHOLDS, pick_threshold

        check_request([], self.threshold, 1)
        if self.pick_threshold and self.threshold:
            raise InputError("give --threshold or --pick-threshold, not both")
        protocol, description = dataset_protocol(self.data), Description.of(model_folder(self.model, config_only=True))
        sampling = description.sampling.changed(fps=protocol.fps, context=protocol.context)
        sampling = sampling.changed(fps=self.fps, max_frames=self.max_frames, context=self.context)
        sampling = sampling.changed(subtitles=self.subtitles)
        asking: dict = {
            "joint": bool(protocol.joint) if self.joint is None else self.joint,
            "threshold": self.threshold or description.config.decoder.threshold,
        }
        model = functools.cache(lambda: load(self.model, dtype=self.dtype))
        if self.pick_threshold:
            records, sweeping = validation_records(self, sampling.media), asking | {"sweep": THRESHOLDS}
            asking["threshold"] = pick_threshold(model().copyable(sampling, **sweeping), records, asking["threshold"])
        applied = dataclasses.asdict(sampling) | asking
        metrics = run_evaluation(self, sampling.media, applied, lambda _: model().copyable(sampling, **asking))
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
