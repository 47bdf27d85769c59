"""A video that the model has watched, ready for questions."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from grounding_core.errors import InputError
from grounding_core.questions import bare_options, check_question
from grounding_core.records import Cue, Question, VideoInfo
from jevjax.prompt import Prompt
from jevjax.reader import Reader
from jevjax.requests import check_request, lettered
from jevjax.results import Choice, Grounding, PerCandidate, choice_result, grounding_results
from jevjax.saved import Header, write_saved
from jevjax.settings import Sampling
from jevjax.timeline import Timeline

if TYPE_CHECKING:
    from jevjax.api import Model


class EncodedVideo:
    """Each question costs only its own tokens."""

    def __init__(
        self,
        model: "Model",
        source: str,
        info: VideoInfo,
        sampling: Sampling,
        cues: tuple[Cue, ...],
        timeline: Timeline,
        prompt: Prompt,
        reader: Reader,
    ) -> None:
        self.source, self.info, self.sampling, self.cues, self.timeline = source, info, sampling, cues, timeline
        self._model, self._prompt, self._reader = model, prompt, reader

    @property
    def tokens(self) -> int:
        return len(self._prompt)

    def save(self, path: str | Path) -> None:
        """For `Model.open`. The name ends in `.jev`."""
        header = Header(
            model=self._model.identity, source=self.source, video=self.info, sampling=self.sampling, cues=self.cues
        )
        write_saved(path, header, self._reader.snapshot(), self._reader.pictures)

    def ground(self, query: str, *, threshold: float | None = None, top_k: int = 1) -> Grounding:
        """When does it happen? A lower `threshold` than the checkpoint's, usually 0.25, gives longer spans."""
        return cast(Grounding, self.ask([Question("0", query)], threshold=threshold, top_k=top_k)[0])

    def choose(self, query: str, options: Sequence[str]) -> Choice:
        """Which option is right? The options are lettered for the model, and come back as they were given."""
        if isinstance(options, str) or not options:
            raise InputError("a choice question needs a list of at least two options")
        question = Question("0", query, options=tuple(options))
        check_question(question)
        asked = lettered(dataclasses.replace(question, options=bare_options(options)))
        return choice_result(question, self.ask([asked])[0].logits, self.timeline)

    def ask(
        self, questions: Sequence[Question], *, joint: bool = False, threshold: float | None = None, top_k: int = 1
    ) -> list[Grounding | Choice]:
        """Many questions at once, with options exactly as written. If `joint`, later ones see the earlier ones."""
        check_request(questions, threshold, top_k)
        if not questions:
            return []
        logits = dict(zip((question.id for question in questions), self._logits(questions, joint), strict=True))
        decoder, grounded = self._model.description.config.decoder, [q for q in questions if q.task == "grounding"]
        spans = iter(
            grounding_results(
                grounded,
                [logits[q.id] for q in grounded],
                self.timeline,
                threshold or decoder.threshold,
                decoder.smooth,
                top_k,
            )
        )
        return [choice_result(q, logits[q.id], self.timeline) if q.options else next(spans) for q in questions]

    def _logits(self, questions: Sequence[Question], joint: bool) -> list[PerCandidate]:
        model, video = self._model, self._prompt
        context = min(self.sampling.context, model.description.most_tokens)
        groups = model.description.prompter.groups(questions, self.timeline, video, context if joint else 0)
        prompts = [Prompt.join(group) for group in groups]
        model.description.require_length(len(video) + max(map(len, prompts)))
        logits = self._reader.logits(
            prompts, [len(question.options or self.timeline.centres) for question in questions]
        )
        if not all(np.isfinite(part).all() for part in logits):
            raise InputError("the model gives non-finite scores: its weights are damaged")
        return logits
