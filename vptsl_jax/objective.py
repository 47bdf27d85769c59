"""The training loss of a batch."""

from dataclasses import dataclass

from grounding_core.layers import Params
from grounding_core.loss import Batch, Loss
from vptsl_jax.losses import highlight_loss, joint_span_loss, span_loss
from vptsl_jax.model import VPTSL


@dataclass(frozen=True)
class Objective:
    """Equation 13: span + λ · highlight."""

    module: VPTSL
    highlight_weight: float

    def __call__(self, params: Params, batch: Batch) -> Loss:
        start, end, highlight = self.module.logits(params, batch)
        spans = joint_span_loss if self.module.config.cue_head else span_loss
        parts = {"span": spans(start, end, batch["start_targets"], batch["end_targets"], batch["cue_mask"]).sum()}
        if highlight is not None:
            parts["highlight"] = highlight_loss(highlight, batch["highlight_labels"], batch["feature_mask"]).sum()
        total = parts["span"] + self.highlight_weight * parts.get("highlight", 0)
        # Without the encoder, a cue counts as a token.
        return Loss(
            total,
            batch["cue_mask"].any(-1).sum(),
            parts,
            batch["lengths"].sum() if "lengths" in batch else batch["cue_mask"].sum(),
        )
