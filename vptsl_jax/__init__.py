"""VPTSL: the span of a video that answers a question, from its subtitles and a visual prompt.

Names are imported on first use, so that the pure functions load without the readers and the trainer.
"""

from typing import TYPE_CHECKING

from grounding_core.lazy import lazy_attributes

if TYPE_CHECKING:
    from grounding_core.errors import InputError
    from grounding_core.records import Cue, Question
    from vptsl_jax.answer import Answer
    from vptsl_jax.api import Model, load
    from vptsl_jax.features import extract_features
    from vptsl_jax.pretrained import convert

__all__ = ["Answer", "Cue", "InputError", "Model", "Question", "convert", "extract_features", "load"]

__getattr__ = lazy_attributes(
    __name__,
    {
        "Answer": "vptsl_jax.answer",
        "Cue": "grounding_core.records",
        "InputError": "grounding_core.errors",
        "Model": "vptsl_jax.api",
        "Question": "grounding_core.records",
        "convert": "vptsl_jax.pretrained",
        "extract_features": "vptsl_jax.features",
        "load": "vptsl_jax.api",
    },
)
