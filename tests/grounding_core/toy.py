"""The smallest model that uses all of the trainer: it guesses where a span ends from the letters of the query."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from grounding_core.evaluation import run_evaluation
from grounding_core.hub import model_folder
from grounding_core.layers import Embedding, Linear, masked_mean, stacked
from grounding_core.loss import Loss
from grounding_core.padding import bucket, pad_to
from grounding_core.paths import locate
from grounding_core.settings import Evaluation, Recipe, TrainingSettings
from grounding_core.sharding import compute_dtype, inference_mesh, place, shardings
from grounding_core.training.checkpoints import best_checkpoint, restore_tree
from grounding_core.training.run import run_training
from grounding_core.training.task import Example, Stage
from grounding_core.workers import Copyable

WIDTH = 16


class Layer(nn.Module):
    @nn.compact
    def __call__(self, x):
        inner = Linear(2 * WIDTH, ("heads", "embed"), use_bias=False, name="up")(x)
        return x + Linear(WIDTH, ("embed", "heads"), use_bias=False, name="down")(jnp.tanh(inner)), None


class Toy(nn.Module):
    dtype: jnp.dtype = jnp.float32

    @nn.compact
    def __call__(self, tokens):
        x = Embedding(32, WIDTH, 1.0, name="letters")(tokens).astype(self.dtype)
        x, _ = stacked(Layer, 2)(name="body")(x)
        return masked_mean(Linear(1, name="head")(x.astype(jnp.float32))[..., 0], tokens > 0)


def init(seed=0):
    return Toy().init(jax.random.key(seed), jnp.zeros((1, 1), int))["params"]


def letters(query):
    return pad_to(np.frombuffer(query.encode(), np.uint8).astype(np.int32) % 32, bucket(len(query), 4))


@jax.jit
def guess(params, tokens):
    return Toy().apply({"params": params}, tokens)


def predictor(params):
    assert all(leaf.is_fully_addressable for leaf in jax.tree.leaves(params))

    def predict(record):
        ends = (1 + abs(guess(params, letters(question.query)[None]).item()) for question in record.questions)
        return [{"id": q.id, "interval": [0, end]} for q, end in zip(record.questions, ends, strict=True)]

    return predict


class ToyTask:
    predictor = staticmethod(predictor)

    def __init__(self, recipe):
        self.recipe, rate = recipe, recipe.rate
        shared = {"loss": self.loss, "input_groups": ("letters",)}
        self.stages = [
            Stage(name="warm-up", learning_rates={"head": rate}, epochs=1, **shared),
            Stage(name="full", learning_rates={"head": rate, "body": rate}, epochs=recipe.epochs, **shared),
        ][recipe.first_stage :]

    def loss(self, params, batch):
        real = batch["tokens"].any(-1)
        guessed = Toy(compute_dtype(self.recipe.dtype)).apply({"params": params}, batch["tokens"])
        total = jnp.sum((guessed - batch["end"]) ** 2, where=real)
        return Loss(total, real.sum(), {"squares": total}, (batch["tokens"] > 0).sum(), 1000.0 * real.sum())

    def parameter_shapes(self):
        return jax.eval_shape(init)

    def initial_parameters(self, target):
        return jax.jit(lambda: nn.unbox(init()), out_shardings=shardings(target))()

    def describe(self, folder):
        (folder / "config.json").write_text("{}")

    def require_answerable(self, record):
        pass

    def examples(self, record):
        return [Example((index,), len(question.query)) for index, question in enumerate(record.questions)]

    def arrays(self, record, example, frozen, random):
        question, table = record.questions[example.questions[0]], frozen["letters"]["weight"]
        assert len(table.devices()) == 1
        noise = 0.01 * random.normal() * float(np.asarray(table)[0, 0])
        return {"tokens": letters(question.query), "end": np.array(question.spans[0][1] - 1 + noise, np.float32)}

    def longest_row(self, stage):
        return {"tokens": np.ones(1000, np.int32), "end": jax.ShapeDtypeStruct((), np.float32)}


@dataclass(frozen=True, kw_only=True)
class ToyRecipe(Recipe):
    model: str = "toy"
    # Gradients of the size of Adam's epsilon keep it from blowing up the rounding of those near zero.
    training: TrainingSettings = TrainingSettings(batch_size=4, validations=2, clip_norm=1e-7)  # noqa: RUF009
    rate: float = 0.03
    epochs: float = 2
    first_stage: int = 0

    def train(self, task=ToyTask):
        return run_training(self, "toy run", "subtitles", lambda dataset: task(self))

    def but(self, **changes):
        """Changes settings of the recipe or of its `training`."""
        training = {name: changes.pop(name) for name in list(changes) if hasattr(self.training, name)}
        return dataclasses.replace(self, training=dataclasses.replace(self.training, **training), **changes)


def write_data(folder, **counts):
    """By default 10 training questions, so 3 steps an epoch with a short last batch. Videos have 1 to 3 questions."""
    folder, random = locate(folder), np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "talk.srt").write_text("1\n00:00:00,000 --> 00:00:09,000\nHello\n")
    lines = []
    for split, count in ({"train": 10, "validation": 4} | counts).items():
        for index in range(count):
            query = "".join(random.choice(list("ab"), random.integers(2, 9)))
            video = {"video_key": f"{split}{int(index / 1.7)}", "subtitles_path": "talk.srt", "split": split}
            label = {"id": f"{split}-{index}", "query": query, "spans": [0, 1 + 2 * query.count("a") / len(query)]}
            lines.append(json.dumps(video | label))
    (folder / "data.jsonl").write_text("\n".join(lines))
    return str(folder / "data.jsonl")


def toy_recipe(folder, **counts):
    return ToyRecipe(data=write_data(folder, **counts), out=folder / "run")


def restore(path):
    return restore_tree(path, place(jax.eval_shape(init), inference_mesh()))


def load(run):
    return Copyable(restore(best_checkpoint(model_folder(run))), predictor)


def evaluate(recipe, out, load=load, **settings):
    evaluation = Evaluation(**{"data": recipe.data, "model": str(recipe.out), "out": out} | settings)
    return run_evaluation(evaluation, "subtitles", {}, load)


def saved_steps(run):
    return sorted(int(path.name) for path in Path(run, "checkpoints").iterdir() if path.name.isdigit())


def weights(run, step=None):
    """By default the last checkpoint's."""
    return jax.device_get(restore(Path(run, "checkpoints", str(step or saved_steps(run)[-1]), "params")))


def predictions(folder):
    return [json.loads(line) for line in (locate(folder) / "predictions.jsonl").read_text().splitlines()]
