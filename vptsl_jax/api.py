"""Asking a trained VPTSL model."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from grounding_core.cache import files_fingerprint
from grounding_core.errors import InputError
from grounding_core.hub import model_folder
from grounding_core.layers import Params, lean_jit
from grounding_core.loss import Batch
from grounding_core.media.features import read_features
from grounding_core.media.names import find_subtitles, is_video
from grounding_core.media.subtitles import read_subtitles
from grounding_core.padding import stack_padded
from grounding_core.questions import check_question, check_top_k
from grounding_core.records import Cue, Question, Record
from grounding_core.settings import DTypeName
from grounding_core.sharding import compute_dtype, inference_mesh, place
from grounding_core.training.checkpoints import best_checkpoint, restore_tree
from grounding_core.workers import Copyable
from vptsl_jax.answer import Answer, Pointing, make_answer
from vptsl_jax.decoder import best_span, span_marginals, spread_spans
from vptsl_jax.description import parameter_shapes, read_description, sentence_encoder
from vptsl_jax.features import cached_features
from vptsl_jax.i3d import FEATURE_WIDTH
from vptsl_jax.inputs import VideoInputs
from vptsl_jax.model import VPTSL, VPTSLConfig
from vptsl_jax.passage import TextEncoder

File = str | Path
Subtitles = File | Sequence[Cue]


@partial(lean_jit, static_argnums=0)
def _point(module: VPTSL, params: Params, batch: Batch) -> Pointing:
    """For a batch of one."""
    start, end, _ = module.logits(params, batch)
    cues, stack = (start[0], end[0], batch["cue_mask"][0]), jax.numpy.stack
    return Pointing(
        stack(cues[:2]), stack(span_marginals(*cues)), stack(best_span(*cues)), stack(spread_spans(*cues), 1)
    )


class Model:
    """Finds the span of a video that answers a question, from its subtitles and, if it was trained so, features."""

    def __init__(
        self,
        config: VPTSLConfig,
        encode: TextEncoder,
        params: Params,
        dtype: DTypeName | None = None,
        i3d_weights: Path | None = None,
    ) -> None:
        self.config, self.params, self._dtype = config, params, dtype
        self._encode, self._i3d_weights = encode, i3d_weights
        self._module = VPTSL(
            config, compute_dtype(dtype), reads=any(x.any() for x in jax.tree.leaves(params["pointer"]))
        )
        # Even finding a video's cached features takes a while, and questions about it come one after another.
        self._features_file = cache(lambda fingerprint, video, weights: cached_features(video, weights))
        self._sentences = sentence_encoder(config, encode, params)

    def ask(
        self,
        question: str,
        subtitles: Subtitles,
        features: File | None = None,
        *,
        video: File | None = None,
        top_k: int = 1,
    ) -> Answer:
        """`subtitles` is a subtitle file, cues, or a video whose subtitles lie beside it or inside it.

        A model that was trained with visual features reads them from the `.npy` file `features`. Without one it
        computes them from `video`, or from the video that stands for the subtitles.
        """
        return self.ask_all([Question("0", question)], subtitles, features, video=video, top_k=top_k)[0]

    def ask_all(
        self,
        questions: Sequence[Question],
        subtitles: Subtitles,
        features: File | None = None,
        *,
        video: File | None = None,
        top_k: int = 1,
    ) -> list[Answer]:
        """Several questions about one video. No answer depends on the other questions."""
        check_top_k(top_k)
        for question in questions:
            check_question(question)
            require_grounding(question)
        if isinstance(subtitles, File):
            video = video or (subtitles if is_video(subtitles) else None)
            subtitles = read_subtitles(find_subtitles(Path(subtitles)))
        if not (cues := sorted(subtitles, key=lambda cue: cue.start)):
            raise InputError("the subtitles have no cues")
        inputs = VideoInputs(self.config, self._encode, cues, self._features(features, video), self._sentences)
        # All are sent before the first is awaited, so that the device never waits for the host.
        pending = [_point(self._module, self.params, stack_padded([inputs.question(q.query)], 1)) for q in questions]
        return [
            make_answer(question, cues, jax.device_get(out), self.config.decoding, top_k)
            for question, out in zip(questions, pending, strict=True)
        ]

    def copyable(self) -> Copyable:
        """For evaluation on all devices."""
        config, encode, dtype = self.config, self._encode, self._dtype
        return Copyable(self.params, lambda params: Model(config, encode, params, dtype).predict)

    def predict(self, record: Record) -> list[dict[str, Any]]:
        """The rows of `predictions.jsonl`. A text-only model is scored on any dataset, with features or without."""
        answers = self.ask_all(
            [question.unlabelled() for question in record.questions],
            record.cues,
            record.features_path if self.config.feature_width else None,
        )
        return [
            {"id": answer.id, "task": "grounding", "interval": answer.interval, "confidence": answer.confidence}
            for answer in answers
        ]

    def _features(self, path: File | None, video: File | None) -> Float[np.ndarray, "seconds width"] | None:
        width = self.config.feature_width
        if not width:
            if path is not None:
                raise InputError(f"{path}: this model was trained on text only, and cannot use visual features")
            return None
        if path is None:
            if not (width == FEATURE_WIDTH and video and self._i3d_weights):
                other_way = ", or a video and --i3d-weights" if width == FEATURE_WIDTH else ""
                raise InputError(
                    f"this model was trained with visual features: give --features, a .npy file of width {width}"
                    + other_way
                )
            path = self._features_file(files_fingerprint([Path(video)]), Path(video), self._i3d_weights)
        return read_features(Path(path), width)


def require_grounding(question: Question) -> None:
    if question.task != "grounding":
        raise InputError(f"question {question.id} has options, but VPTSL only finds spans")


def load(run: File, *, dtype: DTypeName | None = None, i3d_weights: File | None = None) -> Model:
    """The best checkpoint of a run. It computes in bfloat16 on accelerators and in float32 on a CPU.

    With `i3d_weights`, the file `rgb_imagenet.pt`, a model that was trained on I3D features computes them itself.
    """
    folder = model_folder(run)
    config, encode = read_description(folder)
    params = restore_tree(best_checkpoint(folder), place(parameter_shapes(config), inference_mesh()))
    return Model(config, encode, params, dtype, Path(i3d_weights) if i3d_weights else None)
