"""The training loss of a batch."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from grounding_core.layers import Params
from grounding_core.loss import Batch, Loss
from jevjax.backbones.language import Tokens, causal_ranges
from jevjax.losses import decision_loss
from jevjax.model import VideoJev


@dataclass(frozen=True)
class Objective:
    module: VideoJev
    soft_iou_weight: float
    trains_language: bool = True

    def logits(self, params: Params, batch: Batch) -> jax.Array:
        """[batch, questions, candidates]."""
        tokens = Tokens.of(batch)
        scores: Any = self.module.apply({"params": params}, tokens, batch["deciders"])
        return jax.vmap(jax.numpy.take)(scores, batch["candidates"])

    def __call__(self, params: Params, batch: Batch) -> Loss:
        labels, durations, mask, is_choice = (batch[name] for name in ("labels", "durations", "mask", "is_choice"))
        loss = decision_loss(self.logits(params, batch), labels, durations, mask, is_choice, self.soft_iou_weight)
        return loss._replace(tokens=(batch["segments"] > 0).sum(), loop_flops=self._attention_flops(batch))

    def _attention_flops(self, batch: Batch) -> jax.Array:
        """Two products forward and five backward for each visible key. The last layer has few queries."""
        config = self.module.config.backbone_config.text_config
        products = 2 + self.trains_language * (5 + 2 * self.module.remat)
        pairs = jax.numpy.diff(causal_ranges(batch["segments"])).sum(dtype=np.float32)
        return pairs * (2.0 * products * config.num_attention_heads * config.head_dim * (config.periods - 1))
