"""The video and the questions that both sides of the VideoJev rows get."""

from collections.abc import Callable
from typing import Any

import numpy as np
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from benchmarks.measuring import Setting
from benchmarks.published import qwen_4b, qwen_800m
from grounding_core.records import Question
from jevjax.markers import QWEN
from jevjax.prompt import PLAIN_TEMPLATE, Prompter
from jevjax.timeline import Timeline


def backbone(setting: Setting) -> Callable[..., dict[str, Any]]:
    return qwen_800m if setting.device == "cpu" else qwen_4b


def _prompter() -> Prompter:
    """It cuts text as Qwen's tokenizer does: a token for each common word, digit and sign."""
    tokenizer = Tokenizer(models.WordLevel({token: id for id, token in enumerate("?<>.\n0123456789")}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r" ?[A-Za-z]+|[^A-Za-z]"), "isolated")
    tokenizer.add_special_tokens([*QWEN.controls, "<|im_start|>", "<|im_end|>"])
    return Prompter(tokenizer, PLAIN_TEMPLATE)


class Inputs:
    def __init__(self, pairs: int, height: int, width: int, questions: int) -> None:
        self.frames = np.random.default_rng(0).integers(256, size=(2 * pairs, height, width, 3), dtype=np.uint8)
        self.timeline = Timeline(np.arange(2 * pairs) / 2, pairs, 2.0, (height, width))
        self.questions = [
            Question(str(n), f"Person {n} opens the door and walks in.", ((2.0, 9.0),)) for n in range(questions)
        ]
        prompter = _prompter()
        self.video = prompter.video(self.timeline)
        (self.turns,) = prompter.groups(self.questions, self.timeline, self.video, np.inf)

    def features(self, width: int) -> np.ndarray:
        """In place of the frozen vision tower's."""
        return np.random.default_rng(0).normal(0, 0.02, (self.video.is_visual.sum(), width)).astype(np.float32)
