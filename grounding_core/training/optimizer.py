"""A stage's optimizer and its schedule."""

import flax.linen as nn
import jax
import optax

from grounding_core.layers import LinearWeight, Params
from grounding_core.settings import TrainingSettings
from grounding_core.training.task import Stage

_ADAM_STEP_SIZE = 0.2
"""The usual root mean square of Adam's update. Muon's is scaled to it, so that one rate serves both."""


def schedule(settings: TrainingSettings, steps: int) -> optax.Schedule:
    """The share of the full learning rate at each step. No step has a rate of zero, which would waste its batch."""
    rising = min(round(settings.warmup * steps), steps - 1)
    falling = steps - rising
    decay = (
        optax.cosine_decay_schedule(1.0, falling)
        if settings.decay == "cosine"
        else optax.linear_schedule(1.0, 0.0, falling)
    )
    return optax.join_schedules([lambda step: (step + 1) / (rising + 1), decay], [rising])


def make_optimizer(
    stage: Stage, settings: TrainingSettings, steps: int, shapes: Params
) -> optax.GradientTransformation:
    """With a rate for each group, after clipping all groups' gradients as one. `shapes` are the task's."""
    rates = {group: optax.scale(-rate) for group, rate in stage.learning_rates.items()}
    return optax.chain(
        optax.clip_by_global_norm(settings.clip_norm),
        _muon({group: shapes[group] for group in rates}) if settings.optimizer == "muon" else optax.scale_by_adam(),
        optax.add_decayed_weights(settings.weight_decay),
        optax.scale_by_schedule(schedule(settings, steps)),
        optax.partition(rates, {group: group for group in rates}),
    )


def _muon(shapes: Params) -> optax.GradientTransformation:
    """The direction alone: Muon's for the linear maps, and Adam's for the rest."""
    matrices = jax.tree.map(
        lambda box: optax.contrib.MuonDimensionNumbers(-1, -2) if isinstance(box, LinearWeight) else None,
        shapes,
        is_leaf=lambda x: isinstance(x, nn.LogicallyPartitioned),
    )
    return optax.contrib.muon(-1.0, muon_weight_dimension_numbers=matrices, consistent_rms=_ADAM_STEP_SIZE)
