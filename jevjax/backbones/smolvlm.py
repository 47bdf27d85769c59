"""SmolVLM2's `config.json`, and how it maps onto the shared decoder: a Llama is Qwen3.5 without DeltaNet and gates."""

from dataclasses import dataclass, replace
from typing import Literal

from jevjax.backbones.config import BackboneConfig, RopeConfig, SiglipConfig, TextConfig

_LAYER: tuple[Literal["full_attention"]] = ("full_attention",)


@dataclass(frozen=True, kw_only=True)
class _Rope:
    rope_theta: float
    rope_type: Literal["default"] = "default"


@dataclass(frozen=True, kw_only=True)
class _Llama:
    """The defaults are transformers', which leaves them out of the file."""

    model_type: Literal["llama"]
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int = 32
    num_attention_heads: int = 32
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    max_position_embeddings: int = 2048
    rms_norm_eps: float = 1e-6
    hidden_act: Literal["silu"] = "silu"
    rope_theta: float = 1e4
    rope_scaling: None = None
    rope_parameters: _Rope | None = None
    """Takes the place of the two before it in the files that transformers 5 writes."""


@dataclass(frozen=True, kw_only=True)
class SmolVLMConfig:
    text_config: _Llama
    vision_config: SiglipConfig
    scale_factor: int = 2

    def backbone(self) -> BackboneConfig:
        llama = self.text_config
        head_width = llama.head_dim or llama.hidden_size // llama.num_attention_heads
        theta = (llama.rope_parameters or llama).rope_theta
        text = TextConfig(
            llama=True,
            vocab_size=llama.vocab_size,
            hidden_size=llama.hidden_size,
            intermediate_size=llama.intermediate_size,
            layer_types=_LAYER * llama.num_hidden_layers,
            max_position_embeddings=llama.max_position_embeddings,
            rms_norm_eps=llama.rms_norm_eps,
            num_attention_heads=llama.num_attention_heads,
            num_key_value_heads=llama.num_key_value_heads or llama.num_attention_heads,
            head_dim=head_width,
            rope_parameters=RopeConfig(
                rope_theta=theta, partial_rotary_factor=1, mrope_section=(head_width // 2, 0, 0)
            ),
            linear_num_key_heads=0,
            linear_num_value_heads=0,
            linear_key_head_dim=0,
            linear_value_head_dim=0,
        )
        vision = replace(self.vision_config, out_hidden_size=llama.hidden_size, spatial_merge_size=self.scale_factor)
        return BackboneConfig(model_type="smolvlm", text_config=text, vision_config=vision)
