"""The datasets' names."""

import importlib
from pathlib import Path

from .source import Source

# Each name's module, and the `Source` in it. A module is imported only when its dataset is asked for.
_SOURCES = {
    "activitynet": "activitynet.SOURCE",
    "charades-sta": "charades_sta.SOURCE",
    "demo-lessons": "demo_lessons.SOURCE",
    "demo-shapes": "demo_shapes.SOURCE",
    "demo-spoken": "demo_spoken.SOURCE",
    "longvideobench": "longvideobench.SOURCE",
    "lvbench": "lvbench.SOURCE",
    "medvidqa": "medvidqa.SOURCE",
    "mlvu": "mlvu.SOURCE",
    "nextgqa": "nextgqa.SOURCE",
    "nextqa": "nextqa.SOURCE",
    "pstuts": "pstuts.SOURCE",
    "qvhighlights": "qvhighlights.SOURCE",
    "timelens-activitynet": "timelens.ACTIVITYNET",
    "timelens-charades": "timelens.CHARADES",
    "timelens-qvhighlights": "timelens.QVHIGHLIGHTS",
    "tutorialvqa": "tutorialvqa.BY_VIDEO",
    "tutorialvqa-captions": "tutorialvqa.AS_CAPTIONS",
    "tutorialvqa-official": "tutorialvqa.OFFICIAL",
    "video-mme": "video_mme.SOURCE",
}
NAMES = tuple(_SOURCES)
BENCHMARKS = tuple(name for name in NAMES if not name.startswith("demo-"))


def find_source(name: str) -> Source | None:
    """A named dataset, or else a folder of captioned clips."""
    if name not in _SOURCES:
        if not (name and Path(name).is_dir()):
            return None
        from .clips import clips_source

        return clips_source(Path(name).resolve())
    module, attribute = _SOURCES[name].split(".")
    return getattr(importlib.import_module(f".{module}", __package__), attribute)
