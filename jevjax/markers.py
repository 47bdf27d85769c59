"""The control tokens of each family of backbones."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Markers:
    decide: str
    option_end: str
    turn_end: str
    """The two readout tokens start from its embedding."""
    before_pair: tuple[str, ...]
    visual: str
    after_pair: str
    content_type: str
    """The kind of content for which the chat template writes `visual`."""
    grid_positions: bool
    """A pair's tokens share one time and count rows and columns, where otherwise they count on like text."""

    @property
    def controls(self) -> tuple[str, ...]:
        return self.decide, self.option_end, self.visual, *self.before_pair, self.after_pair


QWEN = Markers(
    decide="<|decide|>",
    option_end="<|option_end|>",
    turn_end="<|im_end|>",
    before_pair=("<|vision_start|>",),
    visual="<|video_pad|>",
    after_pair="<|vision_end|>",
    content_type="video",
    grid_positions=True,
)
# Its embeddings have no spare rows, but its tokenizer has spare tokens.
SMOLVLM = Markers(
    decide="<|reserved_special_token_0|>",
    option_end="<|reserved_special_token_1|>",
    turn_end="<end_of_utterance>",
    before_pair=("<fake_token_around_image>", "<global-img>"),
    visual="<image>",
    after_pair="<fake_token_around_image>",
    content_type="image",
    grid_positions=False,
)
