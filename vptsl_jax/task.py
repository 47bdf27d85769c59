"""VPTSL as the trainer sees it."""

import dataclasses
import logging
import threading
from collections.abc import Mapping
from functools import lru_cache, partial
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np

from grounding_core.configs import read_tokenizer
from grounding_core.datasets import Dataset
from grounding_core.errors import InputError
from grounding_core.folders import folder_kind
from grounding_core.hub import model_folder
from grounding_core.layers import Params
from grounding_core.media.features import read_features
from grounding_core.padding import Arrays
from grounding_core.records import Cue, Record
from grounding_core.recutting import like_captions, merged_and_split
from grounding_core.sharding import compute_dtype, shardings
from grounding_core.training.checkpoints import best_checkpoint, restore_tree
from grounding_core.training.task import Example, Predictor, RowShapes, Stage
from vptsl_jax import api, description
from vptsl_jax.demo import demo_encoder
from vptsl_jax.i3d import FEATURE_WIDTH
from vptsl_jax.inputs import VideoInputs
from vptsl_jax.model import VPTSL, VPTSLConfig, init_vptsl
from vptsl_jax.objective import Objective
from vptsl_jax.passage import TextEncoder
from vptsl_jax.pretrained import FlaxEncoder
from vptsl_jax.recipes import DEMO_MODEL, VPTSLRecipe
from vptsl_jax.sentences import SentenceEncoder

_log = logging.getLogger(__name__)

_PAPER_WIDTH, _PAPER_WINDOW, _OVERLAP = 1024, 1800, 128
_RECUTS = (like_captions, merged_and_split) * 2
"""Only a few for each video, so that their sentence vectors come again."""


