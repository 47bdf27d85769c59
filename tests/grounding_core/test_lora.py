import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from grounding_core.lora import LORA, attached, merged
from grounding_core.settings import LoraSettings, MeshSettings
from grounding_core.sharding import abstract_mesh, local_mesh, place
from grounding_core.training.adapted import AdaptedTask
from grounding_core.training.budget import trace_step
from grounding_core.training.costs import count_flops
from grounding_core.training.step import training_target
from tests.grounding_core import toy

RECIPE = toy.ToyRecipe(data="", out=None, lora=LoraSettings(rank=3, learning_rate=0.1))
TOKENS = toy.letters("abba")[None]


@pytest.fixture(scope="module")
def task():
    return AdaptedTask(toy.ToyTask(RECIPE), RECIPE.lora, seed=0)


def test_adapters_train_in_place_of_the_body_which_is_kept_narrow(task):
    assert [stage.learning_rates for stage in task.stages] == [{"head": 0.03}, {"head": 0.03, LORA: 0.1}]
    target = training_target(task, local_mesh(), "bfloat16")
    assert {path: leaf.shape for path, leaf in flatten_dict(target[LORA], sep=".").items()} == {
        "body.up.lora_a": (2, 3, 16),
        "body.up.lora_b": (2, 32, 3),
        "body.down.lora_a": (2, 3, 32),
        "body.down.lora_b": (2, 16, 3),
    }
    types = {group: {leaf.dtype.name for leaf in jax.tree.leaves(tree)} for group, tree in target.items()}
    assert types == {"letters": {"bfloat16"}, "body": {"bfloat16"}, "head": {"float32"}, LORA: {"float32"}}


def test_adapters_start_as_no_change_and_merge_into_the_same_function(task):
    params = task.initial_parameters(place(task.parameter_shapes(), local_mesh()))
    plain = {group: params[group] for group in params if group != LORA}
    assert toy.guess(attached(params), TOKENS) == toy.guess(plain, TOKENS)
    random = np.random.default_rng(0)
    params[LORA] = jax.tree.map(lambda leaf: jnp.asarray(random.normal(0, 0.3, leaf.shape), leaf.dtype), params[LORA])
    chex.assert_trees_all_equal_shapes_and_dtypes(merged(params), plain)
    assert abs(toy.guess(attached(params), TOKENS) - toy.guess(plain, TOKENS)) > 0.01
    np.testing.assert_allclose(toy.guess(merged(params), TOKENS), toy.guess(attached(params), TOKENS), atol=1e-5)


def test_the_step_forms_neither_a_merged_weight_nor_its_gradient():
    def flops(rank):
        task = AdaptedTask(toy.ToyTask(RECIPE), LoraSettings(rank=rank), seed=0)
        step, arguments = trace_step(task, task.stages[1], RECIPE, abstract_mesh(MeshSettings(), 1), 1)
        return count_flops(step.accumulate.trace(*arguments).jaxpr.jaxpr)

    # With 1000 tokens: the body forward and backward for its inputs alone, and the head for its weights too.
    assert 2 * flops(1) - flops(2) == 2 * 1000 * (2 * 2048 + 3 * 16)
    assert flops(2) - flops(1) == 2 * 1000 * 3 * 4 * (16 + 32)


def test_a_run_loads_as_plain_weights_that_differ_by_the_rank(finished, tmp_path):
    recipe = finished.but(out=tmp_path / "run", lora=RECIPE.lora, test=False, first_stage=1, validations=1)
    recipe.train()
    trained, initial = toy.weights(recipe.out), nn.unbox(jax.jit(toy.init)())
    change = trained["body"]["up"]["weight"] - initial["body"]["up"]["weight"]
    assert np.linalg.matrix_rank(np.asarray(change), tol=1e-5).tolist() == [3, 3]
    toy.evaluate(recipe, tmp_path / "evaluation", split="validation")
    assert toy.predictions(tmp_path / "evaluation") == toy.predictions(recipe.out)
