"""VideoJev: a vision tower, a language model and the decision head, which are also its parameter groups."""

from dataclasses import dataclass, field
from functools import cache, partial
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from grounding_core.layers import Params
from jevjax.backbones.config import BackboneConfig, SiglipConfig
from jevjax.backbones.delta_rule import CHUNK
from jevjax.backbones.language import LanguageModel, Memory, Tokens
from jevjax.backbones.siglip import SiglipTower
from jevjax.backbones.vision import VisionTower
from jevjax.head import DecisionHead


@dataclass(frozen=True, kw_only=True)
class DecoderConfig:
    threshold: float = 0.25
    smooth: int = 1
    postprocess: Literal["round_repair_clamp_v1"] = "round_repair_clamp_v1"


@dataclass(frozen=True, kw_only=True)
class VideoJevConfig:
    """The fields carry the names that they have in the official `config.json`."""

    backbone_config: BackboneConfig
    head_dim: int = 512
    head_logit_scale: float = 10.0
    decoder: DecoderConfig = field(default_factory=DecoderConfig)
    primed_readouts: bool = False
    """Ours alone: see `Prompter._prime`."""


class VideoJev(nn.Module):
    config: VideoJevConfig
    dtype: DTypeLike = jnp.float32
    remat: bool = False

    def setup(self) -> None:
        tower = self.config.backbone_config.vision_config
        self.vision = (
            SiglipTower(tower, self.dtype) if isinstance(tower, SiglipConfig) else VisionTower(tower, self.dtype)
        )
        self.language = LanguageModel(self.config.backbone_config.text_config, self.dtype, self.remat)
        self.head = DecisionHead(self.config.head_dim, self.config.head_logit_scale)

    def __call__(self, tokens: Tokens, deciders: Int[Array, "batch readouts"]) -> Float[Array, "batch readouts"]:
        """Each option's logit, at its readout. The features in `tokens` come from `see`."""
        return self.head(self.language(tokens)[0], deciders)

    def see(self, frames: Array) -> Float[Array, "pairs tokens width"]:
        return self.vision(frames)

    def read(self, tokens: Tokens, memory: Memory) -> tuple[Float[Array, "1 readouts width"], Memory]:
        return self.language(tokens, memory)

    def score(self, states: Float[Array, "readouts width"], deciders: Int[Array, " readouts"]) -> Array:
        return self.head(states, deciders)


def init_videojev(config: VideoJevConfig, key: jax.Array) -> Params:
    def run_all(model: VideoJev) -> None:
        side = config.backbone_config.token_side
        features = model.see(jnp.zeros((1, 2, side, side, 3), jnp.uint8)).repeat(CHUNK, axis=1)
        ids = jnp.zeros((1, CHUNK), int)
        model(Tokens(ids, ids > 0, features, jnp.zeros((1, CHUNK, 3), int), ids, ids[:, :1]), ids[:, :1])

    return VideoJev(config).init(key, method=run_all)["params"]


@cache
def parameter_shapes(config: VideoJevConfig) -> Params:
    """With the logical axes that the sharding table places."""
    return jax.eval_shape(partial(init_videojev, config), jax.random.key(0))
