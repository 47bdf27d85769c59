"""What a video will cost, before the model's weights are fetched."""

import logging
import math
from collections.abc import Sequence

from grounding_core.hub import model_folder
from grounding_core.records import Cue, VideoInfo
from grounding_core.settings import DTypeName
from grounding_core.sharding import compute_dtype
from grounding_core.speed import matmul_rate
from jevjax.costs import video_flops
from jevjax.description import Description

_log = logging.getLogger(__name__)

_TOKENS_AROUND_A_PAIR = 10
_SHARE_OF_MATMUL_RATE = 0.6
_NOTICEABLE_FLOPS = 1e11


def announce(
    model: str, video: VideoInfo, cues: Sequence[Cue], dtype: DTypeName | None, **sampling: float | None
) -> None:
    # Subtitles are counted by the tokenizer, which comes with the weights.
    description = Description.of(model_folder(model, config_only=not cues), needs_head=True)
    timeline = description.timeline(video, description.sampling.changed(**sampling), cues)
    (height, width), tokens = timeline.size, len(timeline.centres) * (math.prod(timeline.grid) + _TOKENS_AROUND_A_PAIR)
    tokens += description.prompter.subtitle_tokens(cues) if cues else 0
    line = f"{len(timeline.frame_times):,} frames of {width}x{height}, at {timeline.fps:.3g} a second"
    if (flops := video_flops(description.config.backbone_config, timeline, tokens)) > _NOTICEABLE_FLOPS:
        seconds = flops / (_SHARE_OF_MATMUL_RATE * matmul_rate(compute_dtype(dtype), repeats=3))
        line += f", will take about {_rounded(seconds)}"
        if seconds > 300:
            line += f"; --context {max(tokens // 4, 2 * len(timeline.centres))} shrinks the frames, and is quicker"
    _log.info("%s.", line)


def _rounded(seconds: float) -> str:
    unit, length = next((x for x in (("hours", 3600), ("minutes", 60)) if seconds >= 2 * x[1]), ("seconds", 1))
    return f"{max(seconds / length, 2):.0f} {unit}"
