import dataclasses
import json

import jax
import numpy as np
import pytest

from grounding_core.datasets import Dataset
from grounding_core.padding import stack_padded
from grounding_core.settings import MeshSettings
from grounding_core.training.budget import stage_budget
from grounding_core.training.task import Stage
from tests import meshes
from tests.vptsl_jax import tiny
from vptsl_jax.description import parameter_shapes
from vptsl_jax.inputs import VideoInputs
from vptsl_jax.model import VPTSL, VPTSLConfig
from vptsl_jax.objective import Objective
from vptsl_jax.recipes import RECIPES
from vptsl_jax.task import VPTSLTask

DEBERTA_V3_LARGE = {
    "model_type": "deberta-v2",
    "vocab_size": 128100,
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
}


def small_step():
    """With dropout, features, several windows, and a last row of padding."""
    encoder = dataclasses.replace(
        tiny.DEBERTA, vocab_size=8192, num_attention_heads=8, num_hidden_layers=1, position_buckets=8
    )
    config = VPTSLConfig(encoder=encoder, window=16, overlap=4, feature_width=4, visual_width=8, max_positions=8)
    random, rows = np.random.default_rng(0), []
    for seed in range(7):
        features = random.normal(size=(4 + seed, 4)).astype(np.float32)
        inputs = VideoInputs(config, tiny.ENCODE, tiny.random_cues(2 + seed // 2, seed), features)
        rows.append({**inputs.question("crop"), **inputs.targets([(1, 3)], 0.25), "seed": np.array(seed, np.uint32)})
    shapes = parameter_shapes(config)
    rates = dict.fromkeys(shapes, 1e-3)
    stage = Stage(name="training", learning_rates=rates, loss=Objective(VPTSL(config), 0.1), epochs=1)
    return stage, shapes, tiny.random_like(shapes), stack_padded(rows, 8)


def check(assertion, *more):
    assertion(*small_step(), *more)


def test_every_kind_of_mesh_gives_one_devices_loss_and_gradients():
    # VPTSL has neither experts nor a divided sequence, so those two axes share one mesh.
    kinds = {name: meshes.MESHES[name] for name in ("data", "fsdp", "tensor")}
    kinds["mixed"] = MeshSettings(sequence=2, experts=2, tensor=2)
    assert meshes.on_devices(8, check, meshes.assert_meshes_agree, kinds) is None


@pytest.mark.parametrize("assertion", [meshes.assert_fsdp_holds_an_eighth, meshes.assert_pmap_agrees])
def test_on_eight_devices(assertion):
    assert meshes.on_devices(8, check, assertion) is None


@pytest.fixture
def paper(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(DEBERTA_V3_LARGE))
    recipe = dataclasses.replace(RECIPES["vptsl-medvidqa"], model=str(tmp_path), plan=True, dtype="bfloat16")
    task = VPTSLTask(recipe, Dataset({}, ""))
    return task, task.stages[0], recipe


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_the_papers_step_lowers(paper, platform):
    assert "tensor<4x1800x1024xbf16>" in meshes.lower_step(*paper, 4, platform).mlir_module()


def test_the_papers_plan(paper):
    assert sum(leaf.size for leaf in jax.tree.leaves(paper[0].parameter_shapes()["encoder"])) == 434_012_160
    budget, layer_weights = stage_budget(*paper), 24 * 12 * 1024**2
    # Forward, again for remat, and twice that backward, with attention on top.
    assert 1 < budget.flops / (4 * 2 * layer_weights * 4 * 1800) < 2
    assert budget.optimizer == 2 * budget.weights
