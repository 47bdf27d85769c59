"""VideoJev: ask a video when something happens, and which answer is right."""

from typing import TYPE_CHECKING

from grounding_core.lazy import lazy_attributes

if TYPE_CHECKING:
    from grounding_core.errors import InputError
    from grounding_core.records import Cue, Question
    from jevjax.api import Model, load
    from jevjax.encoded import EncodedVideo
    from jevjax.exporting import export
    from jevjax.results import Choice, Grounding

__all__ = ["Choice", "Cue", "EncodedVideo", "Grounding", "InputError", "Model", "Question", "export", "load"]
__getattr__ = lazy_attributes(
    __name__,
    {
        "Choice": ".results",
        "Cue": "grounding_core.records",
        "EncodedVideo": ".encoded",
        "Grounding": ".results",
        "InputError": "grounding_core.errors",
        "Model": ".api",
        "Question": "grounding_core.records",
        "export": ".exporting",
        "load": ".api",
    },
)
