"""The video and its questions as tokens, in the checkpoint's own chat template."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

import jinja2.sandbox
import numpy as np
from jaxtyping import Bool, Int
from tokenizers import Tokenizer

from grounding_core.errors import InputError
from grounding_core.records import Question
from jevjax.backbones.delta_rule import CHUNK
from jevjax.timeline import Timeline

DECIDE, OPTION_END = "<|decide|>", "<|option_end|>"
_VIDEO, _VISION_START, _VISION_END = "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"
CONTROLS = (DECIDE, OPTION_END, _VIDEO, _VISION_START, _VISION_END)
PLAIN_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}{{ '\\n' }}{% for item in message.content %}"
    "{{ '<|vision_start|><|video_pad|><|vision_end|>' if item.type == 'video' else item.text }}"
    "{% endfor %}<|im_end|>{{ '\\n' }}{% endfor %}"
)
"""The least that a chat template can be, for models that are made here."""
_TASKS = {"grounding": "temporal grounding", "choice": "single-choice video question answering"}

Part = str | int
"""Plain text, or the id of a control token. So users' text can never become one."""


@dataclass(frozen=True, eq=False)
class Prompt:
    """Some tokens, with what the model needs to know about each."""

    ids: Int[np.ndarray, " length"]
    positions: Int[np.ndarray, "length 3"]
    is_visual: Bool[np.ndarray, " length"]
    is_readout: Bool[np.ndarray, " length"]
    """A question has one for each option, and then one for `<|decide|>`."""

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, places: slice) -> "Prompt":
        return Prompt(*(array[places] for array in vars(self).values()))

    @staticmethod
    def join(prompts: Iterable["Prompt"]) -> "Prompt":
        return Prompt(*map(np.concatenate, zip(*(vars(prompt).values() for prompt in prompts), strict=True)))

    @property
    def next_position(self) -> int:
        return int(self.positions[-1].max()) + 1


def whole_chunks(length: int) -> int:
    return -(-length // CHUNK) * CHUNK


class Prompter:
    def __init__(self, tokenizer: Tokenizer, chat_template: str) -> None:
        """The tokenizer is one that reads special tokens as plain text."""
        self._controls = {token.content: id for id, token in tokenizer.get_added_tokens_decoder().items()}
        for name in CONTROLS:
            if name not in self._controls:
                raise InputError(f"the tokenizer has no {name} token")
        # Every video repeats the same few time strings.
        self._encode = lru_cache(maxsize=2**15)(lambda text: tokenizer.encode(text, add_special_tokens=False).ids)
        frame = map(self._parse, _template_frame(chat_template))
        self._before_video, self._after_video, self._turn_start, self._turn_end = frame

    def video(self, timeline: Timeline) -> Prompt:
        """The start of the first turn. A pair's tokens share one time, and count their rows and columns from it."""
        start, pad, end = (self._controls[name] for name in (_VISION_START, _VIDEO, _VISION_END))
        pairs = [part for time in _time_strings(timeline) for part in (time, start, pad, end)]
        ids = self._ids([*self._before_video, *pairs, *self._after_video])

        rows, columns = timeline.grid
        steps, copies = np.where(ids == pad, max(rows, columns), 1), np.where(ids == pad, rows * columns, 1)
        ids, positions = ids.repeat(copies), (steps.cumsum() - steps).repeat(copies)[:, None].repeat(3, axis=1)
        positions[ids == pad] += np.tile(np.indices((1, rows, columns)).reshape(3, -1).T, (len(timeline.centres), 1))
        return Prompt(ids, positions.astype(np.int32), ids == pad, np.zeros(len(ids), bool))

    def turn(self, question: Question, timeline: Timeline, after: Prompt, *, first: bool) -> Prompt:
        """A question's turn. The `first` one ends the turn that the video began."""
        option_end, decide = self._controls[OPTION_END], self._controls[DECIDE]
        candidates = question.options or _time_strings(timeline)
        ids = self._ids(
            [
                *(["\n"] if first else self._turn_start),
                f"Task: {_TASKS[question.task]}\nQuestion: {question.query}\nOptions:\n",
                *(part for candidate in candidates for part in (candidate, option_end, "\n")),
                decide,
                *self._turn_end,
            ]
        )
        positions = np.arange(len(ids), dtype=np.int32)[:, None].repeat(3, axis=1) + after.next_position
        return Prompt(ids, positions, np.zeros(len(ids), bool), (ids == option_end) | (ids == decide))

    def groups(
        self, questions: Sequence[Question], timeline: Timeline, video: Prompt, context: float
    ) -> list[list[Prompt]]:
        """The joint layout: turns follow one another, and start from the video again when the context is full."""
        groups: list[list[Prompt]] = []
        length = 0
        for question in questions:
            turn = self.turn(question, timeline, groups[-1][-1], first=False) if groups and length < context else None
            if turn is None or whole_chunks(length + len(turn)) > context:
                turn, length = self.turn(question, timeline, video, first=True), len(video)
                groups.append([])
            groups[-1].append(turn)
            length += len(turn)
        return groups

    def _parse(self, text: str) -> list[Part]:
        pattern = "|".join(map(re.escape, sorted(self._controls, key=len, reverse=True)))
        return [self._controls.get(part, part) for part in re.split(f"({pattern})", text) if part]

    def _ids(self, parts: Iterable[Part]) -> Int[np.ndarray, " length"]:
        ids: list = []
        for kind, run in groupby(parts, type):
            alike = list(run)
            ids += self._encode("".join(map(str, alike))) if kind is str else alike
        return np.array(ids, np.int32)


def _time_strings(timeline: Timeline) -> list[str]:
    return [f"<{centre:.1f} seconds>" for centre in timeline.centres.tolist()]


def _template_frame(chat_template: str) -> list[str]:
    """What the template writes before and after the video, and at the start and the end of a turn."""
    first = {"role": "user", "content": [{"type": "video"}, {"type": "text", "text": "\0"}]}
    later = {"role": "user", "content": [{"type": "text", "text": "\0"}]}
    try:
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        rendered = environment.from_string(chat_template).render(messages=[first, later])
        before_video, after_video, between, turn_end = re.split(f"\0|{re.escape(_VIDEO)}", rendered)
    except (jinja2.TemplateError, ValueError) as error:
        raise InputError(f"the chat template cannot hold a video and its questions: {error}") from error
    return [before_video, after_video, between.removeprefix(turn_end), turn_end]
