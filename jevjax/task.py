"""VideoJev as the trainer sees it."""

import dataclasses
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np

from grounding_core.errors import InputError
from grounding_core.hub import model_folder
from grounding_core.layers import Params
from grounding_core.padding import Arrays
from grounding_core.records import Question, Record
from grounding_core.sharding import compute_dtype, shardings
from grounding_core.training.task import Example, Packing, Predictor, RowShapes, Stage
from jevjax.api import Model
from jevjax.checkpoint import read_weights
from jevjax.demo import demo_backbone
from jevjax.description import Description
from jevjax.examples import example_arrays, longest_row, packed_row
from jevjax.feature_cache import FeatureCache
from jevjax.model import VideoJev, init_videojev, parameter_shapes
from jevjax.objective import Objective
from jevjax.prompt import Prompt, whole_chunks
from jevjax.recipes import DEMO_MODEL, VideoJevRecipe
from jevjax.requests import lettered
from jevjax.settings import Sampling
from jevjax.timeline import Timeline, longest_sequence

_PAPER_WIDTH = 2560


class VideoJevTask:
    def __init__(self, recipe: VideoJevRecipe) -> None:
        self._folder = (
            demo_backbone() if recipe.model == DEMO_MODEL else model_folder(recipe.model, config_only=recipe.plan)
        )
        self._description = dataclasses.replace(
            Description.of(self._folder), layers=recipe.layers, primed_readouts=recipe.primed_readouts
        )
        self._config = self._description.config
        text = self._config.backbone_config.text_config
        if recipe.layers not in (None, len(text.layer_types)) or recipe.primed_readouts > self._config.primed_readouts:
            raise InputError(f"{recipe.model}: keeps the layers and the kind of readouts that it was trained with")
        if self._description.sampling.subtitles and not recipe.sampling.subtitles:
            raise InputError(f"{recipe.model}: reads subtitles, so add --sampling.subtitles")
        context = min(recipe.sampling.context, self._description.most_tokens)
        self._recipe = dataclasses.replace(recipe, sampling=recipe.sampling.changed(context=context))
        self._module = VideoJev(self._config, compute_dtype(recipe.dtype), recipe.training.remat)
        self._features = FeatureCache(dataclasses.replace(self._module, remat=False))

    @property
    def stages(self) -> list[Stage]:
        recipe = self._recipe
        # Adam moves each weight by about its rate, so a narrower layer needs a higher one to change as much.
        narrowness = _PAPER_WIDTH / self._config.backbone_config.text_config.hidden_size
        packing = Packing(recipe.sampling.context if recipe.pack else 0, packed_row)
        stage = partial(Stage, packing=packing, input_groups=("vision",))
        warms_up = recipe.head_videos > 0 and not self._description.has_head
        warm_up = stage(
            name="head",
            learning_rates={"head": recipe.head_warmup_rate},
            loss=Objective(self._module, 0.0, trains_language=False),
            epochs=1,
            min_steps=max(recipe.min_steps // 5, 1),
            videos=(0.0, recipe.head_videos),
        )
        joint = stage(
            name="joint",
            learning_rates={"language": recipe.learning_rate or 1e-5 * narrowness, "head": recipe.head_rate},
            loss=Objective(self._module, recipe.soft_iou_weight),
            epochs=recipe.epochs,
            min_steps=recipe.min_steps,
            videos=(recipe.head_videos if warms_up and not recipe.reuse_videos else 0.0, 1.0),
        )
        return [warm_up, joint] if warms_up else [joint]

    def parameter_shapes(self) -> Params:
        return parameter_shapes(self._config)

    def initial_parameters(self, target: Params) -> Params:
        if self._description.has_head:
            return read_weights(self._folder, self._description, target)
        params = read_weights(self._folder, self._description, {name: target[name] for name in ("vision", "language")})
        markers, token_id = self._description.markers, self._description.tokenizer.token_to_id
        *readouts, turn_end = map(token_id, (markers.decide, markers.option_end, markers.turn_end))
        if turn_end is None:
            raise InputError(f"{self._folder}: the tokenizer has no {markers.turn_end} token")

        def new_parts(words: jax.Array, key: jax.Array) -> tuple[jax.Array, Params]:
            return words.at[np.array(readouts)].set(words[turn_end]), nn.unbox(init_videojev(self._config, key)["head"])

        words = params["language"]["embed_tokens"]
        make = jax.jit(new_parts, out_shardings=shardings((words["weight"], target["head"])), donate_argnums=0)
        words["weight"], head = make(words["weight"], jax.random.key(self._recipe.training.seed))
        return {**params, "head": head}

    def describe(self, folder: Path) -> None:
        self._description.write(folder, self._recipe.asking)

    def require_answerable(self, record: Record) -> None:
        self._description.require_length(len(self._video(record, self._recipe.asking)[1]))

    def examples(self, record: Record) -> list[Example]:
        """One for each group of questions that share a sequence."""
        timeline, video = self._video(record, self._recipe.sampling)
        questions = [lettered(question) for question in record.questions]
        context = self._recipe.sampling.context if self._recipe.joint else 0
        groups = self._description.prompter.groups(questions, timeline, video, context)
        lengths = [len(video) + sum(map(len, group)) for group in groups]
        self._description.require_length(max(lengths))
        ranges = pairwise(accumulate(map(len, groups), initial=0))
        return [
            Example(tuple(range(*ends)), whole_chunks(length)) for ends, length in zip(ranges, lengths, strict=True)
        ]

    def arrays(self, record: Record, example: Example, frozen: Params, random: np.random.Generator) -> Arrays:
        timeline, video = self._video(record, self._recipe.sampling)
        # Any question may be the first, as each one is when it is asked alone.
        questions = [lettered(_shuffled(record.questions[i], random)) for i in random.permutation(example.questions)]
        (turns,) = self._description.prompter.groups(questions, timeline, video, np.inf)
        (features,) = self._features.watch(frozen["vision"], str(record.video_path), timeline)
        return example_arrays(Prompt.join([video, *turns]), features, questions, timeline)

    def longest_row(self, stage: Stage) -> RowShapes:
        width = self._config.backbone_config.text_config.hidden_size
        tokens = min(longest_sequence(self._recipe.sampling), self._description.most_tokens)
        return longest_row(tokens, width, self._module.dtype, self._config.primed_readouts)

    def predictor(self, params: Params) -> Predictor:
        model, sampling = Model(self._description, params, self._recipe.dtype), self._recipe.asking
        return partial(model.predict, sampling=sampling, watch=partial(self._features.watch, params["vision"]))

    def _video(self, record: Record, sampling: Sampling) -> tuple[Timeline, Prompt]:
        assert record.video is not None
        cues = record.cues if sampling.subtitles else ()
        try:
            timeline = self._description.timeline(record.video, sampling, cues)
        except InputError as error:
            raise InputError(f"video {record.key}: {str(error).replace('--', '--sampling.')}") from error
        return timeline, self._description.prompter.video(timeline, cues)


def _shuffled(question: Question, random: np.random.Generator) -> Question:
    if not question.options:
        return question
    order = random.permutation(len(question.options)).tolist()
    answer = None if question.answer_index is None else order.index(question.answer_index)
    return dataclasses.replace(question, options=tuple(question.options[i] for i in order), answer_index=answer)
