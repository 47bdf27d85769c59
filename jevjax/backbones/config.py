"""A backbone's dimensions. The fields carry the names that they have in `config.json`."""

from dataclasses import dataclass
from typing import ClassVar, Literal


@dataclass(frozen=True, kw_only=True)
class RopeConfig:
    rope_theta: float
    partial_rotary_factor: float
    mrope_section: tuple[int, int, int]
    mrope_interleaved: Literal[True] = True
    rope_type: Literal["default"] = "default"


@dataclass(frozen=True, kw_only=True)
class TextConfig:
    vocab_size: int
    hidden_size: int
    layer_types: tuple[Literal["linear_attention", "full_attention"], ...]
    max_position_embeddings: int
    rms_norm_eps: float = 1e-6
    initializer_range: float = 0.02
    hidden_act: Literal["silu"] = "silu"

    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    rope_parameters: RopeConfig
    attention_bias: Literal[False] = False
    attn_output_gate: Literal[True] = True
    llama: bool = False
    """Attention has no gate and no norms of its own, and the other norms store their scales as they are."""

    linear_num_key_heads: int
    linear_num_value_heads: int
    linear_key_head_dim: int
    linear_value_head_dim: int
    linear_conv_kernel_dim: int = 4

    intermediate_size: int = 0
    num_experts: int = 0
    """Zero for a dense model."""
    num_experts_per_tok: int = 0
    moe_intermediate_size: int = 0
    shared_expert_intermediate_size: int = 0

    def __post_init__(self) -> None:
        if not self.periods or self.layer_types != self.periods * (
            *["linear_attention"] * self.delta_layers,
            "full_attention",
        ):
            raise ValueError("layer_types must repeat some linear_attention layers and then one full_attention layer")

    @property
    def periods(self) -> int:
        """How many times the DeltaNet layers and the attention layer after them repeat."""
        return self.layer_types.count("full_attention")

    @property
    def delta_layers(self) -> int:
        """In each period."""
        return len(self.layer_types) // self.periods - 1

    @property
    def norm_offset(self) -> float:
        """Qwen3.5 stores most scales as their difference from one."""
        return float(not self.llama)

    @property
    def delta_channels(self) -> int:
        """The width of DeltaNet's queries, keys and values together."""
        keys = self.linear_num_key_heads * self.linear_key_head_dim
        return 2 * keys + self.linear_num_value_heads * self.linear_value_head_dim


@dataclass(frozen=True, kw_only=True)
class VisionConfig:
    depth: int
    hidden_size: int
    intermediate_size: int
    out_hidden_size: int
    num_heads: int
    num_position_embeddings: int
    patch_size: Literal[16] = 16
    spatial_merge_size: Literal[2] = 2
    temporal_patch_size: Literal[2] = 2
    in_channels: Literal[3] = 3
    hidden_act: Literal["gelu_pytorch_tanh"] = "gelu_pytorch_tanh"
    deepstack_visual_indexes: tuple[()] = ()
    passes: ClassVar[int] = 1
    """Through the blocks, for a pair of frames."""


@dataclass(frozen=True, kw_only=True)
class SiglipConfig:
    """The defaults are transformers', which leaves them out of the file."""

    model_type: Literal["smolvlm_vision"]
    hidden_size: int = 1152
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 16
    image_size: int = 224
    patch_size: int = 32
    hidden_act: Literal["gelu_pytorch_tanh"] = "gelu_pytorch_tanh"
    layer_norm_eps: float = 1e-6
    out_hidden_size: int = 0
    spatial_merge_size: int = 0
    """This and the one before come from the rest of the file."""
    passes: ClassVar[int] = 2

    def __post_init__(self) -> None:
        if self.layer_norm_eps != 1e-6:
            raise ValueError("layer_norm_eps must be 1e-6")

    @property
    def depth(self) -> int:
        return self.num_hidden_layers

    @property
    def num_heads(self) -> int:
        return self.num_attention_heads


TowerConfig = VisionConfig | SiglipConfig


@dataclass(frozen=True, kw_only=True)
class BackboneConfig:
    model_type: Literal["qwen3_5", "qwen3_5_moe", "smolvlm"]
    text_config: TextConfig
    vision_config: TowerConfig

    @property
    def token_side(self) -> int:
        """The pixels that a video token covers, each way."""
        return self.vision_config.patch_size * self.vision_config.spatial_merge_size
