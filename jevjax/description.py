"""All that a model is besides its weights, read from an official checkpoint, a plain backbone or a run."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer

from grounding_core.configs import parse_config, read_tokenizer
from grounding_core.errors import InputError
from grounding_core.folders import folder_kind, read_json, write_json, write_text
from grounding_core.records import Cue, VideoInfo
from jevjax.backbones.smolvlm import SmolVLMConfig
from jevjax.markers import QWEN, SMOLVLM, Markers
from jevjax.model import DecoderConfig, VideoJevConfig
from jevjax.prompt import Prompter
from jevjax.settings import Sampling
from jevjax.timeline import FrameRules, Timeline

RUN = "VideoJev run"
_PLAIN_TYPES = ("qwen3_5", "qwen3_5_moe", "smolvlm")
_SAMPLING = "sampling.json"
"""Ours alone: how a model that was trained here saw its videos."""


@dataclass(frozen=True)
class Description:
    """Files are read when they are first needed, so that planning a run takes only `config.json`."""

    folder: Path
    layers: int | None = None
    primed_readouts: bool = False
    """These two shape a new model on a plain backbone: see `VideoJevRecipe`."""

    @classmethod
    def of(cls, folder: Path, *, needs_head: bool = False) -> "Description":
        description = cls(folder / "model" if folder_kind(folder) == RUN else folder)
        if not (description.folder / "config.json").exists():
            raise InputError(f"{folder}: not a model's folder: it has no config.json")
        found = description._stored.get("model_type") or description._stored.get("kind")
        if found not in ("videojev", *_PLAIN_TYPES):
            raise InputError(
                f"{folder}: is a {found or 'folder of another kind'}, not a VideoJev, Qwen3.5 or SmolVLM2 model"
            )
        if needs_head and not description.has_head:
            raise InputError(f"{folder}: is a plain backbone with no decision head; train it with videojev-finetune")
        return description

    @cached_property
    def _stored(self) -> dict[str, Any]:
        return read_json(self.folder / "config.json")

    @property
    def has_head(self) -> bool:
        return self._stored["model_type"] == "videojev"

    @cached_property
    def config(self) -> VideoJevConfig:
        path, backbone = self.folder / "config.json", self._backbone
        parsed = parse_config(SmolVLMConfig, backbone, path).backbone() if self.markers is SMOLVLM else backbone
        values = self._stored if self.has_head else {"primed_readouts": self.primed_readouts}
        return parse_config(VideoJevConfig, values | {"backbone_config": parsed}, path)

    @cached_property
    def _backbone(self) -> dict[str, Any]:
        if self.has_head:
            return self._stored.get("backbone_config", {})
        if self.layers is None:
            return self._stored
        text = self._stored["text_config"] | {"num_hidden_layers": self.layers}
        if self.layers > self.published_layers:
            raise InputError(f"{self.folder}: has {self.published_layers} layers, not {self.layers}")
        if "layer_types" in text:
            text["layer_types"] = text["layer_types"][: self.layers]
        return self._stored | {"text_config": text}

    @property
    def published_layers(self) -> int:
        """Of a plain backbone."""
        return len(Description(self.folder).config.backbone_config.text_config.layer_types)

    @property
    def markers(self) -> Markers:
        return SMOLVLM if self._backbone.get("model_type") == "smolvlm" else QWEN

    @cached_property
    def sampling(self) -> Sampling:
        path = self.folder / _SAMPLING
        return parse_config(Sampling, read_json(path), path) if path.exists() else Sampling()

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = read_tokenizer(self.folder / "tokenizer.json")
        if not self.has_head:
            # Qwen lists some control tokens only here, and the readout tokens' ids come after theirs.
            listed = self._tokenizer_config.get("added_tokens_decoder", {})
            tokenizer.add_tokens([AddedToken(**listed[id]) for id in sorted(listed, key=int)])
            tokenizer.add_special_tokens(self._readouts)
        embedded = self.config.backbone_config.text_config.vocab_size
        if tokenizer.get_vocab_size() > embedded:
            raise InputError(f"{self.folder}: has {tokenizer.get_vocab_size()} tokens, but embeddings for {embedded}")
        return tokenizer

    @cached_property
    def prompter(self) -> Prompter:
        try:
            return Prompter(self.tokenizer, self._chat_template, self.markers, self.config.primed_readouts)
        except InputError as error:
            raise InputError(f"{self.folder}: {str(error).removeprefix(f'{self.folder}: ')}") from error

    def timeline(self, video: VideoInfo, sampling: Sampling, cues: Sequence[Cue] = ()) -> Timeline:
        return Timeline.of(video, sampling, self._frame_rules, self.prompter.subtitle_tokens(cues) if cues else 0)

    @cached_property
    def _frame_rules(self) -> FrameRules:
        backbone = self.config.backbone_config
        if self.markers is SMOLVLM:
            return FrameRules(backbone.token_side, 0, self.most_tokens)
        processor = parse_config(_VideoProcessor, self._processor.get("video_processor", {}), self.folder)
        return FrameRules(backbone.token_side, processor.size.shortest_edge)

    @property
    def most_tokens(self) -> int:
        return self.config.backbone_config.text_config.max_position_embeddings

    def require_length(self, tokens: int) -> None:
        if tokens > self.most_tokens:
            raise InputError(
                f"the video and its question make {tokens:,} tokens, and the model takes {self.most_tokens:,}: "
                "lower --context or --max-frames, or shorten the question"
            )

    def write(self, folder: Path, sampling: Sampling) -> None:
        """In the official layout."""
        write_json(folder / "config.json", self._stored if self.has_head else self._new_config())
        write_json(folder / "processor_config.json", self._processor)
        write_text(folder / "tokenizer.json", [self.tokenizer.to_str(pretty=True)])
        write_json(
            folder / "tokenizer_config.json", self._tokenizer_config if self.has_head else self._new_tokenizer_config()
        )
        write_text(folder / "chat_template.jinja", [self._chat_template])
        if sampling != Sampling():
            write_json(folder / _SAMPLING, dataclasses.asdict(sampling))
        else:
            (folder / _SAMPLING).unlink(missing_ok=True)

    def _new_config(self) -> dict[str, Any]:
        return {
            "architectures": ["VideoJevForVideoUnderstanding"],
            "model_type": "videojev",
            "backbone_config": self._backbone,
            "decide_token_id": self.tokenizer.token_to_id(self.markers.decide),
            "option_end_token_id": self.tokenizer.token_to_id(self.markers.option_end),
            "decoder": dataclasses.asdict(DecoderConfig()),
            "head_dim": self.config.head_dim,
            "head_logit_scale": self.config.head_logit_scale,
            "dtype": "bfloat16",
            "tie_word_embeddings": False,
        } | ({"primed_readouts": True} if self.primed_readouts else {})

    def _new_tokenizer_config(self) -> dict[str, Any]:
        elsewhere = ("added_tokens_decoder", "additional_special_tokens", "chat_template", "extra_special_tokens")
        kept = {name: value for name, value in self._tokenizer_config.items() if name not in elsewhere}
        return kept | {"extra_special_tokens": self._readouts}

    @property
    def _readouts(self) -> list[str]:
        return [self.markers.decide, self.markers.option_end]

    @cached_property
    def _tokenizer_config(self) -> dict[str, Any]:
        return read_json(self.folder / "tokenizer_config.json")

    @cached_property
    def _chat_template(self) -> str:
        if self.markers is SMOLVLM and (published := self.folder / "chat_template.json").exists():
            return read_json(published)["chat_template"]
        return (self.folder / "chat_template.jinja").read_text(encoding="utf-8")

    @cached_property
    def _processor(self) -> dict[str, Any]:
        """Qwen's folders keep the parts in files of their own."""
        if self.has_head or (self.folder / "processor_config.json").exists():
            return read_json(self.folder / "processor_config.json")
        return {
            "image_processor": read_json(self.folder / "preprocessor_config.json"),
            "video_processor": read_json(self.folder / "video_preprocessor_config.json"),
            "processor_class": "Qwen3VLProcessor",
        }


@dataclass(frozen=True)
class _Size:
    shortest_edge: int


@dataclass(frozen=True)
class _VideoProcessor:
    size: _Size
    image_mean: tuple[float, ...]
    image_std: tuple[float, ...]

    def __post_init__(self) -> None:
        if {*self.image_mean, *self.image_std} != {0.5}:
            raise ValueError("the video processor's image_mean and image_std must be 0.5")
