"""Loading a VideoJev model, and showing it a video."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import psutil
from tqdm.auto import tqdm

from grounding_core.errors import InputError
from grounding_core.hub import model_folder
from grounding_core.layers import Params
from grounding_core.metrics import MAP_SPANS
from grounding_core.paths import absolute
from grounding_core.records import Cue, Question, Record, VideoInfo
from grounding_core.settings import DTypeName
from grounding_core.sharding import compute_dtype, inference_mesh, narrowed, place
from grounding_core.training.task import Predictor
from grounding_core.workers import Copyable
from jevjax.checkpoint import read_weights
from jevjax.compiled import compiled_for
from jevjax.description import Description
from jevjax.encoded import EncodedVideo
from jevjax.model import VideoJev, parameter_shapes
from jevjax.prompt import Prompt
from jevjax.reader import Reader, capacity_for
from jevjax.requests import Subtitles, cues_for, lettered
from jevjax.results import Grounding, grounding_results
from jevjax.saved import Identity, identify, read_header, read_memory
from jevjax.settings import RELEASED_MODEL, Sampling
from jevjax.timeline import Timeline
from jevjax.watching import Features, watch

Watch = Callable[[str, Timeline], Iterator[Features]]


class Model:
    """Says when something happens in a video, and which answer about it is right."""

    def __init__(self, description: Description, params: Params, dtype: DTypeName | None = None) -> None:
        self.description, self.params, self._dtype = description, params, dtype
        self.module = VideoJev(description.config, compute_dtype(dtype))
        self.compiled = compiled_for(self.module, params)

    def encode(
        self,
        path: str | Path,
        *,
        fps: float | None = None,
        max_frames: int | None = None,
        context: int | None = None,
        subtitles: Subtitles | None = None,
    ) -> EncodedVideo:
        """Watches the video, which is the expensive part. The settings default to `description.sampling`.

        `subtitles` is a file or cues. A model that was trained with them looks beside the video and inside it.
        """
        from grounding_core.media.video import probe_video

        sampling = self.description.sampling.changed(fps=fps, max_frames=max_frames, context=context)
        video, cues = probe_video(path), cues_for(path, subtitles, sampling)
        return self.encode_features(path, video, replace(sampling, subtitles=bool(cues)), self._watch, cues)

    def encode_features(
        self, path: str | Path, video: VideoInfo, sampling: Sampling, features: Watch, cues: tuple[Cue, ...] = ()
    ) -> EncodedVideo:
        """`encode` for a video whose tokens come from elsewhere, such as a cache."""
        timeline, prompt = self._lay_out(video, sampling, cues)
        with tqdm(desc="watching", total=len(prompt), unit="token", leave=False, delay=2, disable=None) as bar:
            reader = Reader.of_video(self.module, self.params, prompt, features(str(path), timeline), bar.update)
        return EncodedVideo(self, str(absolute(path)), video, sampling, cues, timeline, prompt, reader)

    def open(
        self, path: str | Path, *, fps: float | None = None, max_frames: int | None = None, context: int | None = None
    ) -> EncodedVideo:
        """A video that `EncodedVideo.save` wrote. One of another model, or of other settings than given, is refused."""
        header = read_header(path)
        header.require_settings(path, self.module.dtype, fps=fps, max_frames=max_frames, context=context)
        if header.model.weights != self.identity.weights:
            raise InputError(f"{path}: was encoded by other weights, those of {header.model.name}")
        timeline, prompt = self._lay_out(header.video, header.sampling, header.cues)
        memory, pictures = read_memory(path, capacity_for(len(prompt)))
        reader = Reader(self.module, self.params, jax.device_put(memory, self.compiled.memory_shardings), pictures)
        return EncodedVideo(self, header.source, header.video, header.sampling, header.cues, timeline, prompt, reader)

    @cached_property
    def identity(self) -> Identity:
        """What an encoded video depends on."""
        return identify(self.description, self.params, self.module.dtype)

    def predict(
        self,
        record: Record,
        sampling: Sampling,
        *,
        joint: bool = False,
        threshold: float | None = None,
        watch: Watch | None = None,
        sweep: Sequence[float] = (),
    ) -> list[dict[str, Any]]:
        """The rows of `predictions.jsonl`. A choice whose evidence is labelled is also asked when.

        With `sweep`, a grounding question's row also has its interval at each of those thresholds.
        """
        assert record.video is not None
        cues = record.cues if sampling.subtitles else ()
        try:
            video = self.encode_features(str(record.video_path), record.video, sampling, watch or self._watch, cues)
        except InputError as error:
            raise InputError(f"video {record.key}: {error}") from error
        ask = partial(video.ask, joint=joint, threshold=threshold, top_k=MAP_SPANS)
        results = ask([lettered(question.unlabelled()) for question in record.questions])
        rows = {result.id: result.to_json() for result in results}
        grounded = [question for question in record.questions if not question.options]
        logits = [result.logits for result in results if isinstance(result, Grounding)]
        for tried in sweep:
            for again in grounding_results(
                grounded, logits, video.timeline, tried, self.description.config.decoder.smooth, 1
            ):
                rows[again.id].setdefault("sweep", []).append(again.interval)
        if evidence := [Question(q.id, q.query) for q in record.questions if q.options and q.spans]:
            for result in ask(evidence):
                rows[result.id]["interval"] = result.to_json()["interval"]
        bulky = ("query", "options", "logits", "probabilities", "bounds")
        return [{name: value for name, value in row.items() if name not in bulky} for row in rows.values()]

    def copyable(self, sampling: Sampling, **options: Any) -> Copyable:
        """`predict` for evaluation on all devices."""
        description, dtype = self.description, self._dtype

        def predictor(params: Params) -> Predictor:
            return partial(Model(description, params, dtype).predict, sampling=sampling, **options)

        return Copyable(self.params, predictor)

    def _lay_out(self, video: VideoInfo, sampling: Sampling, cues: Sequence[Cue]) -> tuple[Timeline, Prompt]:
        timeline = self.description.timeline(video, sampling, cues)
        prompt = self.description.prompter.video(timeline, cues)
        self.description.require_length(len(prompt))
        self._require_memory(video, sampling, cues, len(prompt))
        return timeline, prompt

    def _watch(self, path: str | Path, timeline: Timeline) -> Iterator[Features]:
        return watch(self.module, self.params["vision"], path, timeline)

    def _require_memory(self, video: VideoInfo, sampling: Sampling, cues: Sequence[Cue], tokens: int) -> None:
        """The keys and values are all that grows with the video. They may take three quarters of what is free."""
        text, placement = self.compiled.text, self.compiled.memory_shardings.keys
        shard = placement.shard_shape((text.periods, 1, 1, text.num_key_value_heads, text.head_dim))
        token_bytes = 2 * math.prod(shard) * jax.numpy.dtype(self.module.dtype).itemsize
        used = self.compiled.mesh.devices.flat[0].memory_stats()
        free = used["bytes_limit"] - used["bytes_in_use"] if used else psutil.virtual_memory().available
        if (needed := capacity_for(tokens) * token_bytes) <= 0.75 * free:
            return
        advice, description = "lower --max-frames, or use a smaller model or a larger device", self.description
        with suppress(InputError):  # The context has become too small for the frames.
            for context in (tokens * 3**step // 4**step for step in range(1, 20)):
                smaller = description.timeline(video, sampling.changed(context=context), cues)
                if capacity_for(len(description.prompter.video(smaller, cues))) * token_bytes <= 0.75 * free:
                    advice = f"give --context {context} or less"
                    break
        raise InputError(f"{tokens:,} tokens need {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free: {advice}")


def load(name: str | Path = RELEASED_MODEL, *, dtype: DTypeName | None = None) -> Model:
    """A hub name, an exported folder or a run. It computes in bfloat16 on accelerators and in float32 on a CPU."""
    folder = model_folder(name)
    description = Description.of(folder, needs_head=True)
    target = place(narrowed(parameter_shapes(description.config), dtype), inference_mesh())
    return Model(description, read_weights(folder, description, target), dtype)
