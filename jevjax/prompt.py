"""The video and its questions as tokens, in the checkpoint's own chat template."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, groupby

import jinja2.sandbox
import numpy as np
from jaxtyping import Bool, Int
from tokenizers import Tokenizer

from grounding_core.errors import InputError
from grounding_core.records import Cue, Question
from jevjax.backbones.delta_rule import CHUNK
from jevjax.markers import QWEN, Markers
from jevjax.timeline import Timeline

PLAIN_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}{{ '\\n' }}{% for item in message.content %}"
    "{{ '<|vision_start|><|video_pad|><|vision_end|>' if item.type == 'video' else item.text }}"
    "{% endfor %}<|im_end|>{{ '\\n' }}{% endfor %}"
)
"""The least that a chat template can be, for models that are made here."""
PRIMING_WORDS = 32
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
    pairs: Int[np.ndarray, " length"]
    """The pair of frames that a visual token shows. One past the last is the whole video."""
    words: Int[np.ndarray, "length words"]
    """See `Tokens.words`. Only primed readouts give it a width."""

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
    def __init__(self, tokenizer: Tokenizer, chat_template: str, markers: Markers = QWEN, primed: bool = False) -> None:
        """The tokenizer is one that reads special tokens as plain text."""
        self._controls = {token.content: id for id, token in tokenizer.get_added_tokens_decoder().items()}
        self._markers, self._primed = markers, primed
        for name in markers.controls:
            if name not in self._controls:
                raise InputError(f"the tokenizer has no {name} token")
        # Every video repeats the same few time strings.
        self._encode = lru_cache(maxsize=2**15)(lambda text: tokenizer.encode(text, add_special_tokens=False).ids)
        frame = map(self._parse, _template_frame(chat_template, markers))
        self._before_video, self._after_video, self._turn_start, self._turn_end = frame

    def video(self, timeline: Timeline, cues: Sequence[Cue] = ()) -> Prompt:
        """The start of the first turn. Each cue follows the pair whose cell holds its middle."""
        markers, (rows, columns) = self._markers, timeline.grid
        *before, pad, after = (self._controls[x] for x in (*markers.before_pair, markers.visual, markers.after_pair))
        pairs: list[list[Part]] = [[time, *before, pad, after] for time in _time_strings(timeline)]
        for cue in cues:
            pairs[timeline.bounds[1:, 0].searchsorted((cue.start + cue.end) / 2, "right")].append(_spoken(cue))
        ids = self._ids([*self._before_video, *chain.from_iterable(pairs), *self._after_video])

        grid = np.indices((1, rows, columns)).reshape(3, -1).T
        offsets = grid if markers.grid_positions else np.arange(len(grid))[:, None]
        steps, copies = np.where(ids == pad, offsets.max() + 1, 1), np.where(ids == pad, len(grid), 1)
        ids, positions = ids.repeat(copies), (steps.cumsum() - steps).repeat(copies)[:, None].repeat(3, axis=1)
        positions[ids == pad] += np.tile(offsets, (len(pairs), 1))
        video = self._prompt(ids, positions, np.zeros(len(ids), bool))
        video.pairs[video.is_visual] = np.arange(len(pairs)).repeat(len(grid))
        return video

    def subtitle_tokens(self, cues: Sequence[Cue]) -> int:
        return sum(len(self._encode(_spoken(cue))) for cue in cues)

    def turn(self, question: Question, timeline: Timeline, after: Prompt, *, first: bool) -> Prompt:
        """A question's turn. The `first` one ends the turn that the video began."""
        markers, pairs = self._markers, len(timeline.centres)
        option_end, decide, picture = (self._controls[x] for x in (markers.option_end, markers.decide, markers.visual))
        options: list[Part] = [picture] * pairs
        if question.options or not self._primed:
            options = [
                part for text in question.options or _time_strings(timeline) for part in (text, option_end, "\n")
            ]
        ids = self._ids(
            [
                *(["\n"] if first else self._turn_start),
                f"Task: {_TASKS[question.task]}\nQuestion: {question.query}\nOptions:\n",
                *options,
                decide,
                *self._turn_end,
            ]
        )
        positions = np.arange(len(ids), dtype=np.int32)[:, None].repeat(3, axis=1) + after.next_position
        turn = self._prompt(ids, positions, np.isin(ids, (picture, option_end, decide)))
        if self._primed:
            self._prime(turn, question, pairs)
        return turn

    def _prime(self, turn: Prompt, question: Question, pairs: int) -> None:
        """Starts each readout as the mean of what it stands for. Equal tokens leave a small model's states all alike.

        An interval stands for its pair of frames, and an option for its words. The deciding token stands for what they
        are compared with: the query's words, or the whole video.
        """
        *options, decide = np.flatnonzero(turn.is_readout)
        if question.options:
            texts = list(zip(options, question.options, strict=True))
            turn.is_visual[decide], turn.pairs[decide] = True, pairs
        else:
            texts, turn.pairs[options] = [(decide, question.query)], range(pairs)
        for place, text in texts:
            words = self._encode(f" {text}")[:PRIMING_WORDS]
            turn.words[place, : len(words)] = np.add(words, 1)

    def _prompt(self, ids: np.ndarray, positions: np.ndarray, is_readout: np.ndarray) -> Prompt:
        words = np.zeros((len(ids), PRIMING_WORDS * self._primed), np.int32)
        is_visual = ids == self._controls[self._markers.visual]
        return Prompt(ids, positions.astype(np.int32), is_visual, is_readout, np.zeros(len(ids), np.int32), words)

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


def _spoken(cue: Cue) -> str:
    return f" {cue.text}\n"


def _time_strings(timeline: Timeline) -> list[str]:
    return [f"<{centre:.1f} seconds>" for centre in timeline.centres.tolist()]


def _template_frame(chat_template: str, markers: Markers) -> list[str]:
    """What the template writes before and after the video, and at the start and the end of a turn."""
    first = {"role": "user", "content": [{"type": markers.content_type}, {"type": "text", "text": "\0"}]}
    later = {"role": "user", "content": [{"type": "text", "text": "\0"}]}
    try:
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        rendered = environment.from_string(chat_template).render(messages=[first, later])
        before_video, after_video, between, turn_end = re.split(f"\0|{re.escape(markers.visual)}", rendered)
    except (jinja2.TemplateError, ValueError) as error:
        raise InputError(f"the chat template cannot hold a video and its questions: {error}") from error
    return [before_video, after_video, between.removeprefix(turn_end), turn_end]
