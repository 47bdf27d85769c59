"""Questions on their way to the model. Nothing heavy is imported here, so that a mistake is refused at once."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from grounding_core.errors import InputError
from grounding_core.questions import check_question, check_top_k, lettered_options
from grounding_core.records import Cue, Question
from grounding_core.settings import require_between
from jevjax.settings import Sampling

_log = logging.getLogger(__name__)

SAVED_SUFFIX = ".jev"
Subtitles = str | Path | Sequence[Cue]


def check_request(questions: Sequence[Question], threshold: float | None, top_k: int) -> None:
    for question in questions:
        check_question(question)
    if repeated := [id for id, count in Counter(question.id for question in questions).items() if count > 1]:
        raise InputError(f"more than one question has the id {repeated[0]}")
    require_between(1e-6, 1 - 1e-6, threshold=threshold)
    check_top_k(top_k)


def lettered(question: Question) -> Question:
    """With its options as the released models saw them in training."""
    return dataclasses.replace(question, options=lettered_options(question.options))


def cues_for(video: str | Path, subtitles: Subtitles | None, sampling: Sampling) -> tuple[Cue, ...]:
    """The subtitles that were given, or else the video's own, if the model reads any."""
    from grounding_core.media.names import find_subtitles
    from grounding_core.media.subtitles import read_subtitles, subtitles_inside

    if isinstance(subtitles, str | Path):
        return read_subtitles(subtitles)
    if subtitles is not None or not sampling.subtitles:
        return tuple(sorted(subtitles or (), key=lambda cue: cue.start))
    beside = find_subtitles(Path(video))
    if not (cues := subtitles_inside(video) if beside == Path(video) else read_subtitles(beside)):
        _log.warning("%s: has no subtitles beside it or inside it, so the model sees only its frames", video)
    return cues


def is_saved(path: str | Path) -> bool:
    return Path(path).suffix.lower() == SAVED_SUFFIX