class VPTSLTask:
    def __init__(self, recipe: VPTSLRecipe, dataset: Dataset) -> None:
        self._recipe = recipe
        if recipe.model == DEMO_MODEL:
            folder = demo_encoder(dataset.splits.get("train", ()))
        else:
            folder = model_folder(recipe.model, config_only=recipe.plan)
        self._continues = folder_kind(folder) == description.RUN
        if self._continues:
            self._take_over(folder, dataset)
        else:
            self._start_from(folder, dataset)
        self.config: VPTSLConfig = dataclasses.replace(
            self.config,
            window=min(recipe.window or self.config.window, self.config.encoder.longest_window),
            overlap=self.config.overlap if recipe.overlap is None else recipe.overlap,
            visual_prompt=self.config.visual_prompt and recipe.visual_prompt,
            decoding=recipe.decoding,
        )
        self._sentences: SentenceEncoder | None = None
        self._lock = threading.Lock()

    def _take_over(self, run: Path, dataset: Dataset) -> None:
        recipe = self._recipe
        self.config, self._encode = description.read_description(run)
        self._weights = best_checkpoint(run)
        if (
            not recipe.pretrained
            or recipe.cue_times < self.config.cue_times
            or recipe.membership < self.config.membership
        ):
            raise InputError(
                f"{run}: a run keeps its weights and its head, so start from an encoder for these settings"
            )
        if (
            recipe.cue_head != self.config.cue_head
            or bool(recipe.sentences) != bool(self.config.sentences)
            or recipe.cohesion != self.config.cohesion
        ):
            _log.info("%s keeps its own head and sentence encoder, whatever this recipe says of them.", run)
        if self.config.feature_width != dataset.feature_width and not recipe.plan:
            trained, given = (width or "none" for width in (self.config.feature_width, dataset.feature_width))
            raise InputError(f"{run}: was trained on visual features of width {trained}, but the data has {given}")

    def _start_from(self, folder: Path, dataset: Dataset) -> None:
        recipe, folders = self._recipe, {"encoder": folder}
        if recipe.cue_head and recipe.sentences:
            folders["sentences"] = model_folder(recipe.sentences, config_only=recipe.plan)
        encoders = {group: (FlaxEncoder if recipe.plan else FlaxEncoder.of)(x) for group, x in folders.items()}
        self._pretrained = {group: x for group, x in encoders.items() if recipe.pretrained or group != "encoder"}
        if not recipe.plan:
            self._encode = TextEncoder(*(read_tokenizer(x.folder / "tokenizer.json") for x in encoders.values()))
        self.config = VPTSLConfig(
            encoder=encoders["encoder"].config,
            window=_PAPER_WINDOW,
            overlap=_OVERLAP,
            feature_width=FEATURE_WIDTH if recipe.plan else dataset.feature_width,
            visual_width=recipe.visual_width,
            cue_head=recipe.cue_head,
            sentences=encoders["sentences"].config if "sentences" in encoders else None,
            cue_times=recipe.cue_times,
            membership=recipe.membership,
            cohesion=recipe.cohesion,
        )

    @property
    def stages(self) -> list[Stage]:
        recipe = self._recipe
        # Adam moves each weight by about its rate, so a narrower layer needs a higher one to change as much.
        rate = recipe.learning_rate or 2e-5 * _PAPER_WIDTH / self.config.encoder.hidden_size
        groups = self.parameter_shapes().keys() - {"sentences"}
        rates = {group: rate if group == "encoder" else recipe.head_rate or rate for group in sorted(groups)}
        module = VPTSL(self.config, compute_dtype(recipe.dtype), recipe.training.remat)
        stage = partial(Stage, input_groups=("sentences",) if self.config.sentences else ())
        loss = Objective(module, recipe.highlight_weight)
        whole = stage(
            name="training", learning_rates=rates, loss=loss, epochs=recipe.epochs, min_steps=recipe.min_steps
        )
        if not (self.config.cue_head and recipe.cue_head_epochs) or (self._continues and recipe.epochs):
            return [whole]
        alone = stage(
            name="cue head",
            learning_rates={"cues": recipe.cue_head_rate},
            loss=Objective(dataclasses.replace(module, reads=False), 0.0),
            epochs=recipe.cue_head_epochs,
            min_steps=1 if recipe.epochs else recipe.min_steps,
            arrays=partial(self.arrays, reads=False),
        )
        return [alone, whole] if recipe.epochs else [alone]

    def parameter_shapes(self) -> Params:
        return description.parameter_shapes(self.config)

    def initial_parameters(self, target: Params) -> Params:
        if self._continues:
            return restore_tree(self._weights, target)
        loaded = {group: restore_tree(x.folder / "params", target[group]) for group, x in self._pretrained.items()}
        new = {group: shardings(target[group]) for group in target if group not in loaded}

        def initialise(key: jax.Array) -> Params:
            params = nn.unbox(init_vptsl(self.config, key))
            return {group: params[group] for group in new}

        return loaded | jax.jit(initialise, out_shardings=new)(jax.random.key(self._recipe.training.seed))

    def describe(self, folder: Path) -> None:
        description.write_description(folder, self.config, self._encode)

    def require_answerable(self, record: Record) -> None:
        for question in record.questions:
            api.require_grounding(question)

    def examples(self, record: Record) -> list[Example]:
        self.require_answerable(record)
        size = sum(len(cue.text) for cue in record.cues)
        return [Example((index,), size) for index in range(len(record.questions))]

    def arrays(
        self, record: Record, example: Example, frozen: Params, random: np.random.Generator, reads: bool = True
    ) -> Arrays:
        question, seed = record.questions[example.questions[0]], random.integers(2**32, size=(), dtype=np.uint32)
        cues = (
            _recut(record.cues, random.integers(len(_RECUTS))) if random.random() < self._recipe.recut else record.cues
        )
        features = read_features(Path(record.features_path)) if record.features_path and reads else None
        with self._lock:
            self._sentences = self._sentences or description.sentence_encoder(self.config, self._encode, frozen)
        inputs = VideoInputs(
            self.config, self._encode, cues, features, self._sentences, tuple(q.query for q in record.questions)
        )
        return {
            **(inputs.question if reads else inputs.for_cue_head)(question.query),
            **inputs.targets(question.spans, self._recipe.highlight_extension),
            "seed": seed,
        }

    def longest_row(self, stage: Stage) -> RowShapes:
        """One full window, as in the paper. Longer subtitles take that much again for each further window."""
        config, cues = self.config, 256
        shapes: dict[type, Mapping[str, tuple[int, ...]]] = {
            np.int32: {"tokens": (1, config.window), "lengths": (1,), "question_length": (), "question_tokens": (32,)}
            | dict.fromkeys(("cue_starts", "cue_ends"), (cues, 2)),
            np.float32: dict.fromkeys(("start_targets", "end_targets"), (cues,))
            | {
                "features": (config.max_positions, config.feature_width or 0),
                "highlight_labels": (config.max_positions,),
            },
            np.bool_: {"cue_mask": (cues,), "feature_mask": (config.max_positions,)},
            np.uint32: {"seed": ()},
        }
        floats = {"cue_times": (cues, 3), "shared_words": (cues,)}
        if config.sentences:
            width = config.sentences.hidden_size
            floats |= {"cue_vectors": (cues, width), "question_vector": (width,)}
            floats |= {"cue_cohesion": (cues, 4)} if config.cohesion else {}
        shapes[np.float32] = {**shapes[np.float32], **floats}
        return {name: np.zeros(shape, dtype) for dtype, group in shapes.items() for name, shape in group.items()}

    def predictor(self, params: Params) -> Predictor:
        return api.Model(self.config, self._encode, params, self._recipe.dtype).predict


@lru_cache(maxsize=2**10)
def _recut(cues: tuple[Cue, ...], number: int) -> tuple[Cue, ...]:
    return _RECUTS[number](cues, np.random.default_rng([number, len(cues)]))
